"""Finds the samples of the jobs that someone means by a run's name: on their hosts, or else those that were kept."""

from dataclasses import replace
from functools import partial

from reconciler.core.model.metrics import JobMetrics
from reconciler.core.model.records import Job
from reconciler.core.model.reports import Unreadable
from reconciler.core.views.lookup import Part
from reconciler.errors import ReconcilerError
from reconciler.hosts.samples import read_samples
from reconciler.loop.inspect import Deployed
from reconciler.loop.live_adapters import LiveAdapters
from reconciler.loop.log_streams import Logs
from reconciler.loop.lookup import Wanted, members_named, parts_wanted, sent_parts, started_from_standby


def metrics_of(here: Deployed, wanted: Wanted) -> list[JobMetrics]:
    """Of a sweep, those members that have such a job. Raises if there is none at all."""
    members = members_named(here, wanted.run)
    names = members or [wanted.run]
    records = here.database.load(names)
    started, parts, problems = started_from_standby(here, records, set(names)), [], []
    for name in names:
        try:
            own = started.get(name, [])
            asked_for, _ = parts_wanted(here, records, wanted._replace(run=name, all_ranks=True), own)
            parts += sent_parts(here, records, name, own, asked_for)
        except ReconcilerError as error:
            problems.append(str(error))
    if not parts:
        raise ReconcilerError(f"no member of {wanted.run} has such a job: " * bool(members) + problems[0])
    adapters = here.workspace.connect_apart(here.applied, here.address)
    try:
        return adapters.each(partial(_read, Logs(here.applied, records, adapters), adapters), parts)
    finally:
        adapters.hang_up()


def _read(logs: Logs, adapters: LiveAdapters, part: Part) -> JobMetrics:
    job, label = part.job, part.job.label
    rank, replica = (0, part.number) if label.kind == "service" else (part.number, 0)
    found = JobMetrics(job.id, label.run, rank, replica, job.where, job.started_at, job.live)
    if job.engine:
        advice = "use the cluster's own tools, such as `sstat` or `kubectl top`"
        return replace(found, note=f"{job.engine} runs no watcher of ours beside a job to take samples; {advice}")
    kept = adapters.kept_metrics(job.id) if job.collected else None
    data = kept or _from_host(logs, job)
    if isinstance(data, Unreadable):
        data = adapters.kept_metrics(job.id) or data
    if isinstance(data, Unreadable) and job.collected:
        why = "none are of a job that ended at once, or that an earlier release started"
        return replace(found, note=f"{data.message}, and no samples are kept here; {why}")
    if isinstance(data, Unreadable):
        return replace(found, note=f"its samples cannot be read: {data.message}", is_unreadable=True)
    if data is None:
        return replace(found, note=_why_no_file(job))
    samples = read_samples(data)
    if not samples.life:
        note = "it has no sample yet" if job.live else "it ended before its first sample, which is due within 2s"
    elif label.gpus and not samples.gpus:
        note = "the host's GPU tool gave no figures"
    elif not samples.processes:
        note = "its processes cannot be seen from the host"
    else:
        note = ""
    return replace(found, samples=samples, note=note)


def _from_host(logs: Logs, job: Job) -> bytes | Unreadable | None:
    return host if isinstance(host := logs.host_of(job), Unreadable) else host.read_metrics(job.id)


def _why_no_file(job: Job) -> str:
    if job.started_at is None and (job.phase == "starting" or not job.live):
        return "it has not begun" if job.live else "it never began"
    return "it was started by an earlier release, which took no samples, or its folder on the host has been emptied"
