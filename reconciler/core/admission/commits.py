"""What the state remembers about commits and passes."""

from collections.abc import Sequence
from dataclasses import replace

from reconciler.core.admission.guards import serving_gateways
from reconciler.core.derived.sweeps import sweeps_by_member
from reconciler.core.model.records import Deployment, Records
from reconciler.spec.desired import Desired
from reconciler.text import place

SUPERSEDED_KEPT = 200
_DIGITS = 12


def _edited(records: Records, **changes: object) -> Records:
    deployment = replace(records.deployment, **changes)  # type: ignore[arg-type]
    return records if deployment == records.deployment else replace(records, deployment=deployment)


def founded(records: Records, name: str, epoch: str) -> Records:
    return records if records.deployment.epoch else _edited(records, name=name, epoch=epoch)


def accepted(
    records: Records,
    commit: str,
    repository: str | None,
    revive: bool,
    folder: str = "",
    ancestors: Sequence[str] = (),
    lacks_applied: bool = False,
) -> Records:
    """With `revive`, or a new commit, what `destroy` ended comes back."""
    deployment = records.deployment
    is_new = commit != deployment.applied_commit
    if revive or (is_new and commit != deployment.destroyed_at):
        records = _edited(records, destroyed=(), destroyed_at=None)
    if deployment.applied_commit is None and deployment.origin == "new" and not _has_ssh_host(records):
        # A `try` looks at no cloud or engine, so those may yet show that a state was lost.
        records = _edited(records, origin="undecided")
    if is_new:
        # The commit may have mended what the cloud found wrong with our requests.
        refusals = tuple(one for one in deployment.refusals if one.kind not in ("invalid", "denied", "partial"))
        superseded = _superseded_by(commit, ancestors, deployment)
        doubtful = set(superseded if lacks_applied else deployment.replaced) - {one[:_DIGITS] for one in ancestors}
        replaced = tuple(one for one in superseded if one in doubtful)
        records = _edited(records, refusals=refusals, superseded=superseded, replaced=replaced)
    records = _edited(records, repository=repository or deployment.repository, applied_folder=folder)
    return _edited(records, applied_commit=commit, attempted_commit=commit, attempt_error=None)


def _has_ssh_host(records: Records) -> bool:
    """One that had no mark when it joined speaks for every place, as in `decide_origin`."""
    return any(one.joined and one.address for one in records.instances.values())


def _superseded_by(commit: str, ancestors: Sequence[str], before: Deployment) -> tuple[str, ...]:
    """After a rollback, the commits that were undone are newer again."""
    applied = () if is_superseded(before, commit) else (before.applied_commit, *before.superseded)
    return tuple(dict.fromkeys(one[:_DIGITS] for one in (*ancestors, *applied) if one))[:SUPERSEDED_KEPT]


def is_superseded(deployment: Deployment, commit: str) -> bool:
    """A clone made before the applied commit was pushed has no other way of knowing that it is behind."""
    return commit[:_DIGITS] in deployment.superseded


def is_ancestor(deployment: Deployment, commit: str) -> bool:
    """Of the applied commit, as far as the state remembers."""
    return is_superseded(deployment, commit) and commit[:_DIGITS] not in deployment.replaced


def refused(records: Records, commit: str | None, error: str) -> Records:
    return _edited(records, attempted_commit=commit or records.deployment.attempted_commit, attempt_error=error)


def destroyed_at(records: Records, newest_commit: str | None) -> Records:
    return _edited(records, destroyed_at=newest_commit)


def after_good_pass(records: Records, now: float, heartbeat: float) -> Records:
    """Notes the time, but no more often than `heartbeat`, so that a pass with nothing to do has nothing to write."""
    last = records.deployment.last_good_pass
    return records if last is not None and 0 <= now - last < heartbeat else _edited(records, last_good_pass=now)


def unreadable_definitions(applied: Desired, records: Records, desired: Desired, skipped: tuple[str, ...]) -> list[str]:
    """The files that were skipped as holding no document, though they define something live at the applied commit."""
    live = {f"fleet/{name}" for name in records.fleets} | {f"volume/{name}" for name in records.volumes}
    live |= {f"run/{name}" for name, run in records.runs.items() if run.live}
    live |= {f"gateway/{name}" for name in serving_gateways(records)}
    sweep_of = {f"run/{member}": f"run/{sweep}" for member, sweep in sweeps_by_member(applied).items()}
    lost = {
        (origin.file, sweep_of.get(target, target))
        for target, origin in applied.origins.items()
        if origin.file in skipped and target in live and target not in desired.origins
    }
    return [
        f"{place(file, 1)}: error: it defined {target} and now has no `type`; restore that, or delete the file"
        for file, target in sorted(lost)
    ]
