"""How using a state can fail."""

from pathlib import Path

from reconciler.errors import ReconcilerError, StateLocked
from reconciler.redaction import redact_urls


class StateMissing(ReconcilerError):
    """The place definitely holds no state."""


class StateMoved(StateLocked):
    """Another pass wrote the state after this one read it, so this one has to start again."""


class StateUnusable(ReconcilerError):
    """The state is damaged, comes from a newer release, or now lives elsewhere."""


class StoreError(ReconcilerError):
    """A read or a write did not succeed. A write may have landed all the same."""

    def __init__(self, problem: str, advice: str = "") -> None:
        problem = redact_urls(" ".join(problem.split()))
        super().__init__(f"{problem.rstrip('.')}; {advice}" if advice else problem)


def file_error(verb: str, path: Path, error: OSError) -> StoreError:
    return StoreError(f"cannot {verb} {path}: {error.strerror}", "check the disk and the rights of RECONCILER_HOME")


def damaged(where: str, cause: object) -> StateUnusable:
    return StateUnusable(
        f"the state at {where} is damaged ({cause}) and was left as it is; restore a copy, or move it away to recover"
    )


def too_new(where: str, found: int, known: int) -> StateUnusable:
    return StateUnusable(
        f"the state at {where} is from a newer reconciler (version {found}; this one reads up to {known}): upgrade"
    )
