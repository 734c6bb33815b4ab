"""A cloud and an engine, written against the first release. They stand for other people's code, so never edit them."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from reconciler import BackendContext
from reconciler.core.model.machines import Hardware
from reconciler.core.model.outcomes import Done, Refused
from reconciler.core.model.reports import (
    CloudReport,
    EngineNode,
    EngineReport,
    JobReport,
    MachineReport,
    RegionReport,
    RegionStock,
)
from reconciler.core.model.requests import Marks
from reconciler.hosts.protocol import LogChunk


class NoDisks:
    def refuse(self, request):
        return Refused("invalid", "there are no disks here")

    create_volume = grow_volume = relabel_volume = delete_volume = refuse


class FolderCloud(NoDisks):
    """A machine is a file, and never boots."""

    def __init__(self, context: BackendContext):
        self.folder = Path(context.settings.plugins["lambdalabs"]["folder"])

    def report(self, file):
        marks, region, instance_type = json.loads(file.read_text())
        return MachineReport(file.name, Marks(**marks), region, region, instance_type, "booting")

    def survey(self, query):
        return CloudReport("team", {"us-east-1": RegionReport(tuple(map(self.report, self.folder.iterdir())))})

    def stock(self, region):
        return RegionStock((region,))

    def host_key(self, machine):
        return None

    def prepare(self, request):
        return Done(replace(request, resolved={}))

    def launch(self, request):
        file = self.folder / request.marks.token
        file.write_text(json.dumps([asdict(request.marks), request.offer.region, request.offer.instance_type]))
        return Done(self.report(file))

    def terminate(self, machine):
        (self.folder / machine.cloud_id).unlink(missing_ok=True)
        return Done()

    def clean_up(self, region, everything):
        return Done()

    relabel = attach = detach = NoDisks.refuse


class FolderEngine(NoDisks):
    """A job is a folder. Its output is its files, and it runs until someone makes the file `exit` there."""

    def __init__(self, context: BackendContext):
        self.folder = Path(context.settings.plugins["grid"]["folder"])

    def report(self, job):
        collected = (job / "collected").exists()
        if (job / "exit").exists():
            return JobReport(job.name, "ended", None, "exited", 0, collected=collected)
        if (job / "cancelled").exists():
            return JobReport(job.name, "ended", None, "stopped", collected=collected)
        return JobReport(job.name, "running")

    def survey(self, query):
        reports = map(self.report, self.folder.iterdir())
        jobs = tuple(one for one in reports if query.everything or one.id in query.jobs or not one.collected)
        node = EngineNode("node", Hardware(64, 256), 64, 256, 0)
        return EngineReport("grid", (node,), jobs, (), frozenset({"process", "files"}))

    def submit(self, workload, payload):
        job = self.folder / workload.job.label.id
        job.mkdir(exist_ok=True)
        (job / "run").write_text(workload.job.label.run)
        (job / "log").write_bytes(b"".join(payload.blobs.values()))
        return Done(self.report(job))

    def cancel(self, job_id):
        (self.folder / job_id / "cancelled").touch()
        return Done(self.report(self.folder / job_id))

    def read_log(self, job_id, rank=0, offset=0):
        data = (self.folder / job_id / "log").read_bytes()
        return LogChunk(data[offset:], len(data), self.report(self.folder / job_id).phase == "ended")

    def collect(self, job_id):
        (self.folder / job_id / "collected").touch()
        return Done()

    def close(self):
        pass
