"""A real Kubernetes control plane on loopback. The test plays the kubelet, unless a virtual machine has joined.

The `cluster` fixture is a fresh namespace with no nodes. It sets KUBECONFIG to a user who has only the rights that
docs/backends/kubernetes.md lists.
"""

import json
import re
import ssl
import threading
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import urllib3
import yaml

from tests.programs import program, require
from tests.testbed.processes import Daemon, eventually, free_port, run

MANUAL = Path(__file__).parents[2] / "docs/backends/kubernetes.md"
CONTROLLERS = "job,deployment,replicaset,garbagecollector,serviceaccount,resourcequota,pvc-protection"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
GROUPS = {"jobs": "/apis/batch/v1", "deployments": "/apis/apps/v1", "roles": RBAC, "rolebindings": RBAC}
CLUSTER_WIDE = {"nodes": "/api/v1", "namespaces": "/api/v1", "storageclasses": "/apis/storage.k8s.io/v1"}
PLANE = pytest.StashKey()
USER, ADMIN = "token-of-the-reconciler", "token-of-the-admin"


def stamp(ago=0):
    return (datetime.now(UTC) - timedelta(seconds=ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def documented(kind, name="gpu-reconciler"):
    blocks = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    items = (item for block in blocks for item in yaml.safe_load_all(block))
    return next(item for item in items if item.get("kind") == kind and item["metadata"]["name"] == name)


def binding(kind, name="gpu-reconciler"):
    return {
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "User", "name": "reconciler"}],
    }


class ControlPlane:
    def __init__(self, folder, stack):
        self.folder, self.logs = folder, {}
        self.on_exec = lambda request: request.send_error(500)
        self.certificate, key = folder / "tls.crt", folder / "tls.key"
        etcd = program("etcd")
        apiserver, scheduler, manager = (
            program(f"kube-{name}") for name in ("apiserver", "scheduler", "controller-manager")
        )
        subject = ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", key, "-out", self.certificate]
        run(program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        (folder / "tokens.csv").write_text(f"{ADMIN},admin,1,system:masters\n{USER},reconciler,2\n")

        def start(server, *flags, **options):
            words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            return stack.enter_context(Daemon([server, *flags, *words], folder / f"{Path(server).name}.log"))

        store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        start(
            etcd,
            "--unsafe-no-fsync",
            data_dir=folder / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        server = start(
            apiserver,
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            tls_cert_file=self.certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            allow_privileged="true",
            service_account_issuer="https://localhost",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.96.0.0/22",
            kubelet_preferred_address_types="Hostname,InternalIP",
        )
        self.url = f"https://127.0.0.1:{port}"
        self._pool = urllib3.PoolManager(ca_certs=str(self.certificate), retries=False, timeout=60)
        eventually(self._is_ready, lambda: f"the API server:\n{server.output()[-2000:]}", timeout=120)
        self.admin_kubeconfig = self.write_kubeconfig(folder / "admin.yml", ADMIN, "default")
        common = {"kubeconfig": self.admin_kubeconfig, "leader_elect": "false", "secure_port": 0, "kube_api_qps": 500}
        start(scheduler, **common)
        start(manager, controllers=CONTROLLERS, **common)
        self.call("POST", f"{RBAC}/clusterroles", documented("ClusterRole"))
        self.call("POST", f"{RBAC}/clusterrolebindings", binding("ClusterRole"))
        self.kubelet_port = self._serve_logs(key, stack)

    def _is_ready(self):
        try:
            return self.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _serve_logs(self, key, stack):
        plane, logs = self, self.logs

        class Kubelet(BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path.startswith("/exec/"):
                    plane.on_exec(self)
                    return
                body = logs.get(self.path.split("/")[3], b"")  # /containerLogs/NAMESPACE/POD/CONTAINER
                status, body = (500, b"the kubelet is restarting") if body is None else (200, body)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.certificate, key)
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Kubelet))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        return server.server_port

    def write_kubeconfig(self, path, token, namespace):
        config = {
            "current-context": "tests",
            "clusters": [
                {"name": "c", "cluster": {"server": self.url, "certificate-authority": str(self.certificate)}}
            ],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "c", "user": "u", "namespace": namespace}}],
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        return path

    def request(self, method, path, body=None, token=ADMIN):
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        return self._pool.request(method, self.url + path, body=body and json.dumps(body), headers=headers)

    def call(self, method, path, body=None):
        """As the administrator. Only a deletion may find nothing there."""
        reply = self.request(method, path, body)
        assert reply.status < 300 or (method, reply.status) == ("DELETE", 404), reply.data
        return json.loads(reply.data)


class Cluster:
    """One namespace, as its administrator and kubelets see it. Resources go by their plural names."""

    def __init__(self, plane, folder):
        self.plane, self.namespace = plane, f"test-{uuid.uuid4().hex[:8]}"
        self.kubeconfig = plane.write_kubeconfig(folder / "kubeconfig", USER, self.namespace)
        self.create("namespaces", {"metadata": {"name": self.namespace}})
        self.create("roles", documented("Role"))
        self.create("rolebindings", binding("Role"))
        eventually(lambda: self.list("serviceaccounts"), "the controller manager", timeout=120)
        eventually(lambda: plane.request("GET", self.path("jobs"), token=USER).status == 200, "the role to apply")

    def allow_transfers(self):
        """Adds the rights that only outputs and inputs need."""
        self.create("roles", documented("Role", "gpu-reconciler-transfers"))
        self.create("rolebindings", binding("Role", "gpu-reconciler-transfers"))
        path = f"{self.path('pods', 'none')}/exec"
        eventually(lambda: self.plane.request("GET", path, token=USER).status != 403, "the role to apply")

    def path(self, resource, name=""):
        if resource in CLUSTER_WIDE:
            return f"{CLUSTER_WIDE[resource]}/{resource}/{name}".rstrip("/")
        return f"{GROUPS.get(resource, '/api/v1')}/namespaces/{self.namespace}/{resource}/{name}".rstrip("/")

    def list(self, resource, run=None):
        selector = f"?labelSelector=gpu-reconciler/run%3D{run}" if run else ""
        return self.plane.call("GET", self.path(resource) + selector)["items"]

    def create(self, resource, item):
        return self.plane.call("POST", self.path(resource), item)

    def patch(self, resource, item, changes):
        suffix = "/status" if "status" in changes else ""
        return self.plane.call("PATCH", self.path(resource, item["metadata"]["name"]) + suffix, changes)

    def delete(self, resource, item, **options):
        options = {"propagationPolicy": "Background"} | options
        self.plane.call("DELETE", self.path(resource, item["metadata"]["name"]), options)

    def add_node(
        self,
        name,
        cpus=8,
        memory=32,
        gpus=0,
        model="NVIDIA-H100-80GB-HBM3",
        gpu_memory=81559,
        labels=(),
        has=(),
        **spec,
    ):
        """`has` is other resources. `spec` may hold `taints` and `unschedulable`."""
        own = {"kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
        labels, capacity = own | dict(labels), {"cpu": str(cpus), "memory": f"{memory}Gi", "pods": "50"} | dict(has)
        if gpus:
            capacity["nvidia.com/gpu"] = str(gpus)
        if gpus and model:
            labels |= {"nvidia.com/gpu.product": model, "nvidia.com/gpu.memory": str(gpu_memory)}
        status = {
            "capacity": capacity,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.plane.kubelet_port}},
        }
        node = self.create("nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        return self.patch("nodes", node, {"spec": {"taints": None} | spec})  # lifts the taint of a new node

    def bound_pods(self, run, count=1):
        """Waits until that many of the run's pods are on nodes and have yet to start. In rank order."""

        def found():
            pods = [pod for pod in self.list("pods", run) if pod["spec"].get("nodeName") and not is_going(pod)]
            pods = [pod for pod in pods if pod["status"]["phase"] == "Pending"]
            return len(pods) >= count and sorted(pods, key=lambda pod: pod["metadata"]["name"])

        return eventually(found, f"{count} pod(s) of {run} to be bound")

    def set_state(self, pod, phase, state, ready=False, last_state=None, **status):
        container = pod["spec"]["containers"][0]
        entry = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        conditions = [{"type": "Ready", "status": str(ready)}, *status.pop("conditions", ())]
        containers = [entry | {"ready": ready, "state": state, "lastState": last_state or {}}]
        status = {
            "phase": phase,
            "startTime": stamp(),
            "conditions": conditions,
            "containerStatuses": containers,
        } | status
        return self.patch("pods", pod, {"status": status})

    def start(self, pod, ready=True, ago=0):
        return self.set_state(pod, "Running", {"running": {"startedAt": stamp(ago)}}, ready)

    def finish(self, pod, exit_code=0, container_reason="", message="", **status):
        end = {"exitCode": exit_code, "reason": container_reason, "message": message}
        state = {"terminated": end | {"startedAt": stamp(), "finishedAt": stamp()}}
        return self.set_state(pod, "Failed" if exit_code else "Succeeded", state, **status)

    def warn(self, item, reason, message, ago=0):
        """An event, as the kubelet or a controller records one."""
        about = {key: item["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": stamp(ago)}
        self.create("events", {"metadata": {"generateName": "event-"}, "involvedObject": about, **event})

    def write_log(self, pod, output):
        name = pod["metadata"]["name"]
        self.plane.logs[name] = self.plane.logs.get(name, b"") + output

    def withhold_log(self, pod):
        """Until the function that it returns is called."""
        logs, name = self.plane.logs, pod["metadata"]["name"]
        log, logs[name] = logs.get(name, b""), None
        return lambda: logs.update({name: log})

    def silence(self, name, silent=True):
        """Says of a node what the node controller would."""
        ready = {"type": "Ready", "status": "Unknown" if silent else "True", "lastTransitionTime": stamp()}
        ready["message"] = "Kubelet stopped posting node status." if silent else ""
        self.patch("nodes", {"metadata": {"name": name}}, {"status": {"conditions": [ready]}})

    def reap(self):
        """Ends the pods that have been told to go. Until then they stay, as on a node that has died."""
        for pod in filter(is_going, self.list("pods")):
            self.delete("pods", pod, gracePeriodSeconds=0)

    def start_all(self):
        """One round of a kubelet on which everything works."""
        self.reap()
        for pod in self.list("pods"):
            if pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending" and not is_going(pod):
                self.start(pod)

    def clear(self):
        for resource in ("deployments", "jobs", "nodes", "storageclasses"):
            for item in self.list(resource):
                self.delete(resource, item)

        def no_pods():
            self.plane.call("DELETE", self.path("pods"), {"gracePeriodSeconds": 0})
            replica_sets = f"/apis/apps/v1/namespaces/{self.namespace}/replicasets"
            return not self.plane.call("GET", replica_sets)["items"] and not self.list("pods")

        eventually(no_pods, "the namespace to empty")


def is_going(item):
    return "deletionTimestamp" in item["metadata"]


def control_plane(config, tmp_path_factory):
    """One for the process. A session fixture would start anew for each module that imported it."""
    if PLANE not in config.stash:
        with ExitStack() as stack:
            config.stash[PLANE] = ControlPlane(tmp_path_factory.mktemp("kubernetes"), stack)
            config.add_cleanup(stack.pop_all().close)
    return config.stash[PLANE]


@pytest.fixture
def cluster(pytestconfig, tmp_path_factory, monkeypatch):
    require("Kubernetes")
    cluster = Cluster(control_plane(pytestconfig, tmp_path_factory), tmp_path_factory.mktemp("kubeconfig"))
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    yield cluster
    cluster.clear()
