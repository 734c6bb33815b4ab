import os
import socket
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reconciler.core.model.requests import HttpProbe, Limits, Secret
from reconciler.hosts.protocol import Payload
from tests.hosts.clock import Clock
from tests.hosts.jobs import AWKWARD, command_lines_holding, job, path_without
from tests.testbed.processes import eventually, free_port

pytestmark = pytest.mark.sampled

INTERNAL = "127.0.0.7"
CLIENTS = pytest.mark.parametrize(
    "missing",
    [
        pytest.param((), marks=pytest.mark.needs("curl"), id="curl"),
        pytest.param((), id="python3"),
        pytest.param(("python3",), marks=pytest.mark.needs("wget"), id="wget"),
    ],
)
ADDRESSES = pytest.mark.parametrize(
    "address",
    [pytest.param(INTERNAL, marks=pytest.mark.needs("linux")), pytest.param("::1", marks=pytest.mark.needs("ipv6"))],
)


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.on_request()
        status = self.server.statuses.pop(0) if len(self.server.statuses) > 1 else self.server.statuses[0]
        self.server.requests.append((self.command, self.path, self.headers["Authorization"], body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server6(ThreadingHTTPServer):
    address_family = socket.AF_INET6


@contextmanager
def serving(address, port=0):
    with (Server6 if ":" in address else ThreadingHTTPServer)((address, port), Service) as server:
        server.statuses, server.requests, server.on_request = [200], [], lambda: None
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def service():
    with serving("127.0.0.1") as server:
        yield server


@pytest.fixture(autouse=True)
def quick_loops(tmp_path, monkeypatch):
    clock = Clock(tmp_path / "tools")
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    return clock


def served(rig, port, *probes, payload=None):
    spec = job("exec sleep 600", host_port=port, probes=probes, address=INTERNAL)
    rig.start(spec, payload)
    return spec


@pytest.mark.needs("ps")
@CLIENTS
def test_any_client_sends_the_request_as_given_and_follows_the_service(rig, service, tmp_path, monkeypatch, missing):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{path_without(tmp_path / 'bin', *missing)}")
    secret, exposed = uuid.uuid4().hex, []
    service.on_request = lambda: service.requests or exposed.extend(command_lines_holding(secret))
    header = (("Authorization", ('Bearer "\\', Secret("S"))),)
    probe = HttpProbe(("/a b?k=", Secret("S")), "post", header, (f"@{AWKWARD}\n", Secret("S")), interval=1)
    spec = served(rig, service.server_port, probe, payload=Payload({"S": secret}))
    rig.until(spec, lambda report: report.ready)
    assert service.requests[0] == ("POST", f"/a%20b?k={secret}", f'Bearer "\\{secret}', f"@{AWKWARD}\n{secret}")
    assert exposed == []
    service.statuses = [503]
    rig.until(spec, lambda report: not report.ready)


def test_readiness_needs_that_many_successes_in_a_row_and_until_ready_then_stops_asking(rig, service):
    service.statuses = [200, 200, 500, 200, 200, 200, 500]
    spec = served(rig, service.server_port, HttpProbe(method="HEAD", interval=1, ready_after=3, until_ready=True))
    rig.until(spec, lambda report: report.ready)
    assert service.statuses == [500] and len(service.requests) == 6


def test_every_probe_has_to_pass(rig, service):
    spec = served(rig, service.server_port, HttpProbe(interval=1), HttpProbe(method="PUT", interval=1))
    eventually(lambda: len(service.requests) > 2)
    assert not rig.report(spec).ready


@pytest.mark.parametrize("missing", [(), ("python3",)], ids=["python3", "bash"])
def test_with_no_probe_a_service_is_ready_while_its_port_accepts(rig, tmp_path, monkeypatch, missing):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{path_without(tmp_path / 'bin', *missing)}")
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        spec = served(rig, listener.getsockname()[1])
        assert not rig.until(spec, lambda report: report.phase == "running").ready
        listener.listen()
        rig.until(spec, lambda report: report.ready)
    rig.until(spec, lambda report: not report.ready)


@CLIENTS
@ADDRESSES
def test_a_service_may_listen_on_its_internal_address_or_ipv6_alone(rig, tmp_path, monkeypatch, missing, address):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{path_without(tmp_path / 'bin', *missing)}")
    with serving(address) as server:
        rig.until(served(rig, server.server_port, HttpProbe(interval=1)), lambda report: report.ready)


@pytest.mark.parametrize("missing", [(), ("python3",)], ids=["python3", "bash"])
@ADDRESSES
def test_so_may_one_with_no_probe(rig, tmp_path, monkeypatch, missing, address):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{path_without(tmp_path / 'bin', *missing)}")
    with serving(address) as server:
        rig.until(served(rig, server.server_port), lambda report: report.ready)


@CLIENTS
def test_a_failing_probe_says_why_and_quotes_nothing_of_its_request(rig, tmp_path, monkeypatch, missing):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{path_without(tmp_path / 'bin', *missing)}")
    port, secret = free_port(), (Secret("S"),)
    probe = HttpProbe(("/?k=", *secret), "post", (("Authorization", secret),), secret, timeout=1, interval=1)
    spec = served(rig, port, probe, payload=Payload({"S": "hunter2"}))

    def says(message):
        rig.until(spec, lambda report: report.message == message and report.ready == (not message))

    says(f"nothing listens on port {port} at 127.0.0.1 or {INTERNAL} or ::1")
    with serving("127.0.0.1", port) as server:
        server.statuses = [503]
        says(f"probe 1 got HTTP status 503 from 127.0.0.1, port {port}")
        server.on_request = (released := threading.Event()).wait
        says(f"probe 1 got no answer in 1s from 127.0.0.1, port {port}")
        released.set()
        server.on_request = lambda: 1 / 0
        says(f"probe 1 got no HTTP answer from 127.0.0.1, port {port}")
        server.statuses, server.on_request = [200], lambda: None
        says("")


def await_more(service, count):
    enough = len(service.requests) + count
    eventually(lambda: len(service.requests) >= enough)


def test_a_replica_that_was_ready_is_signalled_and_then_killed_after_that_many_failures_in_a_row(rig, service):
    loading, flapping = [503] * 3, [200, 500] * 2
    service.statuses = [*loading, *flapping, 500]
    probes = (HttpProbe(interval=1, restart_failures=2),)
    script = "trap 'echo signalled' TERM; while :; do sleep 0.1; done"
    limits = Limits(stop_grace=1, stop_signal="TERM")
    spec = job(script, host_port=service.server_port, probes=probes, limits=limits)
    report = rig.run(spec)
    assert (report.ending, report.exit_code, len(service.requests)) == ("probe-failed", 137, 8)
    fault = f"probe 1 got HTTP status 500 from 127.0.0.1, port {service.server_port}"
    assert report.message == f"{fault} (failure 2 in a row)" and "signalled" in rig.log(spec)


def test_a_hung_replica_is_restarted_though_no_flag_can_be_written(rig, service):
    spec = served(rig, service.server_port, HttpProbe(interval=1, restart_failures=2))
    rig.until(spec, lambda report: report.ready)
    (rig.folder(spec) / "unready").rmdir()
    service.statuses = [500]
    assert rig.ended(spec).ending == "probe-failed"


def test_a_time_of_failing_counts_from_the_first_failure_since_the_last_success(rig, service, quick_loops):
    spec = served(rig, service.server_port, HttpProbe(interval=1, restart_seconds=3600))
    for status in 200, 500, 200, 500:
        service.statuses = [status]
        await_more(service, 3)
        quick_loops.advance(2000)
    await_more(service, 3)
    assert rig.report(spec).phase == "running"
    quick_loops.advance(2000, wait=False)
    report = rig.ended(spec)
    assert report.ending == "probe-failed" and report.message.endswith("(failing for 3600s)")


def test_failures_do_not_count_while_another_probe_has_never_passed(rig, service):
    service.statuses = [200, 500]
    spec = served(rig, service.server_port, HttpProbe(interval=1, restart_failures=1), HttpProbe(method="PUT"))
    await_more(service, 5)
    assert rig.report(spec).phase == "running"
