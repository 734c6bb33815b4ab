"""The first release makes a deployment, and today's code takes it over with its jobs still running."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from reconciler.state import StateAddress
from reconciler.state.stores import using_store
from tests.testbed.booted import Booted
from tests.testbed.gcs import Gcs
from tests.testbed.gpus import install, nvidia_smi
from tests.testbed.processes import eventually, free_port
from tests.testbed.project import LOCAL_FLEET, ROOT, SMALL
from tests.testbed.rack import fetch, fleet, service, two_cpus, until_there_is
from tests.testbed.release import PLUGINS, pass_until, release, stored_runs
from tests.testbed.s3 import S3
from tests.testbed.team import on_aws, pool, settings

pytestmark = pytest.mark.needs("git-history")

__all__ = ["release"]

ONE_GPU = SMALL | {"gpu": 1}
FIXED_KEYS = {
    "instances": ("name", "fleet", "status", "total_blocks", "busy_blocks", "gpu_count"),
    "runs": ("name", "status", "attempts", "exit_code"),
    "volumes": ("name", "status"),
}
LOGS = {
    "fail": "sorry\n",
    "unseen": "just now\n",
    "fit": "begun\nended\n",
    "read": "kept\n",
    "second": "from git\n",
}


def shape(document, path=""):
    """The path of every key, and the type of each value that is not null."""
    if isinstance(document, dict):
        paths = {f"{path}.{key}": value for key, value in document.items()}
        return set(paths).union(*(shape(value, inner) for inner, value in paths.items()))
    if isinstance(document, list):
        return set().union(*(shape(item, f"{path}[]") for item in document))
    return set() if document is None else {f"{path}: {type(document).__name__.replace('float', 'int')}"}


def same_json(then, now, command, **options):
    """What each prints, once no key is found missing. The release comes second, to show that it still can."""
    new, old = (project.json(*command.split(), **options) for project in (now, then))
    assert shape(old) - shape(new) == set(), command
    return old, new


def columns(rows, *keys):
    return sorted(tuple(row[key] for key in keys) for row in rows)


class Deployment:
    """A rack, this machine, a cloud with a volume, and a plugin of each kind."""

    def __init__(self, team, aws, booted, host, state):
        self.team, self.aws, self.booted, self.host, self.state = team, aws, booted, host, state
        self.home = team.dev.home / "acme"
        self.boxes, self.grid, self.early_gate = team.folder / "boxes", team.folder / "grid", team.folder / "early"
        self.boxes.mkdir()
        self.grid.mkdir()

    def documents(self):
        task, held = self.team.task, until_there_is(self.team.gate)
        on_rack = {"fleets": ["rack"], "resources": ONE_GPU}
        on_pool = {"fleets": ["pool"], "volumes": ["data:/mnt/data"]}
        server = f"exec {sys.executable} -IS -m http.server --bind 127.0.0.1 $PORT"
        return [
            settings(
                state=self.state,
                backends={"aws": self.booted.settings() | {"regions": ["us-east-1"]}},
                plugins={"lambdalabs": {"folder": str(self.boxes)}, "grid": {"folder": str(self.grid)}},
            ),
            fleet(self.host, blocks=2),
            LOCAL_FLEET | {"resources": SMALL},
            pool(),
            boxes(2),
            {"type": "fleet", "name": "grid", "backends": ["grid"], "nodes": "0..3"},
            {"type": "volume", "name": "data", "backend": "aws", "region": "us-east-1", "size": 10},
            task("greet", "echo hello", fleets=["here"]),
            task("fail", "echo sorry", "exit 7", fleets=["here"]),
            task("unseen", until_there_is(self.early_gate), "echo just now", fleets=["here"], depends_on=["greet"]),
            task("fit", "echo kept >/mnt/data/note", "echo begun", held, "echo ended", **on_pool),
            task("read", "cat /mnt/data/note", depends_on=["fit"], **on_pool),
            task("hold", held, priority=9, **on_rack),
            task("queued", "echo at last", **on_rack),
            service("web", free_port(), "echo $$ >pid", server, priority=9, **on_rack),
            *(task(name, "cat notes.txt", fleets=["grid"], files=["notes.txt"]) for name in ("first", "dropped")),
        ]

    def machines(self):
        return {one.id for one in self.aws.live_machines}, set(os.listdir(self.boxes))

    def everything(self):
        """The state's bytes, and all that has been done to the clouds, the engine and the hosts."""
        homes = [one.home for one in (self.host, *self.booted.hosts.values())]
        folders = [self.home / "jobs", *(jobs for home in homes for jobs in home.glob(".reconciler/*/*/jobs"))]
        names = ("claim", "limits", "stop", "verdict", "collected")
        jobs = {path: path.read_bytes() for top in folders for name in names for path in top.glob(f"*/{name}")}
        calls = [one.action for one in self.aws.requests if one.writes]
        return self._stored(), self.machines(), calls, sorted(self.grid.rglob("*")), jobs

    def _stored(self):
        if self.state == "local":
            return (self.home / "state.db").read_bytes()
        with using_store(StateAddress(self.state, "acme", self.home, str(self.team.origin))) as store:
            return store.read()


def boxes(nodes):
    return pool("boxes", nodes, "gpu_1x_a10", backends=["lambdalabs"], regions=["us-east-1"])


@pytest.fixture
def booted(aws):
    with Booted(aws) as booted:
        booted.gpus = 0
        yield booted


@pytest.fixture(params=["local", "git", "s3", "gcs"])
def state(request, team, monkeypatch):
    if request.param != "local":
        team.use(team.key)
    if request.param in ("local", "git"):
        yield request.param
        return
    with {"s3": S3, "gcs": Gcs}[request.param]() as server:
        team.use(server.env)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server.create()


@pytest.fixture
def deployment(team, aws, booted, ssh_hosts, state, monkeypatch):
    monkeypatch.syspath_prepend(PLUGINS)
    host = ssh_hosts(prefix=two_cpus())
    nvidia_smi(host.bin)
    deployment = Deployment(team, aws, booted, host, state)
    yield deployment
    deployment.early_gate.touch()


@pytest.mark.sampled
@pytest.mark.needs("Booted", "two-cpus")
def test_today_takes_over_from_the_release_which_then_keeps_out(release, deployment, team, aws):
    now, then, saved = team.dev, release.on(team.dev), team.folder / "reviewed.json"
    now.write_text("desired/notes.txt", "from git\n")
    now.push(*deployment.documents())
    then.apply("--create-state")
    running = dict.fromkeys(("unseen", "fit", "hold", "web", "first", "dropped"), "running")
    pass_until(then, greet="done", fail="failed", **running)
    deployment.early_gate.touch()
    eventually(lambda: list(deployment.home.glob("jobs/unseen-*/verdict")) and len(team.ran()) == 5)
    second = team.task("second", "cat notes.txt", fleets=["grid"], files=["notes.txt"])
    now.push(pool(nodes=2), boxes(1), second, remove=["dropped"])
    then.run("plan", "--out", saved)
    [url] = (one["url"] for one in stored_runs(then)["web"]["endpoints"])
    server_pid = eventually(lambda: fetch(f"{url}/pid"))
    rented, boxed = deployment.machines()

    before = deployment.everything()
    old, new = same_json(then, now, "status")
    for kind, keys in FIXED_KEYS.items():
        assert columns(new[kind], *keys) == columns(old[kind], *keys)
    old, new = same_json(then, now, "plan")
    changes = [one for one in columns(new["actions"], "kind", "target") if one != ("line-up", "run/queued")]
    assert (changes, new["cost"]) == (columns(old["actions"], "kind", "target"), old["cost"])
    for command in ("history", "explain queued", "logs greet"):
        same_json(then, now, command)
    assert deployment.everything() == before

    now.run("apply", saved)
    rented_now, boxed_now = deployment.machines()
    assert (rented < rented_now, len(aws.machines), boxed_now < boxed, len(boxed_now)) == (True, 2, True, 1)
    assert eventually(lambda: now.run("logs", "fit").stdout) == "begun\n"

    before = deployment.everything()
    for command in ("apply --yes --create-state", f"apply {saved}", "reconcile", "destroy --yes", "rerun greet"):
        assert "is from a newer reconciler" in then.run(*command.split(), code=1).stderr
    assert deployment.everything() == before

    team.gate.touch()
    for job in deployment.grid.iterdir():
        (job / "exit").touch()
    pass_until(now, **dict.fromkeys(("read", "queued", "first", "second"), "done"))
    assert team.ran() == ["fail", "fit", "greet", "hold", "queued", "read", "unseen"]
    assert sorted(path.read_text() for path in deployment.grid.glob("*/run")) == ["dropped", "first", "second"]
    assert {run: now.run("logs", run).stdout for run in LOGS} == LOGS
    assert (fetch(f"{url}/pid"), deployment.machines(), len(aws.disks)) == (server_pid, (rented_now, boxed_now), 1)
    now.run("destroy", "--yes", "--timeout", "150s")
    assert (deployment.machines(), aws.leftovers(), fetch(url)) == ((set(), set()), [], None)


@pytest.mark.needs("sshd")
def test_jobs_that_the_release_started_take_part_in_all_that_is_new(release, team, ssh_hosts):
    def task(name, place, *commands, **fields):
        return team.task(name, *commands, fleets=[f"for-{place}"], resources=ONE_GPU, **fields)

    now, then, held = team.dev, release.on(team.dev), until_there_is(team.gate)
    hosts = {name: ssh_hosts() for name in ("ahead", "stopped", "limited", "yielding")}
    for host in hosts.values():
        nvidia_smi(host.bin, 1)
    old = {name: task(name, name, "echo begun", held) for name in hosts}
    now.push(settings(), *(fleet(host, name=f"for-{name}") for name, host in hosts.items()), *old.values())
    pass_until(then, **dict.fromkeys(hosts, "running"))
    eventually(lambda: len(team.ran()) == 4)

    now.run("stop", "stopped", "--yes")
    edited = old["limited"] | {"max_duration": "1s"}, old["yielding"] | {"preemptible": True}
    now.push(*edited, task("urgent", "yielding", priority=9), task("behind", "ahead", held))
    pass_until(now, stopped="terminated", limited="failed", urgent="done", yielding="running", ahead="running")
    runs = stored_runs(now)
    assert (runs["behind"]["standby"]["follows"], runs["yielding"]["attempts"]) == (["ahead"], 2)
    assert "max_duration" in runs["limited"]["reason"]
    assert now.run("logs", "yielding", "--attempt", "1").stdout.startswith("begun\n")
    assert "/jobs/ahead-" in now.run("attach", "ahead", stdin="pwd\n").stdout
    [unsampled] = now.json("metrics", "ahead")["jobs"]
    assert unsampled["samples"] == [] and "earlier release" in unsampled["note"]

    team.gate.touch()
    eventually(lambda: "behind" in team.ran(), "the host to start it, with no pass")
    pass_until(now, ahead="done", behind="done", yielding="done")
    assert team.ran() == ["ahead", "behind", "limited", "stopped", "urgent", "yielding", "yielding"]
    assert list(hosts["ahead"].home.glob(".reconciler/*/*/jobs/ahead-*/collected"))
    usage = dict(columns(now.json("usage", "--by", "run")["rows"], "key", "gpu_hours"))
    assert all(usage[name] > 0 for name in hosts)
    assert columns(now.json("results", "ahead")["rows"], "run", "status") == [("ahead", "done")]


@pytest.mark.needs("Booted")
def test_the_timer_that_the_release_set_waits_for_a_new_job_and_then_ends_the_machine(release, team, aws, booted):
    now, then = team.dev, release.on(team.dev)
    cloud = settings(backends={"aws": booted.settings() | {"regions": ["us-east-1"]}})
    now.push(cloud, pool(nodes="0..1", idle_duration="1h"), team.task("old"))
    pass_until(then, old="done")
    now.push(team.task("new", until_there_is(team.gate)))
    pass_until(now, new="running")

    [host] = booted.hosts.values()
    [timer] = host.home.glob(".reconciler/*/*/timer.sh")
    assert "sleep 10" in timer.read_text()
    looks = host.folder / "looks"
    looks.touch()
    install(host.bin, "sleep", f"[ $1 != 10 ] || {{ echo >>{looks}; set -- 0.05; }}; exec {shutil.which('sleep')} $1")
    host.speed_up()
    eventually(lambda: len(looks.read_text()) > 20, "the timer to see more than six hours pass")
    assert aws.machines[0].alive
    team.gate.touch()
    eventually(lambda: not aws.machines[0].alive, "the machine to shut itself down")


def test_a_launch_that_got_no_answer_is_sent_again_as_the_release_sent_it(release, team, aws):
    now = team.dev
    now.push(on_aws(), pool())
    aws.faults.lost_replies["launch"] = aws.faults.listing_lag = 99
    release.on(now).apply(code=1)
    sent = aws.calls("RunInstances")
    aws.faults.lost_replies.clear()
    now.apply()
    assert (aws.calls("RunInstances"), len(aws.machines)) == ([*sent, sent[0]], 1)


DESCRIBE = """
import click, json
from reconciler.cli import cli
print(json.dumps(cli.to_info_dict(click.Context(cli)), default=str))
"""


def ways_to_call(folder):
    """Each command, flag, variable and choice of the code in this folder, and which arguments must be given."""
    top = json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE], cwd=folder))
    ways, required = {(name,) for name in top["commands"]}, set()
    for name, command in {"": top, **top["commands"]}.items():
        arguments = [one for one in command["params"] if one["param_type_name"] == "argument"]
        for one in command["params"]:
            for spelling in [arguments.index(one)] if one in arguments else one["opts"] + one["secondary_opts"]:
                ways |= {(name, spelling, "flag" if one.get("is_flag") else "value")}
                ways |= {(name, spelling, word) for word in (one["envvar"], *one["type"].get("choices", ())) if word}
                required |= {(name, spelling)} if one["required"] else set()
    return ways, required


def test_every_command_and_flag_of_the_release_is_still_taken(release):
    (old, required_then), (new, required_now) = ways_to_call(release.folder), ways_to_call(ROOT)
    assert ("plan", "--format", "markdown") in old and ("usage",) in new - old
    assert old - new == set()
    assert {one for one in required_now if one[:1] in old} <= required_then


def test_the_commands_that_need_no_state_print_every_key_that_they_did(release, team):
    now, then = team.dev, release.on(team.dev)
    now.commit(on_aws(), pool(nodes="0..1", instance_type=None), team.task("fit", resources={"gpu": "L4"}))
    now.commit(team.task("vast", resources={"gpu": "L4:64"}))
    for command in ("offers --gpu L4", "offers --group-by gpu,backend,region,count"):
        same_json(then, now, f"{command} --backend aws")
    for command in ("plan", "explain fit", "explain vast"):
        same_json(then, now, f"{command} --no-refresh")
    now.write(team.task("fit", imag="python"))
    old, new = same_json(then, now, "validate", code=1)
    assert columns(new["problems"], "code", "file", "line") == columns(old["problems"], "code", "file", "line")
