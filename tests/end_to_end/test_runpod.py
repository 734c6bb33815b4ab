"""The real loop on the fake RunPod, whose pods are real containers that run our start command."""

import json

import pytest

from reconciler.backends.http_api import HttpApi
from reconciler.core.model.outcomes import Unknown
from reconciler.hosts.host import ShellHost
from tests.backends.cloud_calls import launched, prepared
from tests.end_to_end.clouds import fleet, sites, task
from tests.testbed.processes import eventually, free_port
from tests.testbed.rack import fetch
from tests.testbed.runpod.pods import build_image

__all__ = ["sites"]
pytestmark = pytest.mark.needs("Docker", "sshd", "curl")

POOL = fleet(resources={"gpu": "L4"})
GPU = {"resources": {"gpu": "L4"}}
COUNT = "echo ran >>/shared/runs"


@pytest.fixture
def site(sites):
    return sites("runpod")


def runs_of(site):
    file = site.booted.shared / "runs"
    return len(file.read_text().splitlines()) if file.exists() else 0


def test_a_task_runs_in_its_image_with_its_volume_and_leaves_nothing(site, pod_engine, tmp_path):
    image = build_image(pod_engine, "localhost/pod:2", 'ENV PATH=/own:/opt/bin:/opt/gpu:/usr/bin ODD="it\'s \\$a b"')
    commands = "mkdir out", "env >out/env", "echo ready >/data/kept", "cp /data/kept out/kept"
    fit = task("fit", *commands, image=image, outputs=["out"], volumes=["data:/data"], **GPU)
    site.settle(POOL, site.volume(), fit)
    site.run("get", "fit", "--to", tmp_path / "got")

    [pod] = site.fake.machines
    [env], [kept] = (list((tmp_path / "got").rglob(name)) for name in ("env", "kept"))
    seen = dict(line.split("=", 1) for line in env.read_text().splitlines() if "=" in line)
    assert (seen["ODD"], seen["RUNPOD_POD_ID"], seen["CUDA_VISIBLE_DEVICES"]) == ("it's $a b", pod.id, "0")
    assert seen["PATH"].endswith("/own:/opt/bin:/opt/gpu:/usr/bin")
    assert pod.key not in env.read_text() and "RECONCILER_START" not in seen
    assert (kept.read_text(), pod.volumes, pod.region) == ("ready\n", [site.fake.disks[0].id], "EU-RO-1")

    site.lose_state()
    site.apply()
    assert len(site.fake.machines) == 1 and site.runs()["fit"]["status"] == "done"
    site.run("destroy", "--yes")
    site.run("destroy", "volume/data", "--yes")
    assert not site.fake.live_machines and not site.fake.disks[0].exists


@pytest.mark.needs("haproxy", "ssh", "ssh-keygen")
def test_a_service_is_reached_through_a_gateway_and_by_attach_and_a_try_shares_its_pod(site, pod_engine):
    edge = {"type": "fleet", "name": "edge", "backends": ["local"], "nodes": 1}
    front = {"type": "gateway", "name": "front", "fleet": "edge", "port": free_port(), "tokens": []}
    commands = ["echo hello >note", "exec python3 -m http.server $PORT --bind 127.0.0.1"]
    port = free_port()  # not the pod's own, as it shares this machine's network
    web = {"type": "service", "name": "web", "port": f"{port}:{free_port()}", "auth": False, "commands": commands}
    try:
        site.settle(POOL, edge, front, web | GPU | {"env": {"COLOUR": "red"}})
        [pod] = site.fake.machines
        assert eventually(lambda: fetch(f"{site.runs()['web']['url']}note")) == "hello\n"
        assert "permitopen" in pod_engine("exec", pod.id, "cat", "/root/.ssh/authorized_keys")

        with site.project.start("attach", "web") as session:
            assert "Attached to web" in session.stderr.readline()
            answer = fetch(f"http://127.0.0.1:{port}/note")
            output, _ = session.communicate("echo $COLOUR $RUNPOD_POD_ID $(cat note); exit 4\n")
        assert (answer, output, session.returncode) == ("hello\n", f"red {pod.id} hello\n", 4)
    finally:
        site.commit(remove=["front", "web", "edge"])
        site.settle()

    site.project.write(task("draft", "echo $RUNPOD_POD_ID", "exit 3", **GPU))
    assert site.run("try", "draft", code=3).out == f"{pod.id}\n"


class Crash(BaseException):
    pass


def test_a_crash_before_and_after_every_write_makes_one_pod_and_one_run(site, monkeypatch):
    send, crashes = HttpApi.send, []

    def crashing(api, method, path, **options):
        step = method, path.split("/")[2]
        if method == "GET" or crashes.count(step) == 2:
            return send(api, method, path, **options)
        if step in crashes:
            send(api, method, path, **options)
        crashes.append(step)
        raise Crash

    def persist(*command):
        try:
            return site.run(*command, "--yes", code=None)
        except Crash:
            made = {("POST", "pods"): site.fake.machines, ("POST", "network-volumes"): site.fake.disks}
            if made.get(crashes[-1]) == []:
                site.apply()
                assert not made[crashes[-1]]  # it may yet be listed
            if not site.fake.machines:
                site.later(360)

    monkeypatch.setattr(HttpApi, "send", crashing)
    site.commit(POOL, site.volume(), task("fit", COUNT, volumes=["data:/data"], **GPU))
    eventually(lambda: persist("apply") and site.runs()["fit"]["status"] == "done", site.status)
    eventually(lambda: persist("destroy") and not site.fake.live_machines)
    eventually(lambda: persist("destroy", "volume/data") and not site.fake.disks[0].exists)
    assert (len(crashes), len(site.fake.machines), len(site.fake.disks), runs_of(site)) == (10, 1, 1, 1)
    assert len(site.fake.api.templates) == 1


def test_a_restarted_pod_is_ended_and_does_not_run_its_job_again(site, monkeypatch):
    def start_unanswered(*arguments):
        started.append(start(*arguments))
        return Unknown("the connection broke")

    start, started = ShellHost.start, []
    monkeypatch.setattr(ShellHost, "start", start_unanswered)
    site.commit(POOL, task("fit", COUNT, "sleep 600", **GPU))
    eventually(lambda: site.apply(code=None) and started, site.status)
    assert site.runs()["fit"]["status"] != "running"  # so the next pass would send the start again
    eventually(lambda: runs_of(site))
    [pod] = site.fake.machines
    site.booted.restart(pod)
    site.booted.await_set_up(pod)
    eventually(lambda: site.apply(code=None) and not pod.exists, site.status)
    assert "it was restarted" in "".join(site.transcript)
    assert (site.runs()["fit"]["status"], runs_of(site), len(site.fake.machines)) == ("failed", 1, 1)


@pytest.mark.parametrize("may_delete", [True, False])
def test_an_idle_pod_ends_itself_with_its_own_key(site, may_delete):
    site.fake.api.pods_may_delete = may_delete
    launched(site.fake, site.fake.adapter(site.project.home, **site.booted.settings()), idle_limit=0)
    [pod] = site.fake.machines
    eventually(lambda: not pod.exists or pod.status == "EXITED")
    assert pod.exists != may_delete


def test_a_pod_that_cannot_be_set_up_says_why_and_in_the_end_stops_itself(site, pod_engine):
    image = build_image(pod_engine, "localhost/pod:3", "USER worker", "ENV PAUSE=0")
    request = prepared(site.fake, site.fake.adapter(site.project.home), site.fake.gpu_offer._replace(image=image))
    with site.fake.lock:  # so that it is still there to be read
        pod = site.fake.api.add_pod("EU-RO-1", json.loads(request.resolved["pod"]))
        assert "failed its image runs as user 1234" in site.booted.await_set_up(pod)
    eventually(lambda: pod.status == "EXITED")


def test_what_a_bare_image_lacks_is_installed(site, pod_engine):
    tools = """printf '#!/bin/sh\\n[ "$1" = -t ] || sleep 99' >/bin/sshd
printf '#!/bin/sh\\necho type made comment >"$7.pub"' >/bin/ssh-keygen; chmod 755 /bin/sshd /bin/ssh-keygen"""
    image = pod_engine.build("localhost/bare:2", programs={"apk": tools})
    cloud = site.fake.adapter(site.project.home)
    machine = launched(site.fake, cloud, site.fake.gpu_offer._replace(image=image), idle_limit=3600)
    assert eventually(lambda: cloud.host_key(machine)) == "type made"


def test_a_failed_set_up_is_reported_and_its_pod_is_ended(site, pod_engine):
    mirror = 'echo "$@" >>/shared/asked; echo "E: no mirror" >&2; exit 100'
    image = pod_engine.build("localhost/bare:1", programs={"apt-get": f'[ "$2" = update ] || {{ {mirror}; }}'})
    site.apply(POOL, task("fit", image=image, **GPU))
    eventually(lambda: site.apply(code=None) and not site.fake.machines[0].exists, site.status)
    assert "installing sshd and tools failed with exit code 100: E: no mirror" in " ".join(
        "".join(site.transcript).split()
    )
    assert "install openssh-server curl ca-certificates\n" in (site.booted.shared / "asked").read_text()


def test_a_run_goes_on_from_a_pod_that_landed_elsewhere_and_not_to_the_community_cloud(site):
    site.commit(POOL, task("fit", COUNT, **GPU))
    assert "FR" not in site.run("plan", "--no-refresh").text
    site.fake.api.misplacements.append("EU-FR-1")
    site.until("fit", "done")
    assert [(pod.region, pod.exists) for pod in site.fake.machines] == [("EU-FR-1", False), ("US-TX-3", True)]
    assert runs_of(site) == 1
