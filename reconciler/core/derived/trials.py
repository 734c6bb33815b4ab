"""What a `try` adds to a commit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from reconciler.core.derived.fleet_kinds import kind_of
from reconciler.core.derived.sweeps import sweeps_by_member
from reconciler.core.derived.targets import suggestion
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Desired, JobFile, Origin, Tried
from reconciler.spec.runs import Task

_LONGEST_NAME = 41


class TrialTask(NamedTuple):
    """A task of the working tree, under a name of its own."""

    task: Task
    origin: Origin
    files: tuple[JobFile, ...]
    tried: Tried


def choose_task(desired: Desired, name: str, values: Mapping[str, str]) -> Task:
    """Of a sweep, the first member that has these values."""
    if name in desired.sweeps:
        name = _first_member(desired, name, values)
    elif name not in desired.runs:
        names = {f"run/{one}" for one in (*desired.runs.keys() - sweeps_by_member(desired).keys(), *desired.sweeps)}
        guess = suggestion(name, names)
        advice = (
            guess if guess.endswith("?") else f"it has {', '.join(one[4:] for one in sorted(names)[:10]) or 'none'}"
        )
        raise ReconcilerError(f"the working tree has no task named {name}; {advice}")
    elif values:
        raise ReconcilerError(f"{name} is not a sweep, so it has no values to choose by")
    if not isinstance(task := desired.runs[name], Task):
        raise ReconcilerError(f"{name} is a {task.type}, and only a task can be tried; commit it and apply it")
    if fields := desired.unsupported.get(f"run/{name}"):
        raise ReconcilerError(f"{name} uses {', '.join(fields)}, which is not supported; see `reconciler validate`")
    return task


def _first_member(desired: Desired, sweep: str, values: Mapping[str, str]) -> str:
    members = desired.sweeps[sweep].members
    for key, value in values.items():
        known = list(dict.fromkeys(own[key] for own in members.values() if key in own))
        if not known:
            keys = dict.fromkeys(one for own in members.values() for one in own)
            raise ReconcilerError(f"the matrix of {sweep} has no key {key!r}; it has {', '.join(keys)}")
        if value not in known:
            raise ReconcilerError(
                f"no member of {sweep} has {key}={value}; as written, there is {', '.join(known[:20])}"
            )
    for name, own in members.items():
        if values.items() <= own.items():
            return name
    raise ReconcilerError(f"no member of {sweep} has all of these values; see its `include` and `exclude`")


def trial_name(task: str, token: str) -> str:
    ending = f"-try-{token}"
    return task[: _LONGEST_NAME - len(ending)].rstrip("-") + ending


def to_run_once(task: Task, name: str, env: Mapping[str, str | None]) -> Task:
    once = {"schedule": None, "suspend": False, "retry": None}
    return task.model_copy(update={"name": name, "env": {**task.env, **env}, **once})


def before_any_commit(edited: Desired, name: str, commit: str) -> Desired:
    """Stands in for the applied commit while there is none: the team's own hosts, and nothing that costs or tells."""
    fleets = {key: fleet for key, fleet in edited.fleets.items() if kind_of(fleet, edited) == "static"}
    quiet = {"name": name, "autocreate_fleets": False, "notify": (), "heartbeat": None}
    targets = {f"fleet/{key}" for key in fleets}
    return Desired(
        edited.settings.model_copy(update=quiet),
        fleets,
        origins={target: origin for target, origin in edited.origins.items() if target in targets},
        unsupported={target: fields for target, fields in edited.unsupported.items() if target in targets},
        commit=commit,
        backends=edited.backends,
    )


def with_trial(applied: Desired, trial: TrialTask) -> Desired:
    name, target = trial.task.name, f"run/{trial.task.name}"
    return replace(
        applied,
        runs={**applied.runs, name: trial.task},
        origins={**applied.origins, target: trial.origin},
        files={**applied.files, target: trial.files} if trial.files else applied.files,
        trials={name: trial.tried},
    )
