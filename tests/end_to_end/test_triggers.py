"""The ways a pass gets started: a push, cron, systemd, a loop, and the generated pipelines."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reconciler.report.markdown import MARKER
from tests.programs import program
from tests.testbed.git_servers import init
from tests.testbed.processes import eventually
from tests.testbed.project import LOCAL_FLEET, SMALL, git
from tests.testbed.rack import fleet
from tests.testbed.team import settings

pytestmark = pytest.mark.sampled

HERE = LOCAL_FLEET | {"resources": SMALL}
SOURCE = "git+https://example.invalid/reconciler.git@v1"


@pytest.fixture
def server(team):
    """A bare repository on this machine, as the origin of `team.dev`."""
    bare = init(team.folder / "it's a fleet.git", "--bare")
    git(team.dev.repo, "remote", "set-url", "origin", bare)
    return bare


def test_a_push_through_the_hook_runs_a_task_and_cron_sees_it_to_its_end(team, server):
    dev = team.dev

    def push(target="main"):
        command = ["git", "-C", dev.repo, "push", "origin", f"HEAD:refs/heads/{target}"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stderr

    dev.run("init", "--hook", "--branch", "main")
    dev.commit(settings(), HERE, team.task("first"), team.task("second", depends_on=["first"]))
    assert "remote:" not in push("draft")
    assert "start run/first" in push()
    eventually(team.ran)

    *schedule, command = dev.run("init", "--cron", "--repo", server).stdout.strip().split(" ", 5)
    assert schedule == ["*"] * 5

    def cron():
        done = subprocess.run(["env", "-i", "/bin/sh", "-c", command], capture_output=True, text=True, cwd="/")
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    eventually(lambda: "done run/second" in cron())
    assert (cron(), team.ran()) == ("", ["first", "second"])

    dev.commit(team.task("third", max_prise=1))
    assert "desired/third.yml:" in (refusal := push()) and "applying it failed with exit code 1" in refusal


@pytest.mark.needs("sshd")
def test_the_hook_and_other_runners_share_a_state_in_git(team, server, ssh_hosts):
    dev = team.dev
    dev.push(settings(state="git"), fleet(ssh_hosts()))
    dev.apply("--create-state")
    dev.run("init", "--hook", "--repo", server, env={"RECONCILER_HOME": str(team.folder / "hook-home")})
    commit = dev.push(team.task("fit"))
    assert dev.json("status")["commit"] == commit
    dev.settle()
    assert team.ran() == ["fit"]


@pytest.mark.needs("systemd-analyze")
def test_the_systemd_service_applies_with_only_its_own_variables(team, server):
    dev, config = team.dev, team.folder / "config"
    dev.push(settings(), HERE, team.task("fit"))
    dev.run("init", "--systemd", env={"XDG_CONFIG_HOME": str(config)})
    units = sorted((config / "systemd/user").iterdir())
    assert [unit.name for unit in units] == ["reconciler-acme.service", "reconciler-acme.timer"]
    subprocess.run([program("systemd-analyze"), "verify", *units], check=True)

    lines = [line.partition("=") for line in units[0].read_text().splitlines()]
    words = [word for key, _, value in lines if key in ("Environment", "ExecStart") for word in shlex.split(value)]
    subprocess.run(["env", "-i", *words], check=True, cwd="/", capture_output=True)
    assert eventually(team.ran) == ["fit"]


def test_watch_survives_a_failed_fetch_and_stops_cleanly_on_a_signal(team):
    dev = team.dev
    dev.push(settings(), HERE)
    timer = team.runner()
    team.server.refuse_with = 503
    watch = timer.begin("watch", "--interval", "0.2")
    eventually(lambda: watch.output("stderr").count("cannot fetch") > 1, lambda: watch.output("stderr"))
    team.server.mend()
    dev.push(team.task("fit"))
    eventually(lambda: "done run/fit" in watch.output(), lambda: watch.output("stderr"))
    os.kill(watch.process.pid, signal.SIGTERM)
    watch.finish(0)


def test_watch_under_nohup_in_a_script_outlives_a_hang_up_and_stops_on_an_interrupt(team):
    def as_a_script_starts_it():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    team.dev.push(settings(), HERE, team.task("first"))
    with team.runner().start("watch", "--interval", "0.2", preexec_fn=as_a_script_starts_it) as watch:
        try:
            eventually(team.ran)
            watch.send_signal(signal.SIGHUP)
            team.dev.push(team.task("second"))
            eventually(lambda: watch.poll() is not None or "second" in team.ran())
            assert watch.poll() is None
            watch.send_signal(signal.SIGINT)
            watch.communicate(timeout=60)
        finally:
            watch.kill()
    assert watch.returncode == 0


def test_uncommitted_edits_get_a_warning_from_every_command_but_an_idle_reconcile(team):
    dev = team.dev
    dev.push(settings(), HERE)
    dev.write(team.task("draft"))
    for command in ("plan", "reconcile", "apply", "status", "history"):
        assert dev.run(command).stderr.count("uncommitted edits") == 1
    assert dev.run("reconcile").stderr == ""
    preview = dev.run("plan", "--worktree")
    assert ("start run/draft" in preview.stdout, preview.stderr, team.ran()) == (True, "", [])


def test_reconcile_says_once_what_it_left_out_of_a_new_commit(team):
    dev = team.dev
    dev.write_text("desired/notes.yml", "owner: ops\n")
    dev.push(settings(), HERE)
    dev.commit(team.task("unpushed"))
    warnings = dev.run("reconcile").stderr
    assert "desired/notes.yml:1: warning" in warnings and "not pushed" in warnings
    assert (dev.run("reconcile").stderr, team.ran()) == ("", [])


def test_a_pass_is_finished_though_nobody_reads_its_output(team):
    team.dev.push(settings(), HERE, team.task("fit"))
    with team.dev.start("apply", "--yes") as apply:
        apply.stdout.close()
        apply.wait(200)
    assert eventually(team.ran) == ["fit"]


def scripts_of(system, repo):
    """The shell of the plan job and of the apply job, less what installs, signs in or talks to the forge."""
    if system == "gitlab":
        pipeline = yaml.safe_load((repo / ".gitlab-ci.yml").read_text())
        return [
            ("\n".join(pipeline[f"reconciler-{job}"]["script"]), pipeline["variables"]) for job in ("plan", "apply")
        ]
    found = []
    for job in ("plan", "apply"):
        workflow = yaml.safe_load((repo / f".github/workflows/reconciler-{job}.yml").read_text())
        steps = [step for step in workflow["jobs"][job]["steps"] if step.get("name") in ("Validate", "Plan", "Apply")]
        found.append(("\n".join(step["run"] for step in steps), workflow["env"]))
    return found


@pytest.mark.needs("sshd")
@pytest.mark.parametrize("system", ["github", "gitlab"])
def test_a_generated_pipeline_plans_a_pull_request_applies_a_merge_and_reconciles(system, team, ssh_hosts):
    dev, host = team.dev, ssh_hosts()
    dev.write(settings(state="git"), fleet(host))
    dev.run("init", "--ci", system, "--install-from", SOURCE, "--branch", "main")
    base = dev.push()
    dev.apply("--create-state")
    planning, applying = scripts_of(system, dev.repo)

    def job(script, runner, event):
        variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CI": "true",
            "BASE_COMMIT": base,
            "RUNNER_TEMP": str(runner.repo),
            "GITHUB_EVENT_NAME": event,
            "CI_PIPELINE_SOURCE": event,
            **dict.fromkeys(("CI_COMMIT_BRANCH", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"), "main"),
        }
        git(runner.repo, "checkout", "--quiet", "--detach" if system == "gitlab" else "--")
        environment = os.environ | runner.env | script[1] | variables
        done = subprocess.run(["bash", "-ec", script[0]], cwd=runner.repo, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    pull_request, logins = team.runner(), host.logins()
    pull_request.commit(team.task("fit"))
    job(planning, pull_request, "pull_request")
    comment = (pull_request.repo / "plan.md").read_text()
    assert comment.startswith(MARKER) and "start run/fit" in comment
    assert host.logins() == logins

    dev.push(team.task("fit"))
    assert "start run/fit" in job(applying, team.runner(), "push")
    eventually(team.ran)
    job(applying, team.runner(), "schedule")
    assert team.ran() == ["fit"]


def test_problems_are_annotations_under_github_actions(team):
    team.dev.write_text("desired/pool.yml", "type: fleet\nname: pool\nnodes: 1\nmax_prise: 3\n")
    assert "::error" not in team.dev.run("validate", code=1).stdout
    annotated = team.dev.run("validate", code=1, env={"GITHUB_ACTIONS": "true"}).stdout
    assert annotated.startswith("::error file=desired/pool.yml,line=4")
