"""The real command, on a real API server, controller manager and scheduler. The tests play the kubelet."""

import base64
import json
import shutil

import pytest

from tests.testbed import kubernetes
from tests.testbed.aws import AwsHarness
from tests.testbed.processes import eventually
from tests.testbed.project import SMALL, Project, task

cluster = kubernetes.cluster
SETTINGS = {"type": "settings", "name": "acme", "default_image": "base:1", "backends": {"kubernetes": {}}}
FLEET = {"type": "fleet", "name": "cluster", "backends": ["kubernetes"], "nodes": "0..8"}
OURS = ("jobs", "deployments", "services", "secrets", "configmaps", "persistentvolumeclaims")
THREE = ("fit", "eval", "plot")
SECRET = "hunter2-of-the-team"


def on_gpu(name, gpu=1, **fields):
    return task(name, "train", **fields) | {"resources": SMALL | {"gpu": gpu}}


def web(command="serve", **fields):
    return {"type": "service", "name": "web", "port": 8000, "commands": [command], "resources": SMALL, **fields}


def versions(cluster):
    """Changes whenever one of our objects is written. A controller's own notes on its status do not count."""
    found = (item["metadata"] for resource in OURS for item in cluster.list(resource))
    return {item["uid"]: item.get("generation") or item["resourceVersion"] for item in found}


def await_job(cluster, run, condition):
    def reached():
        return condition in [one["type"] for one in cluster.list("jobs", run)[0]["status"].get("conditions", ())]

    eventually(reached, f"{run} to be {condition}")


def roll_out(cluster, replicas):
    """Plays the kubelet until the service has that many replicas, all new and ready."""

    def rolled():
        cluster.start_all()
        [deployment] = cluster.list("deployments")
        status = deployment["status"]
        counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
        return counts == {replicas} and status["observedGeneration"] == deployment["metadata"]["generation"]

    eventually(rolled, f"{replicas} replicas")
    cluster.reap()
    return cluster.list("deployments")[0]


def clear_away(project, cluster):
    """Passes, and plays the kubelet, until only receipts and claims are left."""

    def is_empty():
        project.apply()
        cluster.reap()
        return not any(cluster.list(resource) for resource in ("jobs", "deployments", "services", "secrets", "pods"))

    eventually(is_empty, "the namespace to empty")


@pytest.fixture
def project(cluster, tmp_path):
    cluster.add_node("cpu")
    cluster.add_node("h100-a", gpus=1)
    cluster.add_node("h100-b", gpus=1)
    project = Project(tmp_path)
    project.write(SETTINGS, FLEET)
    return project


@pytest.mark.needs("Kubernetes")
def test_tasks_are_bound_to_gpu_nodes_and_each_runs_once_even_if_the_state_is_lost(project, cluster):
    project.write_text("desired/note.txt", "a file")
    login = {"username": "ml", "password": "${{ secrets.TOKEN }}"}
    extras = {"env": ["TOKEN"], "files": ["note.txt:/etc/note"], "registry_auth": login}
    project.commit(on_gpu("fit", "H100", **extras), on_gpu("eval"))
    project.apply(env={"TOKEN": SECRET})
    [a], [b] = cluster.bound_pods("fit"), cluster.bound_pods("eval")
    assert {a["spec"]["nodeName"], b["spec"]["nodeName"]} == {"h100-a", "h100-b"}
    assert a["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    held = [base64.b64decode(value) for item in cluster.list("secrets", "fit") for value in item["data"].values()]
    assert {SECRET.encode(), b"a file"} <= set(held)
    assert SECRET not in json.dumps([cluster.list(resource) for resource in ("jobs", "pods", "configmaps")])
    assert SECRET.encode() not in (project.home / "acme" / "state.db").read_bytes()

    cluster.start_all()
    project.commit(on_gpu("plot"), on_gpu("huge", 4), on_gpu("odd", python="3.12"), on_gpu("named", user="ml"))
    project.apply()
    runs = eventually(lambda: "Insufficient nvidia.com/gpu" in (runs := project.runs())["plot"]["reason"] and runs)
    assert [runs[name]["status"] for name in THREE] == ["running", "running", "submitted"]
    assert "0 of its 3 nodes" in runs["huge"]["reason"]
    assert "`user` that is not a number" in runs["named"]["reason"]
    assert "cannot do: a run with no `image`" in project.run("explain", "odd").stdout
    before = versions(cluster)
    assert "No changes." in project.apply().stdout
    assert (versions(cluster), len(cluster.list("jobs"))) == (before, 3)

    cluster.write_log(a, b"loss 0.1\n")
    assert project.run("logs", "fit").stdout == "loss 0.1\n"
    cluster.finish(a)
    cluster.finish(b, 7)
    await_job(cluster, "fit", "Complete")
    await_job(cluster, "eval", "Failed")
    cluster.start(*cluster.bound_pods("plot"))
    project.commit(remove=["huge", "odd", "named"])
    project.apply()
    assert project.run("logs", "fit").stdout == "loss 0.1\n"

    shutil.rmtree(project.home)
    project.apply()
    results = {name: (run["status"], run["exit_code"]) for name, run in project.runs().items()}
    assert results == {"fit": ("done", 0), "eval": ("failed", 7), "plot": ("running", None)}
    project.commit(remove=["plot"])
    clear_away(project, cluster)
    assert len(cluster.list("configmaps")) == 3


@pytest.mark.needs("Kubernetes")
def test_a_service_is_updated_scaled_repaired_and_removed(project, cluster):
    project.commit(web(replicas=2, probes=[{"type": "http", "url": "/health"}]))
    project.apply()
    first = roll_out(cluster, 2)
    name, [container] = first["metadata"]["name"], first["spec"]["template"]["spec"]["containers"]
    assert container["readinessProbe"]["httpGet"]["path"] == "/health"
    project.settle()
    assert f".{cluster.namespace}.svc:8000" in project.run("status").stdout

    project.commit(web("serve --faster", replicas=3))
    project.apply()
    before = versions(cluster)
    assert "No changes." in project.apply().stdout  # though the roll-out has not finished
    assert versions(cluster) == before
    second = roll_out(cluster, 3)
    assert second["metadata"]["uid"] == first["metadata"]["uid"]
    assert "serve --faster" in json.dumps(second["spec"])

    cluster.delete("deployments", second)
    project.commit(FLEET | {"suspend": True})
    project.apply()
    assert cluster.list("deployments") == []
    project.commit(FLEET)
    project.apply()
    assert roll_out(cluster, 3)["metadata"]["name"] == name

    cluster.patch("deployments", second, {"spec": {"replicas": 1}})
    project.apply()
    roll_out(cluster, 3)
    assert (project.actions(), project.runs()["web"]["attempts"]) == ([], 1)

    project.commit(remove=["web"])
    clear_away(project, cluster)


@pytest.mark.needs("Kubernetes")
def test_an_evicted_task_on_two_nodes_is_retried_and_its_claim_outlives_its_file(project, cluster):
    binding = {"provisioner": "tests/none", "volumeBindingMode": "WaitForFirstConsumer"}
    cluster.create("storageclasses", {"metadata": {"name": "fast"}, **binding})
    volume = {"type": "volume", "name": "data", "backend": "kubernetes", "size": 10, "storage_class_name": "fast"}
    desk = {"type": "dev-environment", "name": "desk", "ide": "vscode", "resources": SMALL, "volumes": ["data:/data"]}
    wide = on_gpu("wide", nodes=2, retry={"on_events": ["interruption"]})
    project.commit(volume, desk | {"inactivity_duration": "off"}, wide)
    project.apply()
    [claim], [job] = cluster.list("persistentvolumeclaims"), cluster.list("jobs", "desk")
    assert claim["metadata"]["name"] in json.dumps(job["spec"]["template"]["spec"]["volumes"])
    assert cluster.list("services", "wide")[0]["spec"]["clusterIP"] == "None"

    pods = cluster.bound_pods("wide", 2)
    cluster.start_all()
    evicted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    cluster.finish(pods[1], 137, conditions=[evicted])
    eventually(lambda: cluster.reap() or not cluster.list("pods", "wide")[1:])
    await_job(cluster, "wide", "Failed")
    assert "was interrupted" in project.apply().stdout
    project.apply(env={"TEST_CLOCK_AHEAD": "60"})
    for pod in cluster.bound_pods("wide", 2):
        cluster.finish(pod)
    await_job(cluster, "wide", "Complete")

    project.commit(remove=["desk", "data"])
    clear_away(project, cluster)
    assert [(run["status"], run["attempts"]) for run in project.runs().values()] == [("done", 2)]
    assert [kubernetes.is_going(one) for one in cluster.list("persistentvolumeclaims")] == [False]
    project.run("destroy", "volume/data", "--yes")
    assert cluster.list("persistentvolumeclaims") == []


@pytest.mark.needs("Kubernetes")
def test_a_run_is_planned_on_a_cloud_only_while_the_cluster_is_known_to_be_full(project, cluster):
    def places(**options):
        return {one["run"]: one["fleet"] for one in project.json("plan", **options)["placements"]}

    with AwsHarness() as aws:
        project.env |= aws.environment()
        cloud = {"type": "fleet", "name": "cloud", "backends": ["aws"], "nodes": "0..4"}
        project.commit(SETTINGS | {"backends": {"kubernetes": {}, "aws": aws.settings()}}, cloud, on_gpu("fit"))
        project.apply()
        cluster.bound_pods("fit")
        project.commit(on_gpu("eval"), on_gpu("plot"))
        assert places() == {"eval": "cluster", "plot": "cloud"}
        assert places(env={"KUBECONFIG": str(project.repo / "missing")}, code=None) == {}
        cluster.add_node("h100-c", gpus=1)
        assert places() == {"eval": "cluster", "plot": "cluster"}


def test_a_missing_extra_is_one_line(tmp_path):
    project = Project(tmp_path)
    # The command's own folder comes first on its path.
    project.write_text("kubernetes.py", "raise ImportError")
    project.commit(SETTINGS, FLEET, on_gpu("fit"))
    [line] = project.run_afresh("apply", "--yes", code=1).stderr.splitlines()
    assert "Kubernetes needs the extra `kubernetes`; run: " in line and "-m pip install 'kubernetes>=" in line


@pytest.mark.needs("Kubernetes")
def test_a_claim_that_is_not_bound_says_why_and_so_does_its_run(project, cluster):
    cluster.add_node("n1")
    volume = {"type": "volume", "name": "data", "backend": "kubernetes", "size": 10, "storage_class_name": "typo"}
    project.commit(volume, task("fit", "train", volumes=["data:/data"]))
    project.apply()
    cause = 'storageclass.storage.k8s.io "typo" not found'
    cluster.warn(*cluster.list("persistentvolumeclaims"), "ProvisioningFailed", cause)
    waiting = {one["target"]: one["message"] for one in project.json("status")["waiting"]}
    assert cause in waiting["volume/data"] and cause in waiting["run/fit"]
