"""Which jobs a name means."""

from tests.testbed.project import LOCAL_FLEET, Project, task


def test_a_sweep_that_has_left_git_keeps_its_name_until_a_task_takes_it(tmp_path):
    project = Project(tmp_path)
    tune = task("tune", "echo rate ${{ matrix.rate }}", matrix={"rate": [1, 2]})
    project.commit({"type": "settings", "name": "lab"}, LOCAL_FLEET, tune)
    project.settle()
    project.commit(remove=["tune"])
    project.apply()
    lines = project.run("logs", "tune").stdout.splitlines()
    assert sorted(line.partition("] ")[2] for line in lines) == ["rate 1", "rate 2"]
    assert len({job["run"] for job in project.json("metrics", "tune")["jobs"]}) == 2

    project.commit(task("tune", "echo alone"))
    project.settle()
    project.commit(remove=["tune"])
    project.apply()
    assert project.run("logs", "tune").stdout == "alone\n"
