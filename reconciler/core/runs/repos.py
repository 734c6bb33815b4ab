"""Pins the commit of a run's remote repository before any machine is paid for. Retries keep it."""

from typing import Literal

from reconciler.core.derived.fingerprints import digests_of
from reconciler.core.draft import PlanDraft
from reconciler.core.model.plans import Waiting
from reconciler.core.model.records import Records, RunRecord
from reconciler.core.model.reports import Unreadable
from reconciler.spec.desired import Desired
from reconciler.spec.runs import Run


def moving_ref(run: Run) -> tuple[str, str | None] | None:
    for repo in run.repos:
        if repo.url and not repo.hash:
            return repo.url, repo.branch
    return None


def _is_pinned(record: RunRecord) -> bool:
    return record.repo_commit is not None and not record.scheduled


def refs_to_resolve(desired: Desired, records: Records, now: float) -> set[tuple[str, str | None]]:
    def may_start(run: Run, record: RunRecord | None) -> bool:
        if record is None or record.rerun or record.withdrawn:
            return True
        due = record.live and not _is_pinned(record) and (record.not_before or now) <= now
        return due or record.fingerprint != digests_of(desired, run.name).fingerprint

    return {
        ref for run in desired.runs.values() if (ref := moving_ref(run)) and may_start(run, records.runs.get(run.name))
    }


def _commit_to_pin(draft: PlanDraft, run: Run) -> str | Unreadable | Literal[False] | None:
    """None if there is nothing to pin, and False if this pass did not look it up."""
    ref = moving_ref(run)
    if ref is None or _is_pinned(draft.runs[run.name]) or not draft.world.refreshed:
        return None
    return draft.world.repo_commits.get(ref, False)


def pin_repo(draft: PlanDraft, run: Run) -> None:
    if isinstance(commit := _commit_to_pin(draft, run), str):
        draft.edit_run(draft.runs[run.name], repo_commit=commit)


def why_unpinned(draft: PlanDraft, run: Run) -> Waiting | None:
    commit, target = _commit_to_pin(draft, run), f"run/{run.name}"
    if isinstance(commit, Unreadable):
        draft.fail(target, "repo-unreadable", commit.message)
        return Waiting(target, "repo-unreadable", commit.message, True)
    return Waiting(target, "repo", "its repository is looked up in the next pass") if commit is False else None
