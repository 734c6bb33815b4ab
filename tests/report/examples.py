"""A busy deployment, and a way to fill any value with hostile text."""

import dataclasses

from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.model.plans import Action, Cost, Notice, Placement, Plan, Waiting
from reconciler.core.model.records import CommitInfo, Event
from reconciler.core.model.views import (
    CommitHistory,
    Endpoint,
    Explanation,
    FleetVerdict,
    InstanceView,
    JobView,
    NearMiss,
    Overview,
    Rental,
    RunView,
    Status,
    VolumeView,
)
from reconciler.spec.desired import Problem

NOW = 1_780_000_000.0
HOUR = 3600
COMMIT, OLDER, NEWER = "3f9c2ab" + "0" * 33, "81d04e7" + "0" * 33, "c57be10" + "0" * 33

H100 = Offer(55.04, "aws", "us-east-1", "p5.48xlarge", False, Hardware(192, 2048, "x86", 8, "H100", 80, "nvidia"))
L4 = Offer(0.2823, "gcp", "us-central1", "g2-standard-4", True, Hardware(4, 16, "x86", 1, "L4", 24, "nvidia"))
A100 = Offer(0, "remote", "remote", "instance", False, Hardware(64, 512, "x86", 4, "A100", 40, "nvidia"))
LAMBDA = Offer(2.49, "lambdalabs", "us-west-3", "gpu_1x_h100", False, Hardware(26, 200, "x86", 1, "H100", 80, "nvidia"))
SMALL = Offer(0.0052, "aws", "eu-west-1", "t3.nano", False, Hardware(2, 0.5))
OFFERS = (SMALL, L4, LAMBDA, H100, H100._replace(region="us-west-2", price=60.0, needs_reservation=True))

WAITING = (
    Waiting("run/ablation", "no-offers", "nothing with 8 H100 costs $2/h or less; the nearest is $55.04/h", True),
    Waiting("run/evaluate", "dependency", "waits for pretrain to be done"),
)
NOTICES = (Notice("backend/aws", "ssh-open", "SSH is open to any address; set ssh_from to narrow it"),)

PLAN = Plan(
    COMMIT,
    actions=(
        Action("create", "run/pretrain", "new in git"),
        Action(
            "launch",
            "instance/train-0",
            "run/pretrain needs a machine",
            fleet="train",
            offer=H100,
            zone="us-east-1a",
            reservation="cr-0abc",
        ),
        Action("assign", "run/pretrain", "train is the cheapest fleet that fits"),
        Action("update", "fleet/lab", "blocks changed"),
        Action("update", "run/chat", "image changed", replaces=True),
        Action("stop", "run/chat", "its image changed"),
        Action("terminate", "instance/serve-2", "idle for 10m", fleet="serve", offer=L4),
        Action("collect", "run/tokenize", "it has ended"),
        Action("collect", "run/sweep", "it has ended"),
        Action("arm", "instance/serve-1", "above the minimum"),
    ),
    placements=(
        Placement("pretrain", 0, 0, "train", "train-0", 4, ("0", "1", "2", "3")),
        Placement("chat", 1, 0, "cluster", None, 1, ()),
    ),
    waiting=WAITING,
    notices=NOTICES,
    cost=Cost(0.5646, 55.3223),
)


def job(run, status, where, start, end=None, *, attempt=1, rank=0, replica=0, exit_code=None, reason=""):
    """`start` and `end` are hours ago."""
    started, ended = NOW - start * HOUR, None if end is None else NOW - end * HOUR
    name, fleet = f"{run}-{attempt}-{replica}-{rank}", where.rpartition("-")[0]
    times = (started - 600, started, ended)
    return JobView(name, run, replica, rank, attempt, status, fleet, where, ("0",), *times, exit_code, reason)


JOBS = (
    job("tokenize", "done", "lab-0", 46, 39, exit_code=0),
    job("pretrain", "failed", "train-0", 38, 27, reason="the machine was taken back"),
    job("pretrain", "running", "train-0", 24, attempt=2),
    job("pretrain", "running", "train-1", 24, attempt=2, rank=1),
    job("chat", "terminated", "serve-0", 44, 20, reason="its image changed"),
    job("chat", "running", "serve-0", 19.5, attempt=2),
    job("sweep", "failed", "lab-0", 12, 9, exit_code=137, reason="exited with 137"),
    job("notebook", "running", "lab-0", 6),
    job("distill", "running", "train-2", 8),
)


def held(*runs):
    return tuple((str(index), run) for index, run in enumerate(runs))


def run(name, kind, status, attempts=1, exit_code=None, **more):
    jobs = tuple(each for each in JOBS if each.run == name and each.attempt == attempts)
    return RunView(name, kind, status, attempts, exit_code, jobs=jobs, **more)


STATUS = Status(
    "acme-ml",
    NOW,
    COMMIT,
    attempted_commit=NEWER,
    attempt_error="desired/chat.yml:7: unknown field 'replica'; did you mean 'replicas'?",
    last_good_pass=NOW - 192,
    instances=(
        InstanceView("lab-0", "lab", "busy", A100, 4, 1, held("notebook", None, None, None), ("notebook",)),
        InstanceView("lab-1", "lab", "unreachable", A100, 4, 0, held(*[None] * 4), note="connection timed out"),
        InstanceView("serve-0", "serve", "busy", L4, 1, 1, held("chat"), ("chat",), "us-central1-a", "192.0.2.7"),
        InstanceView("serve-1", "serve", "provisioning", L4, 1, 0, ()),
        InstanceView("train-0", "train", "busy", H100, 8, 8, held(*["pretrain"] * 8), ("pretrain",), "us-east-1a"),
        InstanceView("train-1", "train", "busy", H100, 8, 8, held(*["pretrain"] * 8), ("pretrain",), "us-east-1a"),
        InstanceView("train-2", "train", "busy", H100, 8, 6, held(*["distill"] * 6, None, None), ("distill",)),
    ),
    runs=(
        run("ablation", "task", "pending", 0),
        run("chat", "service", "running", 2, endpoints=(Endpoint("http://192.0.2.7:8000", 0, True),), spend=12.28),
        run("distill", "task", "running", spend=330.24),
        run("evaluate", "task", "pending", 0),
        run("notebook", "dev-environment", "running"),
        run("pretrain", "task", "running", 2, spend=3247.36),
        run("sweep", "task", "failed", 1, 137, reason="exited with 137"),
        run("tokenize", "task", "done", 1, 0),
    ),
    volumes=(VolumeView("checkpoints", "active", "aws", "us-east-1", "us-east-1a", 2000, "train-0", 160.0),),
    drift=(Action("launch", "instance/serve-2", "below the minimum of 3", fleet="serve", offer=L4),),
    waiting=WAITING,
    notices=NOTICES,
    hourly_cost=165.6846,
    budget=200,
    spend_by_fleet=(("lab", 0.0), ("serve", 12.73), ("train", 3770.24)),
)

COMMITS = (
    CommitHistory(
        CommitInfo(COMMIT, "ml-team", "Train on two nodes", NOW - 25 * HOUR),
        (
            Event(NOW - 24.6 * HOUR, COMMIT, "launch", "instance/train-1", "for pretrain", "refused", "no capacity"),
            Event(NOW - 24.5 * HOUR, COMMIT, "launch", "instance/train-1", "for pretrain"),
            Event(NOW - 24 * HOUR, COMMIT, "start", "run/pretrain", "its machines are ready"),
        ),
    ),
    CommitHistory(CommitInfo(OLDER, "platform-team", "Tidy the comments", NOW - 47 * HOUR), ()),
)

RENTALS = (
    Rental("serve-0", "serve", L4.price, NOW - 45 * HOUR, None),
    Rental("serve-1", "serve", L4.price, NOW - 0.1 * HOUR, None),
    Rental("train-0", "train", H100.price, NOW - 38.5 * HOUR, NOW - 27 * HOUR),
    Rental("train-0", "train", H100.price, NOW - 24.5 * HOUR, None),
    Rental("train-1", "train", H100.price, NOW - 24.5 * HOUR, None),
    Rental("train-2", "train", H100.price, NOW - 8 * HOUR, None),
)

OVERVIEW = Overview(STATUS, JOBS, RENTALS, COMMITS)

EXPLANATION = Explanation(
    "ablation",
    "no fleet can host it",
    (
        FleetVerdict("lab", "no-fit", "no machine is big enough", machines=(("lab-0", "has 4 GPUs, not 8"),)),
        FleetVerdict(
            "train",
            "no-offers",
            "every offer was filtered out",
            considered=17891,
            removed=(("backends", 9000), ("spot", 0), ("gpu", 8879), ("max_price", 12)),
            nearest_miss=NearMiss(H100, ("max_price",), "raise max_price to 55.04"),
        ),
        FleetVerdict("serve", "outranked", "dearer", considered=3, removed=(("gpu", 2),), offers=(L4,)),
    ),
)

PROBLEMS = (
    Problem("desired/chat.yml", 7, "error", "unknown-field", "unknown field 'replica'; did you mean 'replicas'?"),
    Problem(
        "desired/old.yml", 1, "warning", "unsupported", "gateways are not supported, " + "so this waits " * 9 + "."
    ),
)

# Fields that only ever hold words of our own choosing.
OURS = {"kind", "severity", "outcome", "arch"}


def tainted(value, text):
    """The same value, with `text` added to every string that a user, a host or a cloud could have written."""
    if isinstance(value, str):
        return value + text
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name not in OURS | {"records"}]
        return dataclasses.replace(value, **{name: tainted(getattr(value, name), text) for name in names})
    if hasattr(value, "_fields"):
        return value._replace(**{name: tainted(getattr(value, name), text) for name in set(value._fields) - OURS})
    if isinstance(value, tuple):
        return tuple(tainted(item, text) for item in value)
    return value
