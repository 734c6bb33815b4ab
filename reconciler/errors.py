"""Failures that a user can act on. The command line prints them without a traceback."""


class ReconcilerError(Exception):
    """Says what went wrong and, where known, what to do about it."""

    exit_code = 1


class StateLocked(ReconcilerError):
    """Another pass holds the state."""

    exit_code = 3

    def __init__(self, problem: str = "", advice: str = "") -> None:
        super().__init__(f"{problem}; {advice}" if advice else problem)
        self.problem = problem


class LeaseLost(StateLocked):
    """This pass held the state and no longer does, so it must change nothing more."""


class GuardRefused(ReconcilerError):
    """A guard refused the commit, or a saved plan is stale."""

    exit_code = 4


class RunFailed(ReconcilerError):
    """A run that was waited for failed, cannot start, or outlasted the wait."""

    exit_code = 5
