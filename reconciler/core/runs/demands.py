"""Jobs that need an instance, all together or not at all."""

from reconciler.core.derived.members import Group, ranks_of
from reconciler.core.model.frozen import frozen
from reconciler.core.model.records import RunRecord
from reconciler.spec.fields.texts import owner_key
from reconciler.spec.runs import Run


@frozen
class Member:
    group: Group
    fingerprint: str
    replica: int = 0
    rank: int = 0


@frozen
class Demand:
    run: Run
    record: RunRecord
    members: tuple[Member, ...]

    @property
    def target(self) -> str:
        return f"run/{self.run.name}"

    @property
    def owner_key(self) -> str:
        return owner_key(self.record.owner)


def members_of_task(run: Run, record: RunRecord) -> tuple[Member, ...]:
    return tuple([Member(group, record.fingerprint, 0, rank) for rank, group in enumerate(ranks_of(run))])


def urgency(demand: Demand) -> tuple[int, float, str]:
    """Sorts by priority, then age, then name."""
    return -demand.run.priority, demand.record.submitted_at, demand.run.name
