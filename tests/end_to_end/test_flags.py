"""A flag means the same on every command that has it."""

import re
from collections import defaultdict

import click
import pytest

from reconciler.cli import cli
from tests.end_to_end import clouds
from tests.testbed.project import LOCAL_FLEET, Project, task

COMMON = ["--repo", "--ref", "--path", "--state", "--no-color", "--debug"]
# A flag may join a command here, and never leaves one. Those in brackets are taken, and left out of the help.
FLAGS = {
    "init": "--name --ci --install-from --hook --cron --systemd --branch --force",
    "validate": "--json",
    "doctor": "--json --worktree --launch --yes/-y --timeout",
    "offers": "--gpu --cpu --memory --backend --region --spot/--on-demand --max-price --group-by/--by --limit --json",
    "plan": "--refresh/--no-refresh --json --format --worktree --out/-o --detailed-exitcode --state-from "
    "--allow-prune --allow-rollback --adopt",
    "apply": "--yes/-y --wait/--no-wait --timeout --linger --follow-branch (--follow) --lock-timeout --create-state "
    "--metrics-file --allow-prune --allow-rollback --adopt",
    "reconcile": "(--yes/-y) --linger --lock-timeout --metrics-file --allow-prune --allow-rollback --adopt",
    "watch": "--interval (--yes/-y) --metrics-file",
    "try": "(--yes/-y) --env/-e --matrix/-m --detach/-d",
    "logs": "--follow/-f --attempt --tail --rank --replica --all-ranks --json",
    "attach": "--rank --replica",
    "metrics": "--attempt --rank --replica --json",
    "results": "--sort --json --csv",
    "get": "--to --attempt",
    "stop": "(--yes/-y) --wait/--no-wait --timeout --lock-timeout",
    "rerun": "--failed (--yes/-y) --wait/--no-wait --timeout --lock-timeout",
    "status": "--refresh/--no-refresh --json --metrics-file",
    "explain": "--refresh/--no-refresh --json",
    "history": "--json --limit",
    "usage": "--since --by/--group-by --json --csv",
    "report": "--refresh/--no-refresh --out/-o",
    "destroy": "--yes/-y --wait/--no-wait --timeout --lock-timeout --create-state",
    "prune": "--yes/-y --dry-run --lock-timeout",
    "unlock": "(--yes/-y)",
    "move-state": "(--yes/-y) --lock-timeout",
    "schema": "(--json)",
    "completion": "",
}


def options_of(command):
    return [one for one in command.params if isinstance(one, click.Option) and "--help" not in one.opts]


def spelled(option):
    names = "/".join(option.opts + option.secondary_opts)
    return f"({names})" if option.hidden else names


def test_each_command_has_its_own_flags_and_then_the_common_ones():
    found = {name: [*map(spelled, options_of(command))] for name, command in cli.commands.items()}
    assert found == {name: [*flags.split(), *COMMON] for name, flags in FLAGS.items()}


def test_a_flag_has_the_same_names_type_variable_and_help_everywhere():
    meanings = defaultdict(set)
    for command in cli.commands.values():
        for option in (one for one in options_of(command) if not one.hidden):
            names = frozenset(option.opts + option.secondary_opts)
            # Each command has keys of its own to group by, and a default of its own.
            kind = None if "--by" in names else (str(option.type.to_info_dict()), option.metavar)
            for name in names:
                meanings[name].add((names, kind, option.multiple, option.envvar, option.help.partition("  [")[0]))
    assert {name: found for name, found in meanings.items() if len(found) > 1} == {}


@pytest.mark.parametrize("name", ["", *FLAGS])
def test_help_fits_80_columns_and_its_examples_are_real(name):
    root = click.Context(cli, info_name="reconciler", terminal_width=78)
    text = click.Context(cli.commands[name], root, name).get_help() if name else root.get_help()
    assert [line for line in text.splitlines() if len(line) > 80] == []
    for command, rest in re.findall(r"reconciler ([a-z-]+)([^&|)\n]*)", text):
        known = {each for option in options_of(cli.commands[command]) for each in option.opts}
        assert set(re.findall(r" (--[a-z-]+|-[a-z]\b)", rest)) <= known


def test_zero_is_all_for_a_limit_and_a_dash_is_standard_output(tmp_path):
    project = Project(tmp_path)
    project.commit({"type": "settings", "name": "acme"}, LOCAL_FLEET, task("fit", "true", suspend=True))
    (tmp_path / "saved.json").write_text(project.run("plan", "-o", "-").stdout)
    assert "create fleet/here" in project.run("apply", tmp_path / "saved.json").stdout
    assert len(project.json("history", "--limit", "0")["commits"]) == 1
    said = project.run("destroy", "--yes", "--no-wait", "--timeout", "1m").stderr
    assert said == "Warning: --timeout does nothing without --wait\n"
    assert "Destroyed       everything, until a new commit" in project.run("status").stdout


def test_rerun_failed_leaves_the_members_that_are_done(tmp_path):
    project = Project(tmp_path)
    sweep = task("tune", f"test ${{{{ matrix.n }}}} = 1 -o -e {tmp_path}/mended", matrix={"n": [1, 2]})
    project.commit({"type": "settings", "name": "acme"}, LOCAL_FLEET, sweep)
    project.settle(code=5)
    (tmp_path / "mended").touch()
    project.run("rerun", "tune", "--failed", "--wait")
    found = {run["matrix"]["n"]: (run["status"], run["attempts"]) for run in project.runs().values()}
    assert found == {"1": ("done", 1), "2": ("done", 2)}


def test_another_tools_command_is_answered_with_ours(tmp_path):
    assert Project(tmp_path).run("run", "train", code=1).stderr.endswith("Did you mean 'try'?\n")


def test_destroy_with_a_timeout_of_zero_still_waits_and_names_the_disk_that_it_keeps(tmp_path):
    with clouds.HARNESSES["gcp"]() as fake:
        project = Project(tmp_path, env=fake.environment())
        volume = {"type": "volume", "name": "data", "backend": "gcp", "region": fake.regions[0], "size": 10}
        project.commit(clouds.settings(fake), clouds.fleet(nodes=1), volume)
        project.apply()
        hurried = project.run("destroy", "--yes", "--timeout", "0.000000001", code=5)
        assert "give the same command again" in hurried.stderr
        project.apply()
        ended = project.run("destroy", "--yes", "--timeout", "0")
        assert ended.stdout.endswith("Destroyed.\n")
        assert "use --no-wait" in ended.stderr
        assert "`reconciler destroy volume/data` deletes it" in ended.stderr
