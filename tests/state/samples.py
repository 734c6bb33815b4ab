from dataclasses import replace

from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.model.records import Deployment, Instance, Job, Records, RunRecord
from reconciler.core.model.requests import JobLabel

OFFER = Offer(50.0, "aws", "us-east-1", "p5.48xlarge", False, Hardware(192, 2048.0, gpu_count=8), ("us-east-1a",))
FINISHED = {"phase": "ended", "collected": True, "counted": True}
EMPTY = Records()


def named(name):
    return Records(Deployment(name, epoch=f"epoch-of-{name}"))


def instance(number, **changes):
    return replace(Instance(f"i{number}", "pool", number, OFFER, 0.0), **changes)


def job(job_id, run="fit", *, kind="task", submitted_at=0.0, attempt=1, replica=0, rank=0, **changes):
    label = JobLabel(job_id, run, kind, "print", "pool", submitted_at, attempt, replica, rank)
    return replace(Job(label, "i0", 0.0), **changes)


def run(name, phase="done"):
    return RunRecord(name, "task", "print", 0.0, phase)


def records(*things):
    return Records(
        instances={thing.id: thing for thing in things if isinstance(thing, Instance)},
        jobs={thing.id: thing for thing in things if isinstance(thing, Job)},
        runs={thing.name: thing for thing in things if isinstance(thing, RunRecord)},
    )
