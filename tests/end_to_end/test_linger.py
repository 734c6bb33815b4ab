"""`--linger`, through the real command."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.end_to_end.test_triggers import HERE, SOURCE, scripts_of
from tests.testbed.booted import Booted
from tests.testbed.gcp.harness import GcpHarness
from tests.testbed.processes import eventually
from tests.testbed.project import Project, git, task
from tests.testbed.team import settings


@pytest.mark.needs("Booted")
def test_one_push_takes_a_cloud_task_from_launch_to_started_with_no_timer(team):
    with GcpHarness() as fake, Booted(fake) as booted:
        dev = team.dev
        team.use(fake.environment(), team.key)
        dev.write(settings(state="git", backends={"gcp": booted.settings()}))
        dev.run("init", "--ci", "gitlab", "--install-from", SOURCE, "--branch", "main")
        dev.push({"type": "fleet", "name": "pool", "nodes": "0..1", "resources": {"memory": "8GB.."}})
        dev.apply("--create-state")
        dev.push({"type": "task", "name": "fit", "commands": ["sleep 600"]})

        runner, (_, (script, variables)) = team.runner(), scripts_of("gitlab", dev.repo)
        git(runner.repo, "checkout", "--quiet", "--detach")
        # The fake takes no sign-in.
        script = script[script.index("git fetch") :]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | runner.env | variables | {"PATH": path, "CI_COMMIT_BRANCH": "main", "CI": "true"}
        job = subprocess.run(["bash", "-ec", script], cwd=runner.repo, env=environment, capture_output=True, text=True)

        assert job.returncode == 0, job.stderr
        assert "Lingering for up to 20m: instance/pool-0 is under way." in job.stderr
        assert "start run/fit" in job.stdout and len(fake.machines) == 1


@pytest.mark.parametrize("command", [["apply", "--yes"], ["reconcile"]])
def test_it_carries_on_under_a_newer_commit_that_is_applied_meanwhile(command, tmp_path):
    project, gate = Project(tmp_path), tmp_path / "gate"
    held = task("held", f"trap '' INT TERM; touch {gate}; while [ -e {gate} ]; do sleep 0.1; done", stop_duration="5m")
    project.commit(settings(), HERE, held)
    try:
        assert "Lingering" not in project.apply("--linger", "1h").stderr, "a running task is no reason to stay"
        eventually(gate.exists)
        older = project.commit(held | {"commands": ["true"]})
        lingering = project.begin(*command, "--ref", older, "--linger", "1h")
        eventually(lambda: "stop run/held" in lingering.output())
        newer = project.commit(held | {"commands": ["echo newer"]})
        project.apply("--lock-timeout", "2m")
    finally:
        gate.unlink(missing_ok=True)
    assert "start run/held" in lingering.finish(0).stdout
    status = project.json("status")
    assert (status["commit"], status["runs"][0]["attempts"]) == (newer, 2)


def test_following_needs_lingering_and_no_question(tmp_path):
    assert "--follow-branch goes with --linger and --yes" in Project(tmp_path).run("apply", "--follow", code=1).stderr
