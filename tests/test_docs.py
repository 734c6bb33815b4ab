import re
import shlex
from pathlib import Path

import pytest
import yaml

from reconciler.cli import cli
from reconciler.core.model.timing import DRAIN_LIMIT
from reconciler.hosts.gateway import haproxy
from tests.spec.helpers import load_files

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXPERIMENTS = (ROOT / "docs/guides/experiments.md").read_text()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    for path, _, anchor in (link.partition("#") for link in found if "://" not in link):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_leads_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_experiments_page_has_valid_yaml_which_is_the_demos():
    *tasks, settings = re.findall(r"```yaml\n(.*?)```", EXPERIMENTS, re.DOTALL)
    scripts = [f"desired/{path.name}" for path in (ROOT / "desired").glob("*.py")]
    loaded = load_files({"settings.yml": settings, "tasks.yml": "---\n".join(tasks)}, scripts)
    assert loaded.desired, loaded.problems
    demo = yaml.safe_load_all((ROOT / "desired/pipeline.yml").read_text())
    without_resources = [{key: value for key, value in task.items() if key != "resources"} for task in demo]
    assert [yaml.safe_load(task) for task in tasks[:3]] == without_resources


@pytest.mark.parametrize("line", re.findall(r"^(?:\$ )?reconciler (.*)", EXPERIMENTS, re.MULTILINE))
def test_the_experiments_page_has_only_real_commands(line):
    name, *arguments = shlex.split(line, comments=True)
    with cli.commands[name].make_context(name, arguments) as context:
        assert context.params.get("run") in (None, "prep", "tune", "best")


def test_the_gateways_page_has_valid_yaml_and_the_real_limits():
    page = (ROOT / "docs/reference/gateways.md").read_text()
    [documents] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert load_files({"all.yml": documents}).problems == ()
    for limit in (
        f"{haproxy.MODEL_BODY_BYTES >> 20} MiB; then 413",
        f"over {haproxy.BUFFER_BYTES >> 10} KiB may come to {haproxy.MODEL_BODIES_BYTES >> 20} MiB",
        f"{haproxy.HEADER_BYTES >> 10} KiB, within {haproxy.HEADERS_TIMEOUT} seconds",
        f"held for {haproxy.HOLD} seconds",
        f"{haproxy.MAX_CONNECTIONS:,}",
        f"or {DRAIN_LIMIT // 60} minutes",
    ):
        assert limit in page
