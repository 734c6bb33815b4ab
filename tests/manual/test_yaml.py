"""Every YAML block in the manual goes through the real loader, with no error and no warning."""

import yaml

from tests.manual.pages import DOCS, ROOT, blocks, each_page
from tests.spec.helpers import FLEET, SETTINGS, VOLUME, load_files

PLUGIN = "# In the settings, with the plugin installed:"
# A block that is part of a document says which in its first line, and is loaded as the end of this.
CONTEXTS = {
    "# In a task:": "type: task\nname: fit\nimage: trainer\n",
    "# In a fleet:": FLEET,
    "# In the settings:": SETTINGS,
    PLUGIN: SETTINGS,
}
FOR_OTHER_PROGRAMS = ("# For Prometheus:", "apiVersion:")
# What the examples take to be in the repository.
SCRIPTS = [f"desired/{name}.py" for name in ("prep", "train", "best", "pretrain")]
VOLUMES = {
    f"{name}.yml": VOLUME.replace("name: data", f"name: {name}") for name in ("data-east", "data-west", "scratch-0")
}


def ours(page):
    return [text for language, text in blocks(page) if language == "yaml" and not text.startswith(FOR_OTHER_PROGRAMS)]


def files_in(block):
    """Each document under its name, so that it replaces one of that name from further up the page."""
    first_line = block.splitlines()[0]
    for text in (CONTEXTS.get(first_line, "") + block).split("\n---\n"):
        document = yaml.safe_load(text)
        assert "type" in document or "profiles" in document, f"begin this with one of {[*CONTEXTS]}:\n{block}"
        kind = document.get("type", "profiles")
        yield f"{kind}.yml" if kind in ("settings", "profiles") else f"{kind}-{document['name']}.yml", text


@each_page(having=ours)
def test_each_block_is_valid_beside_those_above_it(page, monkeypatch):
    files = dict(VOLUMES)
    for block in ours(page):
        if block.startswith(PLUGIN):
            monkeypatch.syspath_prepend(ROOT / "tests/testbed/boxes")
        files.update(files_in(block))
        assert load_files(files, SCRIPTS).problems == (), block


def test_the_experiments_are_the_demos():
    demo = yaml.safe_load_all((ROOT / "desired/pipeline.yml").read_text())
    without_resources = [{key: value for key, value in task.items() if key != "resources"} for task in demo]
    assert [yaml.safe_load(block) for block in ours(DOCS / "guides/experiments.md")[:3]] == without_resources
