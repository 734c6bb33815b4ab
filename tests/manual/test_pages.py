"""Links and paths lead somewhere, and the reference leaves nothing out."""

import re

from reconciler.core.model.reasons import WAIT_CODES
from tests.manual.pages import DOCS, PAGES, ROOT, code_spans, each_page, prose
from tests.manual.picture import report


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    for path, _, anchor in (link.partition("#") for link in found if "://" not in link):
        yield (page.parent / path).resolve() if path else page, anchor


@each_page()
def test_every_relative_link_leads_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


@each_page()
def test_each_table_has_one_row_a_line_and_the_same_columns_in_all(page):
    for table in re.findall(r"(?:^ *\|.*\n)+", prose(page), re.MULTILINE):
        rows = table.splitlines()
        assert re.fullmatch(r" *(\| --- )+\|", rows[1]), table
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1, table


def test_every_page_is_in_the_index_or_in_that_for_contributors():
    listed = {to for index in (DOCS / "README.md", DOCS / "contributing/README.md") for to, _ in links(index)}
    assert set(PAGES) - listed == {ROOT / "README.md", DOCS / "README.md"}


def test_every_path_of_the_repository_that_the_manual_names_exists():
    path = re.compile(r"(reconciler|tests|property_tests|scripts|requirements|\.ci)/[\w./-]+")
    named = {span for page in PAGES for span in code_spans(page) if path.fullmatch(span)}
    assert named and [one for one in named if not (ROOT / one).exists()] == []


def test_every_page_that_the_source_names_exists():
    files = (file for kind in ("py", "sh", "j2") for file in (ROOT / "reconciler").rglob(f"*.{kind}"))
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_reference_has_every_code_of_a_wait_and_no_other():
    table = (DOCS / "reference/json.md").read_text().partition("| It waits because |")[2]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(.*?)`", first_cells)) == set(WAIT_CODES)


def test_the_report_in_the_readmes_picture_can_be_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("RECONCILER_HOME", str(tmp_path / "home"))
    page = report(tmp_path, days=0)
    assert "32 of 32" in page and "mostly idle" in page
