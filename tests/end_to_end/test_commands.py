"""Commands that need no machine: init, validate, offers, cloud plans from the catalog, help."""

import json
import os
import pkgutil
import pty
import re
import shutil
import subprocess
import sys

import pytest

import reconciler
from reconciler.cli import cli, commands, output
from tests.testbed.catalog import CATALOG_DIR
from tests.testbed.project import ROOT, Project, task

EXAMPLES = sorted(path.name for path in (ROOT / "docs/examples").iterdir() if path.is_dir())
CLOUD = {"type": "settings", "name": "acme", "backends": {"aws": {}, "gcp": {"project": "acme"}}}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_what_init_writes_is_valid_and_runs(project):
    project.run("init")
    assert project.json("validate") == {"format_version": 1, "problems": []}
    assert (project.repo / "desired/reconciler.schema.json").read_text() == project.run("schema").stdout
    assert "already" in project.run("init", code=1).stderr
    project.commit()
    project.settle()
    assert project.statuses() == {"hello": "done"}

    project.run("report", "--out", "page.html")
    assert "hello" in (project.repo / "page.html").read_text()

    project.commit(task("slow", "sleep 120"), task("secretive", "true", env=["NEVER_SET"]))
    said = project.apply("--wait", "--timeout", "0.1s", code=5).stderr
    project.run("destroy", "--yes")
    unset, late = (line for line in said.splitlines() if line.startswith("Error: "))
    assert "NEVER_SET" in unset and late == "Error: time ran out while waiting for run/slow"
    assert re.fullmatch(r"  run/slow: it is (running|being set up) on \S+", said.splitlines()[-1])


def test_init_adds_only_settings_to_documents_that_are_there(project):
    project.write(task("mine", "true"))
    project.run("init", "--name", "acme")
    assert sorted(os.listdir(project.repo / "desired")) == ["mine.yml", "reconciler.schema.json", "settings.yml"]


def test_init_never_replaces_a_document_nor_advises_a_flag_that_would_not_help(project):
    project.write_text("desired/settings.yml", "name: half-written\n")
    assert project.run("init", "--force", code=1).stderr.endswith("nothing was written; move it\n")
    assert (project.repo / "desired/settings.yml").read_text() == "name: half-written\n"


def test_odd_arguments_give_a_message(project):
    project.commit(CLOUD)
    project.write_text("deep.json", "[" * 200_000)
    assert "--limit" in project.run("history", "--limit", "-1", code=1).stderr
    assert project.json("history", "--limit", "9" * 30)["commits"] == []
    assert "not a plan" in project.run("apply", "deep.json", code=1).stderr
    project.run("history", env={"RECONCILER_HOME": "~no-such-user/home"})


def test_validate_needs_no_git_and_no_settings(project):
    shutil.rmtree(project.repo / ".git")
    project.write_text("a folder/fit.dstack.YAML", "type: task\nname: fit\ncommands: [a]\nfiles: [fit.py]\n")
    (problem,) = project.json("validate", "a folder", code=1)["problems"]
    assert (problem["code"], problem["file"], problem["line"]) == ("unknown-reference", "a folder/fit.dstack.YAML", 4)
    project.write_text("a folder/fit.py", "")
    project.run("validate", "a folder/fit.dstack.YAML")
    assert "there is no nowhere" in project.run("validate", "nowhere", code=1).stderr


def test_validate_reads_a_file_beside_the_rest_and_finds_them_from_a_subfolder(project):
    project.write(task("first", "true"), task("second", "true", depends_on=["first"]), task("odd", "true", nodes="x"))
    project.write_text("desired/deep/again.yml", "type: task\nname: first\ncommands: [a]\n")

    def found(*arguments, code=1):
        return [(one["file"], one["code"]) for one in project.json("validate", *arguments, code=code)["problems"]]

    assert found("desired/second.yml", code=0) == []
    assert found("desired/deep") == [("desired/first.yml", "duplicate")]
    assert [file for file, _ in found("--repo", "desired/deep")] == ["desired/first.yml", "desired/odd.yml"]


def test_a_linked_folder_is_never_skipped_in_silence(project):
    project.commit(CLOUD)
    project.write_text("shared/fit.yml", "type: task\nname: fit\ncommands: [a]\n")
    project.write_text("data/rows.csv", "")
    for name in ("shared", "data"):
        (project.repo / "desired" / name).symlink_to(f"../{name}")
    project.write({"type": "fleet", "name": "pool", "nodes": "0..1"})
    said = project.run("validate").stdout
    assert said.startswith("desired/shared:1: warning: skipped, as it is a link to a folder")
    planned = project.run("plan", "--worktree", "--no-refresh")
    assert planned.stderr == said and "desired/data" not in said
    assert planned.stdout.startswith("Changes for the working tree")


def test_a_cloud_plan_shows_the_cheapest_offer_and_is_the_same_each_time(project):
    fleet = {"type": "fleet", "name": "pool", "nodes": "0..1"}
    project.commit(CLOUD, fleet, task("fit", "true", resources={"gpu": "L4:1"}))
    cheapest = project.json("offers", "--gpu", "L4:1", "--on-demand", "--backend", "aws,gcp")["offers"][0]
    printed = project.run_afresh("plan", "--no-refresh", "--json").stdout
    plan = json.loads(printed)
    (launch,) = (action for action in plan["actions"] if action["kind"] == "launch")
    assert (launch["target"], launch["fleet"]) == ("instance/pool-0", "pool")
    assert (launch["offer"]["instance_type"], launch["offer"]["price"]) == (
        cheapest["instance_type"],
        cheapest["price"],
    )
    assert plan["cost"] == {"before": 0, "after": cheapest["price"]}
    assert project.run("--path", "desired", "plan", "--no-refresh", "--json").stdout == printed


def test_a_cloud_without_credentials_is_one_line_and_no_launch(project):
    project.commit(
        {**CLOUD, "backends": {"aws": {"regions": ["us-east-1"]}}}, {"type": "fleet", "name": "pool", "nodes": 1}
    )
    plan = project.json("plan", code=1, env={"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""})
    (notice,) = plan["notices"]
    assert "credentials" in notice["message"] and "\n" not in notice["message"]
    assert "launch" not in [action["kind"] for action in plan["actions"]]
    applied = project.apply(code=1, env={"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""})
    assert notice["message"] in applied.stderr and "error:" not in applied.stdout


@pytest.mark.parametrize(("broken", "sound"), [("aws", "gcp"), ("gcp", "aws")])
def test_only_the_cloud_whose_prices_cannot_be_read_loses_its_offers(project, tmp_path, broken, sound):
    prices = shutil.copytree(CATALOG_DIR, tmp_path / "prices")
    (prices / f"{broken}.csv").write_text("<html>Bad gateway</html>")
    failing = {"code": 1, "env": {"GPUHUNT_CATALOG_DIR": str(prices)}}
    both = CLOUD | {"backends": {"aws": {}, "gcp": {"project": "acme"}}}
    pinned = {"type": "fleet", "name": "pinned", "nodes": 1, "backends": [broken]}
    project.commit(both, {"type": "fleet", "name": "pool", "nodes": 1}, pinned)

    planned = project.run("plan", "--no-refresh", "--json", **failing).stdout
    plan = json.loads(planned)
    assert [action["offer"]["backend"] for action in plan["actions"] if action["kind"] == "launch"] == [sound]
    assert f"Cannot read the {broken} prices (the first line" in planned
    [waiting] = (one for one in plan["waiting"] if one["target"] == "fleet/pinned")
    assert waiting["message"].endswith(f"but the {broken} prices cannot be read")

    found = project.run("offers", "--json", "--backend", "aws,gcp", **failing)
    assert {offer["backend"] for offer in json.loads(found.stdout)["offers"]} == {sound}
    assert f"Cannot read the {broken} prices" in found.stderr


def test_offers_filter_and_group(project):
    offers = project.json("offers", "--gpu", "H100:8", "--backend", "aws", "--spot", "--max-price", "500")["offers"]
    assert {(one["backend"], one["spot"]) for one in offers} == {("aws", True)}
    assert [one["price"] for one in offers] == sorted(one["price"] for one in offers)
    assert "H100" in project.run("offers", "--gpu", "40GB..", "--group-by", "gpu,backend").stdout
    assert "--memory" in project.run("offers", "--memory", "lots", code=1).stderr


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_is_valid_and_plans_its_work(project, example):
    shutil.copytree(ROOT / "docs/examples" / example / "desired", project.repo / "desired")
    project.commit()
    assert project.json("validate")["problems"] == []
    plan = project.json("plan", "--no-refresh", "--state", "local")
    assert "launch" in [action["kind"] for action in plan["actions"]]
    assert {one["code"] for one in plan["waiting"]} <= {"scheduled", "unprobed"}


@pytest.mark.parametrize("arguments", [["nonsense"], ["plan", "--nonsense"], ["apply", "--timeout", "soon"], ["logs"]])
def test_bad_usage_is_exit_code_one(project, arguments):
    assert "Error" in project.run(*arguments, code=1).stderr


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_told_not_to_and_lines_that_fit(project, variables, coloured):
    shutil.copytree(ROOT / "docs/examples/reserved-cluster/desired", project.repo / "desired")
    project.commit()
    ours, theirs = pty.openpty()
    variables = {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "", **variables}
    with project.start("plan", "--no-refresh", "--state", "local", env=variables, stdout=theirs) as process:
        process.communicate()
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert ("\x1b[" in shown) == coloured
    assert "launch" in shown
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", shown).splitlines())) <= 80


def test_a_terminal_gets_an_error_folded_between_words_with_its_command_whole(monkeypatch, capsys):
    message = "the-first-of-many-long-names has not started; `reconciler explain the-first-of-many-long-names` says why"
    output.say(message, "Error")
    assert capsys.readouterr().err == f"Error: {message}\n"
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    output.say(message, "Error")
    assert capsys.readouterr().err.splitlines() == [
        "Error: the-first-of-many-long-names has not started;",
        "  `reconciler explain the-first-of-many-long-names` says why",
    ]


def test_help_imports_nothing_heavy():
    script = "import sys; from reconciler.cli import run; run(['--help']); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert not {"pydantic", "git", "yaml", "rich", "sqlite_utils", "paramiko", "boto3"} & set(loaded)
    assert [name for name in loaded if name.startswith("reconciler.cli.commands")] == []


def test_a_plan_from_the_caches_imports_nothing_that_it_does_not_use(project):
    project.commit(CLOUD, {"type": "fleet", "name": "pool", "nodes": "0..1"}, task("fit", "true"))
    arguments = ("plan", "--no-refresh", "--json", "--detailed-exitcode")
    command = [sys.executable, "-X", "importtime", "-m", "reconciler", *arguments]
    cold, warm = (
        subprocess.run(command, cwd=project.repo, env=os.environ | project.env, capture_output=True, text=True)
        for _ in range(2)
    )
    assert warm.returncode == 2 and json.loads(warm.stdout) == json.loads(cold.stdout)
    loaded = {line.rpartition(" ")[2] for line in warm.stderr.splitlines()}
    libraries = {"git", "gpuhunt", "yaml", "rich", "sqlite_utils", "paramiko", "boto3", "tarfile"}
    ours = {f"reconciler.{name}" for name in ("artifacts.store", "source.code", "spec.loading", "state.stores")}
    assert "pydantic" in loaded and not (libraries | ours) & loaded


def test_what_a_library_leaves_for_the_exit_is_done_after_a_plan():
    script = (
        "import atexit, sys; from reconciler import cli; sys.argv[1:] = ['plan'];"
        "cli.run = lambda _: atexit.register(print, 'tidied') and 3; cli.main()"
    )
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run([sys.executable, "-c", script], env=buffered, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "tidied\n", "")


def test_help_lists_every_command_once_with_a_whole_summary(project):
    modules = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert {command.callback.__name__ for command in cli.commands.values()} == modules
    lines = project.run("--help", env={"COLUMNS": "80"}).stdout.splitlines()
    for name, command in cli.commands.items():
        assert command.name == name
        assert lines.count(f"  {name:10}  {command.short_help}") == 1
    assert "Did you mean 'status'?" in project.run("statsu", code=1).stderr


def test_the_shell_completes_commands(project):
    assert "_RECONCILER_COMPLETE" in project.run("completion", "bash").stdout
    typing = {"_RECONCILER_COMPLETE": "bash_complete", "COMP_WORDS": "reconciler ex", "COMP_CWORD": "1"}
    assert project.run(env=typing).stdout == "plain,explain\n"


def test_the_public_names_can_be_imported():
    assert [getattr(reconciler, name).__name__ for name in reconciler.__all__] == [
        "BackendContext",
        "BackendFacts",
        "Cloud",
        "Engine",
    ]


@pytest.mark.parametrize("name", ["a\n::notice::b.yml", "a\r::notice::b.yml", "::notice::b.yml"])
def test_no_files_name_can_begin_a_command_in_a_ci_log(project, name):
    project.write_text("settings.yml", "type: settings\nname: acme")
    project.write_text(name, "type: task\nname: odd\ncommands: [x]\nbogus: 1")
    project.commit()
    for command in (["validate"], ["plan"], ["apply", "--yes"], ["reconcile"]):
        done = project.run(*command, "--path", ".", code=1)
        lines = (done.stdout + done.stderr).splitlines()
        assert any("b.yml:4: error" in line for line in lines)
        assert not any(line.lstrip().startswith("::") for line in lines)


def test_each_deployment_has_its_own_comment_but_under_a_pipeline_that_has_posted_the_plain_one(project):
    for folder in ("desired", "prod"):
        project.write_text(f"{folder}/settings.yml", f"type: settings\nname: in-{folder}")
    project.commit()

    def marker(*options, **env):
        return project.run("plan", "--format", "markdown", *options, env=env).stdout.splitlines()[0]

    assert marker() == marker(RECONCILER_PATH="prod") == "<!-- reconciler-plan -->"
    own = "<!-- reconciler-plan in-prod -->"
    assert marker("--path", "prod") == marker(RECONCILER_PATH="prod", RECONCILER_OWN_COMMENT="1") == own


@pytest.mark.parametrize("name", ["lambda", "lambdalabs"])
def test_offers_are_found_by_our_name_for_a_cloud_and_by_gpuhunt_s(project, name):
    offers = project.json("offers", "--backend", name)["offers"]
    assert {(one["backend"], one["launchable"]) for one in offers} == {(name, True)}
