"""`init` and `validate` in a repository that was written for dstack, and a newcomer's first slips."""

import pytest
import yaml

from tests.testbed.project import LOCAL_FLEET, Project, git, task

SETTINGS = {"type": "settings", "name": "acme"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def settings_of(project):
    return yaml.safe_load((project.repo / "desired/settings.yml").read_text())


def test_a_dstack_repository_moves_over_with_init_and_names(project):
    train = "type: task\ncommands: [apt-get install -y jq, python train.py]\nfiles: [train.py]\nresources: {gpu: L4}\n"
    files = {
        "jobs/train/.dstack.yml": train,
        "jobs/train/train.py": "",
        "jobs/eval.dstack.yaml": "type: task\nname: eval\ncommands: [sh eval.sh]\nrepos: [..]\n",
        "eval.sh": "",
        ".dstack/pool.dstack.yml": "type: fleet\nname: pool\nnodes: 0..2\n",
        ".dstack/profiles.yml": "profiles:\n  - {name: cheap, default: true, spot_policy: spot}\n",
        "docker-compose.yml": "services: {}\n",
        ".gitignore": "scratch\n",
        "scratch/old.dstack.yml": "type: task\n",
    }
    for path, text in files.items():
        project.write_text(path, text)
    assert "Found 3 dstack files" in project.run("init", "--name", "acme").stderr
    assert sorted(path.name for path in (project.repo / "desired").glob("*.yml")) == ["settings.yml"]
    [problem] = project.json("validate", code=1)["problems"]
    assert (problem["file"], problem["code"]) == ("jobs/train/.dstack.yml", "missing-field")
    assert project.json("validate", "jobs/eval.dstack.yaml")["problems"] == []

    project.write_text("jobs/train/.dstack.yml", f"name: train\n{train}")
    assert project.json("validate")["problems"] == project.json("validate", "jobs/train")["problems"] == []
    project.commit(settings_of(project) | {"backends": {"aws": {}}})
    plan = project.json("plan", "--no-refresh")
    assert [one["run"] for one in plan["placements"]] == ["eval", "train"]
    assert {one["offer"]["spot"] for one in plan["actions"] if one["kind"] == "launch"} == {True}
    project.write_text("jobs/train/.dstack.yml", train)
    assert "an included file has uncommitted edits" in project.run("plan", "--no-refresh").stderr


def test_dstack_files_in_the_desired_folder_need_no_including_and_without_a_fleet_get_their_own(project):
    for path in ("desired/fit.dstack.yml", "the-original.dstack.yml"):
        project.write_text(path, "type: task\nname: fit\ncommands: [ls /workflow]\n")
    assert "dstack_defaults" in project.run("validate").stdout
    project.run("init", "--name", "acme")
    assert settings_of(project) == SETTINGS | {"dstack_defaults": True, "autocreate_fleets": True}
    assert project.run("validate").stdout == ""


def test_include_takes_patterns_and_warns_of_one_that_names_nothing(project):
    project.write_text("a/b/fit.dstack.yml", "type: task\nname: fit\ncommands: [a]\n")
    project.commit(SETTINGS | {"include": ["**/*.dstack.yml", "../outside.yml"]})
    planned = project.run("plan", "--no-refresh")
    assert "run/fit" in planned.stdout
    assert planned.stderr.count("warning") == 1 and "'../outside.yml' names no file" in planned.stderr


def test_a_file_that_git_ignores_is_not_taken_for_one_that_the_job_lacks(project):
    project.write(task("fit", "train rows.csv"))
    project.write_text("rows.csv", "")
    assert "add `repos: [..]`" in project.run("validate").stdout
    project.write_text(".gitignore", "*.csv\n")
    assert project.run("validate").stdout == ""


def test_validate_knows_what_a_sparse_checkout_leaves_out_and_that_git_follows_no_link(project):
    project.write_text("src/fit.py", "")
    project.commit(task("fit", "python src/fit.py", files=["../src:src"]))
    git(project.repo, "sparse-checkout", "set", "desired")
    assert not (project.repo / "src").exists() and project.run("validate").stdout == ""
    (project.repo / "link").symlink_to("desired")
    project.write(task("fit", "true", files=["../link/fit.yml:a"]))
    assert "not in the repository" in project.run("validate", code=1).stdout


def test_there_is_nothing_to_destroy_before_the_first_apply(project):
    project.commit(SETTINGS, LOCAL_FLEET, task("train", "true"))
    for arguments in ([], ["--yes"], ["train"]):
        assert project.run("destroy", *arguments).stdout.startswith("There is nothing to destroy")
    assert not list(project.home.glob("*/state.db"))


def test_destroy_before_the_first_apply_names_a_host_that_it_could_not_look_at(project):
    silent = {"user": "nobody", "hosts": [{"hostname": "127.0.0.1", "port": 9}]}
    project.commit(SETTINGS, {"type": "fleet", "name": "rack", "ssh_config": silent})
    done = project.run("destroy", "--yes")
    assert done.stdout.startswith("There is nothing to destroy") and "rack-0 was not looked at" in done.stderr
    project.apply(code=None)
    said = project.run("destroy", "--yes", "instance/rack-0", code=None).stderr
    assert "rack-0 is still listed in fleet rack" in said


def test_a_failed_wait_says_where_to_look(project):
    project.commit(SETTINGS, LOCAL_FLEET, task("train", "false"), task("big", "true", resources={"gpu": "H100:8"}))
    said = project.settle(code=5).stderr
    assert "`reconciler logs RUN`" in said and "`reconciler explain RUN`" in said


def test_a_mistyped_name_gets_a_suggestion_and_status_names_a_missing_secret(project):
    project.commit(SETTINGS, LOCAL_FLEET, task("train", "true", env=["NEVER_SET"]))
    project.apply(code=1)
    for command in ("logs", "attach", "explain", "rerun", "destroy"):
        assert project.run(command, "trian", code=1).stderr.endswith("did you mean train?\n")
    for typed, meant in {"fleet/her": "fleet/here", "here-00": "here-0", "volume/here": "fleet/here"}.items():
        assert project.run("destroy", typed, "--yes", code=1).stderr.endswith(f"did you mean {meant}?\n")
    assert "lists what there is" in project.run("destroy", "run/zebra", code=1).stderr
    shown = project.run("status").stdout
    assert "NEVER_SET, which the last pass did not have" in shown and "start run/train" not in shown
