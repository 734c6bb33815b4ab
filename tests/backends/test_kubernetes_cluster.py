# ruff: noqa: F811
import sys
from dataclasses import replace

import pytest

from reconciler.backends.kubernetes import api, checks, connection
from reconciler.core.model.machines import Hardware
from reconciler.core.model.outcomes import Done, Refused, Unknown
from reconciler.core.model.reports import EngineNode, EngineQuery, Unreadable
from reconciler.core.model.requests import DiskMount, VolumeRequest
from reconciler.hosts.protocol import Payload
from tests.backends.kubernetes_runs import engine, engine_for, submit, survey, workload  # noqa: F401
from tests.testbed.kubernetes import USER, cluster, documented  # noqa: F401
from tests.testbed.processes import eventually, free_port

pytestmark = pytest.mark.needs("Kubernetes")

DATA = VolumeRequest("acme", "ab" * 16, "data", "", None, 10, storage_class="lazy")


def container(name, **requests):
    return {"name": name, "image": "theirs", "resources": {"requests": requests, "limits": requests}}


def test_free_capacity_counts_everyones_unfinished_pods(cluster, engine, monkeypatch):
    monkeypatch.setattr(api, "PAGE", 1)
    cluster.add_node("n1", cpus=16, memory=64, gpus=4)
    spec = {
        "nodeName": "n1",
        "initContainers": [container("sidecar", cpu="500m") | {"restartPolicy": "Always"}, container("init", cpu="4")],
        "containers": [container("main", cpu="1", memory="8Gi", **{"nvidia.com/gpu": "1"})],
    }
    pods = [cluster.create("pods", {"metadata": {"name": name}, "spec": spec}) for name in "abc"]
    cluster.patch("pods", pods[0], {"status": {"phase": "Failed"}})
    hardware = Hardware(16, 64, "x86", 4, "H100", 80, "nvidia")
    assert survey(engine).nodes == (EngineNode("n1", hardware, 7, 48, 2, "NVIDIA-H100-80GB-HBM3"),)
    elsewhere = cluster.plane.write_kubeconfig(cluster.kubeconfig.with_name("other"), "token-of-the-admin", "default")
    monkeypatch.setenv("KUBECONFIG", str(elsewhere))
    assert survey(engine_for(elsewhere.parent)).nodes == survey(engine).nodes
    assert survey(engine_for(elsewhere.parent)).account != survey(engine).account


def test_nodes_that_take_no_work_have_nothing_free_and_those_kept_for_others_are_not_there(cluster, engine):
    def tainted(name, key, effect="NoSchedule"):
        cluster.add_node(name, taints=[{"key": key, "effect": effect}])

    tainted("gpu", "nvidia.com/gpu")
    tainted("reluctant", "spare", "PreferNoSchedule")
    tainted("pressed", "node.kubernetes.io/disk-pressure")
    tainted("control", "node-role.kubernetes.io/control-plane")
    cluster.add_node("cordoned", unschedulable=True)
    cluster.patch(
        "nodes", cluster.add_node("dead"), {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    )
    free = {node.name: node.free_cpus for node in survey(engine).nodes}
    assert free == {"gpu": 8, "reluctant": 8, "pressed": 0, "cordoned": 0, "dead": 0}


def storage_class(cluster, name, mode):
    fields = {"provisioner": "example.com/none", "volumeBindingMode": mode, "allowVolumeExpansion": True}
    cluster.create("storageclasses", {"metadata": {"name": name}} | fields)


def test_a_claim_is_made_once_grown_renamed_and_deleted(cluster, engine):
    storage_class(cluster, "lazy", "WaitForFirstConsumer")
    disk = engine.create_volume(DATA).result
    assert (disk.state, disk.name, disk.token, disk.size, disk.device) == (
        "available",
        "data",
        DATA.token,
        10,
        disk.cloud_id,
    )
    assert engine.create_volume(replace(DATA, name="renamed-meanwhile")).result == disk
    assert survey(engine).disks == (disk,)

    volume = replace(DATA, cloud_id=disk.cloud_id, size=20, name="corpus")
    assert engine.grow_volume(volume).kind == "busy"
    [claim] = cluster.list("persistentvolumeclaims")
    cluster.patch("persistentvolumeclaims", claim, {"status": {"phase": "Bound", "capacity": {"storage": "10Gi"}}})
    assert engine.grow_volume(volume).result.size == engine.grow_volume(replace(volume, size=5)).result.size == 20
    assert engine.relabel_volume(volume).result == replace(disk, name="corpus", size=20)

    submit(engine, workload(disks=(DiskMount("corpus", "/data", disk.device),)))
    eventually(lambda: cluster.list("pods"))
    assert engine.delete_volume(volume).kind == "busy"
    engine.cancel("fit-1")
    eventually(lambda: engine.delete_volume(volume) == Done() and not survey(engine).disks)
    assert engine.delete_volume(volume) == Done()


def test_a_claim_that_is_not_ours_is_reported_when_asked_for_and_never_touched(cluster, engine, tmp_path):
    storage_class(cluster, "eager", "Immediate")
    theirs = engine_for(tmp_path, "other").create_volume(replace(DATA, storage_class="eager")).result
    assert theirs.state == "creating"
    assert survey(engine).disks == ()
    assert survey(engine, external_disks=(theirs.cloud_id, "absent")).disks == (replace(theirs, name=None, token=None),)
    for change in (engine.delete_volume, engine.grow_volume, engine.relabel_volume):
        assert "lacks this deployment's marks" in change(replace(DATA, cloud_id=theirs.cloud_id, size=99)).message


def test_inside_a_pod_its_service_account_is_used(cluster, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(USER)
    (tmp_path / "namespace").write_text(cluster.namespace)
    (tmp_path / "ca.crt").write_text(cluster.plane.certificate.read_text())
    monkeypatch.setattr(connection, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.plane.url.rpartition(":")[2])
    assert survey(engine_for(tmp_path)).account.endswith(f"/{cluster.namespace}")


def problem(home, **settings):
    report = engine_for(home, **settings).survey(EngineQuery())
    assert isinstance(report, Unreadable) and "\n" not in report.message
    return report


def test_what_cannot_be_read_is_never_empty(cluster, tmp_path):
    assert "does not exist" in problem(tmp_path, namespace="absent").message
    assert "backends.kubernetes.context" in problem(tmp_path, context="absent").message
    assert problem(tmp_path, namespace="default").cause == "credentials"

    config = cluster.kubeconfig.read_text()
    cluster.kubeconfig.write_text(config.replace(USER, "expired"))
    assert "renew" in problem(tmp_path).message
    assert engine_for(tmp_path).submit(workload(), Payload()).kind == "denied"

    cluster.kubeconfig.write_text(config.replace(cluster.plane.url, f"https://127.0.0.1:{free_port()}"))
    assert problem(tmp_path).cause == "unreachable"
    assert isinstance(engine_for(tmp_path).cancel("fit-1"), Unknown)
    assert isinstance(engine_for(tmp_path).read_log("fit-1"), Unreadable)


@pytest.mark.parametrize("content", [None, "", "users: [{token: hunter2: }", "[1]"])
def test_a_missing_or_broken_kubeconfig_is_named_and_not_quoted(tmp_path, monkeypatch, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(path))
    message = problem(tmp_path).message
    assert str(path) in message and "hunter2" not in message
    assert engine_for(tmp_path).create_volume(DATA) == Refused("denied", message)


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes.client", None)
    assert f"{sys.executable} -m pip install 'kubernetes>=" in problem(tmp_path).message


def test_doctor_is_told_which_of_the_documented_rights_are_lacking(cluster, engine):
    def rights():
        return [one[1:3] for one in engine.check(()) if one.check == "rights"]

    role = documented("Role")
    rules = {
        (*rule["apiGroups"], name): " ".join(rule["verbs"]) for rule in role["rules"] for name in rule["resources"]
    }
    assert rules == checks.ROLE
    (verdict, _), transfers = rights()
    assert (verdict, transfers[0], "pods/exec" in transfers[1]) == ("ok", "warning", True)

    cluster.patch("roles", role, {"rules": [rule for rule in role["rules"] if rule["resources"] != ["pods/log"]]})
    eventually(lambda: rights()[0][0] == "failed", "the role to apply")
    assert "we may not get pods/log in the namespace" in rights()[0][1]
