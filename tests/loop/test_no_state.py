"""What is advised when the settings name a shared state that is not there."""

import pytest

from tests.testbed.project import LOCAL_FLEET, SMALL, Project, git, task

SETTINGS = {"type": "settings", "name": "acme"}
MOVE = "`reconciler move-state git --state local`"


@pytest.fixture
def project(tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "origin")
    project = Project(tmp_path, tmp_path / "origin")
    project.commit(SETTINGS, LOCAL_FLEET | {"resources": SMALL})
    project.write(task("fit", "true"))
    return project


@pytest.mark.parametrize("first", [("try", "fit"), ("apply", "--yes")])
def test_every_command_points_to_the_state_that_this_checkout_has(project, first):
    project.run(*first)
    project.commit(SETTINGS | {"state": "git"})
    assert MOVE in project.apply(code=4).stderr
    assert MOVE in project.json("plan", "--no-refresh")["notices"][0]["message"]
    assert MOVE in project.json("status", "--no-refresh")["notices"][0]["message"]
    assert MOVE in str(project.json("doctor", code=1))


def test_a_local_state_that_has_gone_is_not_offered(project):
    project.apply()
    (project.home / "acme/state.db").unlink()
    project.commit(SETTINGS | {"state": "git"})
    refusal = project.apply(code=4).stderr
    assert "--create-state" in refusal and "move-state" not in refusal
