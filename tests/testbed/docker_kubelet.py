"""A stand-in for the kubelet, which runs a namespace's pods as real Docker containers on this machine's network.

It knows init containers, a shared process namespace, the three kinds of volume that we use, termination messages and
`exec`. Like the real one, it says nothing of a deleted pod's containers until all have ended. It restarts nothing.
"""

import base64
import hashlib
import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from websocket import ABNF, WebSocketException
from websocket._abnf import frame_buffer

from tests.programs import program
from tests.testbed.containers import IMAGE, Docker
from tests.testbed.kubernetes import is_going, stamp

HANDSHAKE = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455's
KILLED = 137


def _end_with(container, command):
    """`docker exec` may never return if it starts just as its container ends."""
    while command.poll() is None:
        has_ended = container.poll() is not None
        with suppress(subprocess.TimeoutExpired):
            command.wait(2)
        if has_ended:
            command.kill()


class DockerKubelet:
    def __init__(self, cluster, docker, folder):
        self._cluster, self._docker, self._folder = cluster, docker, folder
        self._client, self._env = program("docker"), os.environ | docker.env
        self._pods, self._closing = {}, threading.Event()
        cluster.plane.on_exec = self._execute
        self._thread = ThreadPoolExecutor(1)
        self._loop = self._thread.submit(self._watch)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        try:
            self._loop.result()
        finally:
            self._thread.shutdown()
            self._docker.remove_containers()
            for pod in self._pods.values():
                for process in pod.processes.values():
                    process.wait()

    def kill(self, pod, container="job"):
        """All of its processes at once, as when it runs out of memory."""
        self._docker("kill", f"{pod['metadata']['name']}.{container}")

    def _watch(self):
        while not self._closing.wait(0.2):
            for item in self._cluster.list("pods"):
                name = item["metadata"]["name"]
                if item["spec"].get("nodeName"):
                    self._pods[name] = self._pods.get(name) or Pod(self, item, self._folder / name)
                    self._pods[name].sync(item)

    def _spawn(self, *arguments, **streams):
        return subprocess.Popen([self._client, *map(str, arguments)], env=self._env, **streams)

    def _execute(self, request):
        """Version 4 of the protocol, which the API server passes through."""
        url = urlsplit(request.path)
        _, _, _, pod, container = url.path.split("/")
        accept = hashlib.sha1((request.headers["Sec-WebSocket-Key"] + HANDSHAKE).encode()).digest()
        request.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: %s\r\n\r\n" % base64.b64encode(accept)
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = parse_qs(url.query)["command"]

        def send(channel, data):
            request.wfile.write(ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, bytes([channel]) + data).format())

        with (
            self._spawn("exec", "-i", f"{pod}.{container}", *command, **pipes) as process,
            ThreadPoolExecutor() as pool,
        ):
            errors, frames = pool.submit(process.stderr.read), frame_buffer(request.rfile.read1, True)
            pool.submit(_end_with, self._pods[pod].processes[container], process)
            # One thread at a time may use a TLS socket, so it takes all the input first. It never closes it.
            left = int(command[-1])
            with suppress(OSError, WebSocketException):
                while left > 0:
                    data = frames.recv_frame().data[1:]
                    left -= process.stdin.write(data)
                process.stdin.flush()
                while data := process.stdout.read1():
                    send(1, data)
                send(2, errors.result())
                causes = [{"reason": "ExitCode", "message": str(KILLED if process.wait() < 0 else process.returncode)}]
                failure = {"status": "Failure", "details": {"causes": causes}}
                send(3, json.dumps(failure if process.returncode else {"status": "Success"}).encode())


class Pod:
    def __init__(self, kubelet, item, folder):
        self._kubelet, self._cluster, self._item, self._folder = kubelet, kubelet._cluster, item, folder
        self._name, self._spec = item["metadata"]["name"], item["spec"]
        self._first, self._rest = self._spec.get("initContainers", []), self._spec["containers"]
        self.processes, self._states, self._reported, self._signalled = {}, {}, None, False
        folder.mkdir(parents=True)
        self._volumes = {volume["name"]: self._make(volume) for volume in self._spec["volumes"]}
        if self._spec.get("shareProcessNamespace"):
            kubelet._docker("run", "-d", "--network=none", "--name", self._name, IMAGE, "sleep", "inf")

    def sync(self, item):
        for name, process in self.processes.items():
            if "running" in self._states[name] and process.poll() is not None:
                times = {"startedAt": self._states[name]["running"]["startedAt"], "finishedAt": stamp()}
                message = (self._folder / f"{name}.ending").read_text()
                self._states[name] = {"terminated": {"exitCode": process.returncode, "message": message, **times}}
        if "job" in self.processes:
            self._cluster.plane.logs[self._name] = (self._folder / "job.log").read_bytes()
        running = [name for name, state in self._states.items() if "running" in state]
        codes = [state["terminated"]["exitCode"] for state in self._states.values() if "terminated" in state]
        waiting = [one for one in self._first if one["name"] not in self._states][:1]
        waiting = waiting or [one for one in self._rest if one["name"] not in self._states]
        if is_going(item) and running:
            for name in () if self._signalled else running:
                self._kubelet._spawn("kill", "-s", "TERM", f"{self._name}.{name}", stdout=subprocess.DEVNULL).wait()
            self._signalled = True
        elif running:
            self._report("Pending" if waiting else "Running")
        elif waiting and not any(codes) and not is_going(item):
            for container in waiting:
                self._start(container)
        else:
            self._report("Failed" if any(codes) or waiting else "Succeeded")
            if is_going(item):
                self._cluster.delete("pods", item, gracePeriodSeconds=0)

    def _make(self, volume):
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        folder = self._folder / volume["name"]
        folder.mkdir()
        folder.chmod(0o777)
        if source := volume.get("secret"):
            data = self._cluster.plane.call("GET", self._cluster.path("secrets", source["secretName"]))["data"]
            for entry in source["items"]:
                (folder / entry["path"]).write_bytes(base64.b64decode(data[entry["key"]]))
                (folder / entry["path"]).chmod(entry["mode"])
        return folder

    def _start(self, container):
        name, ending = container["name"], self._folder / f"{container['name']}.ending"
        ending.touch()
        ending.chmod(0o666)
        options = ["--network=host", f"--volume={ending}:{container['terminationMessagePath']}"]
        options += [f"--pid=container:{self._name}"] * bool(self._spec.get("shareProcessNamespace"))
        options += ["--tty"] * container.get("tty", False) + [f"--workdir={container.get('workingDir', '')}"]
        options += [f"--user={container.get('securityContext', {}).get('runAsUser', '')}"]
        for mount in container["volumeMounts"]:
            source = os.path.join(self._volumes[mount["name"]], mount.get("subPath", "")).rstrip("/")
            options.append(f"--volume={source}:{mount['mountPath']}{':ro' * mount.get('readOnly', False)}")
        options += (f"--env={one['name']}={self._value(one)}" for one in container["env"])
        command = [word.replace("$$", "$") for word in container["command"]]
        with (self._folder / f"{name}.log").open("wb") as log:
            run = ["run", "--name", f"{self._name}.{name}", *options, container["image"], *command]
            process = self.processes[name] = self._kubelet._spawn(*run, stdout=log, stderr=log)
        while process.poll() is None and not self._kubelet._docker("ps", "-qf", f"name={self._name}.{name}"):
            time.sleep(0.2)
        self._states[name] = {"running": {"startedAt": stamp()}}

    def _value(self, variable):
        if "valueFrom" not in variable:
            return variable.get("value", "").replace("$$", "$")
        path = variable["valueFrom"]["fieldRef"]["fieldPath"]
        return "127.0.0.1" if path == "status.podIP" else self._item["metadata"]["annotations"][path.split("'")[1]]

    def _report(self, phase):
        def statuses(containers):
            common = {"imageID": "", "restartCount": 0, "ready": False}
            blank = dict.fromkeys(("waiting", "running", "terminated"))
            waiting = {"waiting": {"reason": "PodInitializing"}}
            return [
                common | {key: one[key] for key in ("name", "image")} | {"state": blank | state}
                for one in containers
                for state in [self._states.get(one["name"], waiting)]
            ]

        status = {"initContainerStatuses": statuses(self._first), "containerStatuses": statuses(self._rest)}
        if (phase, status) != self._reported:
            self._reported = phase, status
            path = f"{self._cluster.path('pods', self._name)}/status"
            reply = self._cluster.plane.request("PATCH", path, {"status": status | {"phase": phase}})
            assert reply.status in (200, 404), reply.data


@pytest.fixture
def docker():
    with Docker() as docker:
        yield docker


@pytest.fixture
def kubelet(cluster, docker, tmp_path):
    """Two nodes, and the rights that outputs and inputs need."""
    cluster.add_node("n1")
    cluster.add_node("n2")
    cluster.allow_transfers()
    with DockerKubelet(cluster, docker, tmp_path / "pods") as kubelet:
        yield kubelet
