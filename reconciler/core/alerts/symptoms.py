"""What is wrong now, read off the records and the plan. Nothing here knows what has been said."""

from collections.abc import Iterator, Mapping

from reconciler.core.draft import Draft
from reconciler.core.fleets.backoff import BREAKER
from reconciler.core.model.alerts import Symptom
from reconciler.core.model.plans import Plan, Waiting
from reconciler.core.model.records import Deployment, Event, Instance, Job, Records
from reconciler.core.model.timing import JOIN_PATIENCE, MINUTE, span
from reconciler.core.runs.proxies import has_joined
from reconciler.core.runs.services import is_in_reach, replicas_of
from reconciler.spec.desired import Desired
from reconciler.spec.receivers import Topic
from reconciler.spec.runs import Service

# By kind and subject.
FailedCalls = Mapping[tuple[str, str | None], Event]

# An idle machine that has shut itself down is listed as running for a little longer.
_IDLE_SILENCE = 5 * MINUTE
# The next pass repeats a call that got no answer, which is usually the end of it.
_UNANSWERED = 2 * MINUTE
# A model can take this long to load.
_WARM_UP = 30 * MINUTE
# A new name may wait this long for its certificate.
_CERTIFICATE = 10 * MINUTE
# Every service trouble has this one code, since one fault shows now as a crash and now as a failing probe.
DOWN = "down"

_NO_MACHINES = ("no-capacity", "quota", "launch-refused")
_NO_LAUNCHES = ("launch-refused", "no-ssh-key")
# Asked for, or said already of something else.
_NOT_PLACEMENT = ("suspended", "unknown", "dependency", "not-reached")


def of_machine(draft: Draft, instance: Instance) -> Symptom | None:
    """Its code has a word for each fault."""
    patience = 0
    if instance.unreachable_since is not None:
        code, text = "unreachable", f"it is unreachable: {instance.problem}"
        text += "".join(f"; gateway {one.gateway} runs there, so its services may be down" for one in instance.proxies)
        patience = _IDLE_SILENCE if instance.is_cloud and not draft.live_jobs_on(instance) else 0
    elif instance.unhealthy and instance.phase != "provisioning":
        faults = (instance.unhealthy, *instance.other_faults)
        code, text = " ".join(one.code for one in faults), "; ".join(f"{one.code}: {one.message}" for one in faults)
    elif instance.problem and (instance.phase == "ready" or not instance.is_cloud):
        code, text = "unusable-host", instance.problem
    else:
        return None
    return Symptom(f"machine {instance.id}", "unhealthy", f"instance/{instance.name}", code, text, patience=patience)


def of_machines(draft: Draft, before: Records) -> Iterator[Symptom]:
    """One that is let go for being unhealthy may be so for no longer than it takes to plan."""
    for instance in draft.instances.values():
        earlier = before.instances.get(instance.id)
        if instance.in_service or (instance.unhealthy and earlier and earlier.in_service):
            yield from filter(None, [of_machine(draft, instance)])


def of_refused_starts(draft: Draft) -> Iterator[Symptom]:
    """A call shows this fault, and it may have lapsed by the time that the next pass looks."""
    refusing = (one for one in draft.instances.values() if one.in_service and one.start_refused_at is not None)
    return filter(None, (of_machine(draft, one) for one in refusing))


def of_silent_nodes(draft: Draft) -> Iterator[Symptom]:
    """An engine's nodes have no record, so they show only in the jobs on them."""
    for job in draft.engine_jobs():
        if job.live and job.unreachable and job.label.kind != "service":
            name = job.label.run
            yield Symptom(f"node {name}", "unhealthy", f"run/{name}", "unreachable", job.message)


def services_in_use(draft: Draft) -> Iterator[Service]:
    for name, run in draft.desired.runs.items():
        record = draft.runs.get(name)
        is_held = run.suspend or draft.deployment.has_destroyed(f"run/{name}")
        if isinstance(run, Service) and record and record.live and not (is_held or record.scheduled):
            yield run


def of_services(draft: Draft, before: Records) -> Iterator[Symptom]:
    for service in services_in_use(draft):
        found = (_of_replica(draft, job, before.jobs.get(job.id)) for job in replicas_of(draft, service))
        yield from sorted(filter(None, found), key=lambda symptom: symptom.patience)


def _of_replica(draft: Draft, job: Job, earlier: Job | None) -> Symptom | None:
    detail, patience = f": {job.message}" if job.message else "", 0
    if job.unreachable or (job.ready and not is_in_reach(draft, job)):
        problem = f"is unreachable on {job.where}{detail}"
    elif job.ready and not has_joined(draft, job):
        problem, patience = f"on {job.where} is ready, but its gateway does not reach it", JOIN_PATIENCE
    elif job.ready:
        return None
    elif earlier and earlier.ready and earlier.label == job.label and not job.outdated:
        problem = f"is no longer ready{detail}"
    elif job.phase in ("pulling", "running"):
        problem, patience = f"has not become ready within {span(_WARM_UP)}{detail}", _WARM_UP
    else:
        return None
    return service_down(job.label.run, f"replica {job.label.replica} {problem}", job)._replace(patience=patience)


def service_down(name: str, text: str, job: Job | None) -> Symptom:
    return Symptom(
        f"service {name}", "unhealthy", f"run/{name}", DOWN, text, logs_command(name, job), job.id if job else None
    )


def logs_command(name: str, job: Job | None) -> str:
    rank, replica = (job.label.rank, job.label.replica) if job else (0, 0)
    which = f" --replica {replica}" if replica else f" --rank {rank}" if rank else ""
    return f"reconciler logs {name}{which}"


def of_commit(deployment: Deployment) -> Iterator[Symptom]:
    if deployment.attempt_error:
        is_known = deployment.attempted_commit != deployment.applied_commit
        yield refusal(deployment.attempted_commit if is_known else None, deployment.attempt_error)


def refusal(commit: str | None, error: str) -> Symptom:
    text = f"{commit[:8] if commit else 'the newest commit'} was not applied: {error}"
    return Symptom("commit newest", "refused", "commit", commit or "unread", text)


def of_breakers(desired: Desired, records: Records) -> Iterator[Symptom]:
    for name, fleet in records.fleets.items():
        if (failed := max(fleet.boot_failures, fleet.unhealthy_in_a_row)) >= BREAKER and name in desired.fleets:
            text = f"launches have stopped after {failed} machines in a row failed: {fleet.last_error}"
            yield Symptom(
                f"breaker {name}", "unhealthy", f"fleet/{name}", "breaker", text, f"reconciler rerun fleet/{name}"
            )


def of_notices(plan: Plan) -> Iterator[Symptom]:
    """What fails a pass and has no other voice, and the machines that are paid for and of no use."""
    for target, code, message, severity in plan.notices:
        kind = target.partition("/")[0]
        if code in _NO_LAUNCHES:
            yield Symptom("notice launches", "unhealthy", "launches", code, message)
        elif kind == "gateway" and severity == "warning" and code != "cordoned":
            yield Symptom(f"warning {target}", "unhealthy", target, code, message, patience=_CERTIFICATE)
        elif code == "orphan" or (severity == "error" and kind not in ("run", "instance") and code != "breaker"):
            topic: Topic = "refused" if code == "volume-edit-refused" else "unhealthy"
            yield Symptom(f"notice {target}", topic, target, code, message)
    for one in plan.waiting:
        is_homeless = one.code == "no-machine" and one.stuck
        if is_homeless or (one.code == "unusable-host" and one.target.startswith("instance/")):
            yield Symptom(f"notice {one.target}", "unhealthy", one.target, one.code, one.message)


def of_calls(failed: FailedCalls, records: Records) -> Iterator[Symptom]:
    for (kind, subject), call in failed.items():
        job = records.jobs.get(subject or "")
        if kind == "start" and job and job.stop_cause == "could-not-start":
            continue  # it is told as the run's failure, which does not end when the calls do
        ending, patience = ("was refused", 0) if call.outcome == "refused" else ("gets no answer", _UNANSWERED)
        text = f"`{call.kind}` {ending}: {call.message}"
        yield Symptom(f"call {call.target}", "unhealthy", call.target, call.kind, text, patience=patience)


def of_waits(plan: Plan) -> Iterator[Symptom]:
    for one in plan.waiting:
        kind, _, name = one.target.partition("/")
        if kind == "run" and name in plan.records.runs and plan.records.runs[name].trial:
            continue  # whoever makes a `try` is watching it
        command = f"reconciler explain {name}" if kind == "run" else ""
        if one.code == "budget":
            yield Symptom(f"budget {one.target}", "budget", one.target, one.code, one.message, command)
        elif kind == "run" and _cannot_be_placed(plan, name, one):
            yield Symptom(f"waiting {one.target}", "waiting", one.target, one.code, one.message, command)


def _cannot_be_placed(plan: Plan, name: str, wait: Waiting) -> bool:
    record = plan.records.runs.get(name)
    is_placed = record is not None and record.phase == "active" and wait.code == "unreachable"
    return (wait.stuck or wait.code in _NO_MACHINES) and not (is_placed or wait.code in _NOT_PLACEMENT)
