"""An engine with room ranks as a machine we have, and its queue comes after every launch."""

from dataclasses import replace

import pytest

from reconciler.core.model.machines import Hardware
from reconciler.core.model.plans import Placement
from reconciler.core.model.reports import EngineNode, EngineReport, Unreadable
from reconciler.core.model.requests import Share
from tests.core.helpers import Scene, acts, fleet, gpu, hosts, requests, seats, service, task, volume, waits

KUBE = fleet("kube", backends=["kubernetes"])
NODE = EngineNode("n0", Hardware(16, 64, "x86", 2, "L4", 24, "nvidia"), 16, 64, 2, "NVIDIA-L4")
BUSY = replace(NODE, free_gpus=0)
HOLD = "of its 1 nodes could hold the run's resources, even when empty"
NO_IMAGE = "a run with no `image` (set one, or `default_image`)"
FEATURES = frozenset({"image", "service"})


def cluster(*documents, nodes=(NODE,), features=FEATURES):
    scene = Scene(*documents)
    scene.engines["kubernetes"] = EngineReport("prod", nodes, features=features)
    return scene


def job(name="fit", spec=1, **fields):
    return task(name, **{"image": "app", "resources": gpu(spec)} | fields)


def test_free_room_is_used_before_a_launch_and_is_counted_down():
    made = cluster(KUBE, fleet(), job("aa"), job("bb"), job("cc")).plan()
    assert seats(made) == [("aa", "kube"), ("bb", "kube"), ("cc", "pool-0")]
    assert made.placements[0] == Placement("aa", 0, 0, "kube", None, 1, ())


@pytest.mark.parametrize(
    ("free", "where"),
    [
        ({"free_cpus": 2, "free_memory": 8, "free_gpus": 1}, "kube"),
        ({"free_cpus": 1.9}, "pool-0"),
        ({"free_memory": 7.9}, "pool-0"),
        ({"free_gpus": 0}, "pool-0"),
    ],
)
def test_room_means_every_minimum_on_one_node(free, where):
    assert seats(cluster(KUBE, fleet(), job(), nodes=(replace(NODE, **free),)).plan()) == [("fit", where)]


def test_the_queue_is_the_last_resort():
    assert seats(cluster(KUBE, fleet(nodes="0..1"), job("aa"), job("bb"), nodes=(BUSY,)).plan()) == [
        ("aa", "pool-0"),
        ("bb", "kube"),
    ]


def test_our_own_queued_jobs_count_against_the_room():
    scene = cluster(KUBE, fleet(), job("aa", 2))
    scene.converge()
    made = scene.report("aa", phase="queued", message="pending").commit(KUBE, fleet(), job("aa", 2), job("bb")).plan()
    assert (seats(made), waits(made)) == ([("bb", "pool-0")], {"run/aa": ("queued", "pending", False)})


def test_nodes_max_limits_what_is_submitted():
    made = cluster(KUBE | {"nodes": "0..1"}, job("aa"), job("bb")).plan()
    assert waits(made) == {"run/bb": ("fleet-full", "fleet kube: its jobs hold 1 of its nodes.max (1)", False)}


def test_a_run_on_several_nodes_is_one_workload():
    scene = cluster(KUBE, job(nodes=2, stop_criteria="master-done", tags={"a": "b"}), nodes=(NODE, NODE))
    (workload,) = requests(scene.plan(), "start")
    assert (workload.job.label.blocks, workload.master_decides, workload.tags) == (2, True, {"a": "b"})


OTHER = EngineNode("n1", Hardware(16, 64, "x86", 2, "T4", 16, "nvidia"), 16, 64, 2, "Tesla-T4")


@pytest.mark.parametrize(
    ("spec", "share"),
    [
        (0, Share(2, 8)),
        (1, Share(2, 8, 1, "nvidia")),
        ("l4:2", Share(2, 8, 2, "nvidia", ("NVIDIA-L4",))),
        ("20GB..", Share(2, 8, 1, "nvidia", ("NVIDIA-L4",))),
        ({"name": "L4", "total_memory": "25GB.."}, Share(2, 8, 2, "nvidia", ("NVIDIA-L4",))),
    ],
)
def test_a_job_asks_for_its_minimums_and_the_models_that_suit(spec, share):
    (workload,) = requests(cluster(KUBE, job(spec=spec), nodes=(NODE, OTHER)).plan(), "start")
    assert workload.job.share == share


def test_what_an_engine_does_not_report_is_not_checked():
    vague = EngineNode("n0", Hardware(16, 0, gpu_count=2), 16, 0, 2)
    spec = {"name": "H100", "vendor": "nvidia", "memory": "80GB", "total_memory": "80GB..", "compute_capability": 9}
    assert seats(cluster(KUBE, fleet(), job(resources=gpu(spec, disk="9TB")), nodes=(vague,)).plan()) == [
        ("fit", "kube")
    ]


@pytest.mark.parametrize(
    ("run", "code", "message"),
    [
        (job(spec=3), "no-fit", f"0 {HOLD}; the nearest does not meet its gpu.count"),
        (job(nodes=2), "no-fit", f"1 {HOLD}; it needs 2"),
        (job(backends=["aws"]), "conflict", "the run's backends rules out kubernetes"),
        (job(volumes=["data:/data"]), "conflict", "the run's volumes are not on kubernetes"),
        (task(), "engine-unsupported", f"kubernetes here cannot do: {NO_IMAGE}"),
        (task(python="3.12", nvcc=True), "engine-unsupported", f"kubernetes here cannot do: {NO_IMAGE}, nvcc, python"),
        (job(privileged=True, user="1000"), "engine-unsupported", "kubernetes here cannot do: privileged, user"),
        (job(volumes=["/mnt:/mnt"]), "engine-unsupported", "kubernetes here cannot do: host-mounts"),
        (job(reservation="held"), "engine-unsupported", "kubernetes here cannot do: reservation"),
        (job(instances=["n0"]), "engine-unsupported", "kubernetes here cannot do: instances"),
        (job(nodes=2, startup_order="master-first"), "engine-unsupported", "kubernetes here cannot do: startup_order"),
        (task(image="app", groups=[{}, {}]), "engine-unsupported", "kubernetes here cannot do: groups"),
        (
            {"type": "dev-environment", "name": "fit", "image": "app", "inactivity_duration": "1h"},
            "engine-unsupported",
            "kubernetes here cannot do: dev-environment, inactivity_duration",
        ),
    ],
)
def test_a_run_that_an_engine_could_never_take_is_not_submitted(run, code, message):
    assert waits(cluster(KUBE, volume(), run).plan()) == {"run/fit": (code, f"fleet kube: {message}", True)}


def test_a_limit_that_is_off_asks_nothing_of_an_engine():
    run = {"type": "dev-environment", "name": "fit", "image": "app", "inactivity_duration": "off"}
    assert seats(cluster(KUBE, run, features=FEATURES | {"dev-environment"}).plan()) == [("fit", "kube")]


def test_jobs_on_an_engine_that_cannot_be_read_are_left_alone():
    scene = cluster(KUBE, job())
    scene.converge()
    scene.engines["kubernetes"] = Unreadable("timed out")
    assert waits(scene.commit(KUBE, job(), job("next")).plan()) == {
        "run/fit": ("backend-unreadable", "kubernetes cannot be read, so it is left as it is", False),
        "run/next": ("backend-unreadable", "fleet kube: timed out", False),
    }


def test_an_engine_rolls_its_own_service():
    scene = cluster(KUBE, service(image="app", replicas=2))
    scene.converge()
    made = scene.commit(KUBE, service(image="app:2", replicas=3)).step()
    assert acts(made, "start", "stop") == [("start", "run/web", "its objects differ from git (on kubernetes)")]
    assert [(one.job.image, one.job.label.blocks) for one in requests(made, "start")] == [("app:2", 3)]


def test_a_service_that_moves_to_an_engine_lets_go_of_its_machines():
    scene = cluster(hosts("a", "b"), service(image="app", replicas=2))
    scene.converge()
    scene.report("web", ready=True).commit(KUBE, service(image="app", replicas=2)).converge()
    assert len(scene.live()) == 3
    scene.report("web", ready=True).converge()
    assert ([(one.engine, one.label.blocks) for one in scene.live()], scene.names()) == ([("kubernetes", 2)], [])
