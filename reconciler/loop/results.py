"""Reads what the state has of a task or of a sweep's members. It contacts no host and no artifact store."""

import time
from collections.abc import Iterable, Mapping

from reconciler.core.derived.targets import suggestion
from reconciler.core.model.plans import Plan, World
from reconciler.core.model.records import RunRecord
from reconciler.core.model.results import Results
from reconciler.core.model.views import RunView
from reconciler.core.views.results import Member, results
from reconciler.core.views.status import Past, status
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Desired
from reconciler.state import Database


def former_members(name: str, database: Database) -> dict[str, RunRecord]:
    """Of a sweep that has left git. Empty if a task has had its name since."""
    members, tasks = database.members_of(name), database.runs_named([name]).values()
    newest = max((one.submitted_at for one in members.values()), default=0)
    return members if all(task.submitted_at < newest for task in tasks) else {}


def members_of(name: str, desired: Desired, database: Database) -> list[Member]:
    """One that has left git, or never was there, is known by its records."""
    values = desired.sweeps[name].members if name in desired.sweeps else {name: {}}
    records = database.runs_named(values)
    if name not in desired.sweeps and name not in desired.runs:
        records = former_members(name, database) or records
        values = {key: record.matrix for key, record in records.items()}
    if not values:
        known = {f"run/{one}" for one in (*desired.sweeps, *desired.runs)}
        raise ReconcilerError(f"there is no run named {name}; {suggestion(name, known)}")
    if name in values and (sweep := next((one for one in desired.sweeps.values() if name in one.members), None)):
        values = {name: sweep.members[name]}
    jobs = database.jobs_by_run(values)
    return [Member(key, matrix, records.get(key), jobs.get(key, ())) for key, matrix in values.items()]


def results_of(name: str, desired: Desired, database: Database) -> Results:
    """As the last pass left them."""
    members, now = members_of(name, desired, database), time.time()
    past = Past({member.name: member.jobs for member in members})
    runs = status(desired, World(database.load(desired.runs)), Plan(desired.commit), past, now).runs
    return results(name, members, _by_name(runs), now)


def sweep_results(desired: Desired, database: Database, runs: Iterable[RunView], now: float) -> tuple[Results, ...]:
    views = _by_name(runs)
    return tuple(results(name, members_of(name, desired, database), views, now) for name in sorted(desired.sweeps))


def _by_name(runs: Iterable[RunView]) -> Mapping[str, RunView]:
    return {run.name: run for run in runs}
