"""`try`, `stop` and `logs`, on real SSH hosts and on this machine."""

import json
import os
import signal

import pytest

from reconciler.state import StateAddress, read_state, write_state
from tests.end_to_end import clouds
from tests.testbed.booted import Booted
from tests.testbed.gcp.harness import GcpHarness
from tests.testbed.processes import eventually
from tests.testbed.project import LOCAL_FLEET, Project, git, task
from tests.testbed.rack import SETTINGS, fleet, until_there_is

HOLD = "while :; do sleep 0.1; done"


@pytest.fixture
def host(rack, ssh_hosts):
    """Applied, and idle."""
    rack.commit(fleet(host := ssh_hosts()))
    rack.apply()
    yield host
    if any(job.live for job in records(rack).jobs.values()):
        rack.run("destroy", "--yes", code=None)


def address(project):
    return StateAddress("local", "lab", project.home / "lab")


def records(project, *runs):
    with read_state(address(project)) as database:
        return database.load(runs)


def name_in(text):
    return next(word.rstrip(".") for word in text.split() if "-try-" in word)


def said(command, text, stream="stdout"):
    eventually(lambda: text in command.output(stream), f"{text!r} on {stream}")


def test_it_needs_no_commit_and_leaves_the_first_apply_to_run_the_task(tmp_path):
    project = Project(tmp_path)
    project.write(SETTINGS, LOCAL_FLEET, task("fit", f"echo $DSTACK_RUN_NAME >> {tmp_path}/ran", "echo hello"))
    project.write(task("other", f"echo other >> {tmp_path}/ran", fleets=["later"]))
    tried = project.run("try", "fit")
    assert (tried.stdout, project.run("logs", name := name_in(tried.stderr)).stdout) == ("hello\n", "hello\n")
    project.commit(remove=["other"])
    project.settle()
    assert (tmp_path / "ran").read_text().split() == [name, "fit"]


@pytest.mark.needs("sshd")
def test_it_runs_the_working_tree_and_changes_nothing_else(rack, host):
    rack.write_text(".gitignore", "*.key\ndata/\n")
    rack.write_text("desired/code/old.sh", "echo committed\n")
    rack.commit(task("fit", "true"))
    rack.settle()
    for path in ("code/new.sh", "code/hidden.key", "named.key", "data/deep/rows"):
        rack.write_text(f"desired/{path}", "")
    rack.write_text("desired/code/old.sh", 'echo "edited $TOKEN,$EMPTY,$PASSED"\n')
    rack.write_text("desired/broken.yml", "type: task\nname: broken\ncommands: [\n")
    commands = "sh code/old.sh", "find . -type f | sort", "exit 7"
    rack.write(task("fit", *commands, files=["code", "named.key", "data"], retry=True, env={"EMPTY": "full"}))
    before, index = records(rack, "fit"), (rack.repo / ".git/index").read_bytes()

    values = "-e", "TOKEN=s3cr3t ${{ x", "-e", "EMPTY=", "-e", "PASSED"
    done = rack.run("try", "fit", *values, code=7, env={"PASSED": "on"})
    assert done.stdout == "edited s3cr3t ${{ x,,on\n./code/new.sh\n./code/old.sh\n./data/deep/rows\n./named.key\n"
    after = records(rack, "fit")
    assert (after.runs, after.deployment.applied_commit) == (before.runs, before.deployment.applied_commit)
    assert b"s3cr3t" not in address(rack).file.read_bytes() + done.stderr.encode()
    assert ((rack.repo / ".git/index").read_bytes(), git(rack.repo, "stash", "list")) == (index, "")
    assert "desired/broken.yml:" in rack.run("try", "broken", code=1).stderr


@pytest.mark.needs("sshd")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it(rack, host, number):
    rack.write(task("fit", "trap 'echo saved; exit 1' INT", "echo begun", HOLD))
    said(command := rack.begin("try", "fit"), "begun")
    os.kill(command.process.pid, number)
    done = command.finish(128 + number)
    assert (done.stdout, records(rack).jobs) == ("begun\nsaved\n", {})


@pytest.mark.needs("sshd")
def test_it_waits_its_turn_for_the_lock_and_streams_while_another_holds_it(rack, host, tmp_path):
    rack.write(task("fit", "echo one", until_there_is(tmp_path / "go"), "echo two"))
    with write_state(address(rack), "apply", create=False):
        said(command := rack.begin("try", "fit"), "Waiting: ", "stderr")
    said(command, "one")
    with write_state(address(rack), "apply", create=False, lock_timeout=60):
        (tmp_path / "go").touch()
        said(command, "two")
    command.finish(0)


@pytest.mark.needs("sshd")
def test_a_detached_one_outlasts_a_new_commit_until_it_is_stopped(rack, host):
    rack.write(task("fit", "git log -1 --format=%s", "cat new", HOLD, repos=[".."]))
    rack.write_text("new", "untracked\n")
    name = rack.run("try", "fit", "--detach").stdout.strip()
    following = rack.begin("logs", name, "--follow")
    rack.commit(remove=["fit"])
    rack.apply()
    said(following, "untracked")
    assert rack.statuses() == {name: "running"}
    assert f"Stopped {name}." in rack.run("stop", name).stdout
    assert following.finish().stdout == "Try the working tree\nuntracked\n"
    assert "ended already" in rack.run("stop", name).stdout


@pytest.mark.needs("sshd")
def test_what_can_never_start_fails_at_once_and_leaves_nothing(rack, host):
    rack.write(task("fit", "true", resources={"gpu": "H100:8"}), task("eval", "true", depends_on=["fit"]))
    assert "cannot start: " in rack.run("try", "fit", code=5).stderr
    assert "commit fit, and `reconciler apply`" in rack.run("try", "eval", code=1).stderr
    assert records(rack).runs == {}


@pytest.mark.needs("sshd")
def test_with_a_lost_state_it_leaves_what_runs_alone(rack, host):
    rack.commit(task("fit", HOLD))
    rack.apply()
    address(rack).file.unlink()
    assert "`reconciler apply` first" in rack.run("try", "fit", code=4).stderr
    rack.apply()
    assert [(job.live, job.stop_reason) for job in records(rack).jobs.values()] == [(True, None)]


@pytest.mark.needs("sshd")
def test_a_sweep_is_tried_followed_stopped_and_rerun_by_its_name(rack, host, tmp_path):
    hold = f"[ ${{{{ matrix.seed }}}} = 1 ] || {until_there_is(tmp_path / 'go')}"
    rack.commit(task("tune", "echo seed ${{ matrix.seed }}", hold, matrix={"seed": [1, 2, 3]}))
    first = rack.run("try", "tune")
    assert (first.stdout, "its first member" in first.stderr) == ("seed 1\n", True)
    rack.apply()
    following = rack.begin("logs", "tune", "--follow")
    said(following, "seed 2")
    assert "tune is a sweep" in rack.run("attach", "tune", code=1).stderr
    rack.run("stop", "tune")
    rack.settle()
    names, statuses = zip(*sorted(rack.statuses().items()), strict=True)
    assert statuses == ("done", "terminated", "terminated")
    lines = [f"[{names[0]}] seed 1", f"[{names[1]}] seed 2"]
    assert sorted(following.finish().stdout.splitlines()) == lines
    (tmp_path / "go").touch()
    rack.commit(task("other", HOLD, depends_on=["tune"]))
    rack.apply()
    rack.run("rerun", "tune", "--wait", "--timeout", "150s")
    assert rack.logs("tune", "--attempt", 2).splitlines() == lines


@pytest.mark.needs("Network")
def test_earlier_attempts_and_all_ranks(rack, network):
    def counting(word):
        return task("fit", "seq 3", f'printf "{word} $DSTACK_NODE_RANK"', nodes=2)

    hosts = network.add_host(), network.add_host()
    for word in ("first", "second"):
        rack.commit(fleet(*hosts, placement="cluster", shared={"network": network.subnet}), counting(word))
        rack.settle()
    assert rack.logs("fit") == "1\n2\n3\nsecond 0"
    assert rack.logs("fit", "--attempt", 1, "--tail", 1) == "[rank 0] first 0\n[rank 1] first 1\n"
    document = json.loads(rack.logs("fit", "--attempt", 2, "--rank", 1, "--tail", 2, "--json"))
    assert document == {"format_version": 1, "run": "fit", "rank": 1, "log": "3\nsecond 1"}
    assert "it has had 2" in rack.run("logs", "fit", "--attempt", 3, code=1).stderr
    rack.write(counting("tried"))
    assert {"[rank 0] tried 0", "[rank 1] tried 1"} < set(rack.run("try", "fit").stdout.splitlines())


@pytest.mark.needs("sshd")
def test_destroy_ends_one_although_nothing_was_ever_applied(rack, ssh_hosts):
    rack.write(fleet(ssh_hosts()), task("fit", HOLD))
    name = rack.run("try", "fit", "--detach").stdout.strip()
    rack.run("destroy", "--yes")
    assert records(rack, name).runs[name].phase == "terminated"


@pytest.mark.needs("Booted")
def test_a_machine_that_was_rented_for_it_goes_with_it(tmp_path):
    with GcpHarness() as fake, Booted(fake) as booted:
        project = Project(tmp_path, env=fake.environment())
        project.commit(clouds.settings(booted) | {"autocreate_fleets": True})
        project.apply()
        project.write(clouds.task("fit", "echo rented"))
        assert project.run("try", "fit").stdout == "rented\n"
        assert (len(fake.machines), fake.live_machines) == (1, [])


@pytest.mark.needs("sshd")
def test_it_takes_committed_inputs_and_its_outputs_can_be_fetched(rack, host, tmp_path):
    rack.commit(task("prep", "echo committed >data", outputs=["data"]))
    rack.settle()
    rack.write(task("prep", "echo edited >data", outputs=["data"]))
    rack.write(task("fit", "cp inputs/prep/data model", inputs=["prep"], outputs=["model", "forgotten"]))
    done = rack.run("try", "fit", code=5)
    name = name_in(done.stderr)
    assert "left no 'forgotten'" in done.stderr and f"`reconciler get {name}`" in done.stderr
    rack.run("get", name, "--attempt", 1, "--to", tmp_path / "got")
    assert (tmp_path / "got" / "model").read_text() == "committed\n"
    assert all("is a try" in rack.run(command, name, code=1).stderr for command in ("explain", "rerun"))


def test_it_says_whose_job_it_pre_empts(tmp_path):
    project = Project(tmp_path)
    project.commit(SETTINGS, LOCAL_FLEET | {"blocks": 1}, task("fit", HOLD, preemptible=True))
    project.apply()
    project.write(task("urgent", "true", priority=100))
    try:
        assert "stop run/fit: it is pre-empted by urgent-try-" in project.run("try", "urgent").stderr
    finally:
        project.run("destroy", "--yes")
