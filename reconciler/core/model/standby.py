"""Jobs that wait on a host for their place."""

from typing import NamedTuple

from reconciler.core.model.frozen import frozen
from reconciler.core.model.requests import JobLabel, Limits


@frozen
class Standby:
    """A task's next job, lined up on a host. Its run goes on waiting until the host is seen to have started it.

    It waits for every job, and every standby with a lower serial, that shares a GPU or a block with it.
    """

    label: JobLabel
    instance: str  # an instance's id
    created_at: float
    block_ids: tuple[str, ...] = ()  # as a job's
    needs: tuple[str, ...] = ()  # the jobs there that have to succeed first
    limits: Limits | None = None
    digest: str = ""  # of what it is to run
    commit: str = ""  # the last one that was found to give that digest
    confirmed: bool = False  # the host has said that it has it
    withdrawn: str | None = None  # set once it is to be taken back; for people, and never read by a decision
    withdrawal_failed: bool = False

    @property
    def id(self) -> str:
        return self.label.id


class LinedUp(NamedTuple):
    """A standby as people are shown it."""

    run: str
    fleet: str
    instance: str
    blocks: int
    gpus: tuple[str, ...]
    follows: tuple[str, ...]  # the runs just ahead of it, and those that it depends on
    confirmed: bool
