"""The page, in a real browser."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

from reconciler.core.model.plans import Action, Notice, Waiting
from reconciler.core.model.queues import OwnerLimits, Queued
from reconciler.core.model.records import Event
from reconciler.core.model.results import Result
from reconciler.core.model.usage import Amount, Day
from reconciler.core.model.views import Overview, RunView, Status
from reconciler.core.views.results import table_of
from reconciler.report.html import overview_html
from reconciler.report.web.scatter import MOST_POINTS
from reconciler.report.web.sweeps import MOST_ROWS, section_of
from tests.programs import program
from tests.report.examples import COMMIT, NOW, OVERVIEW, job, tainted
from tests.report.shared_rack import shared_rack

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
HOSTILE = "\"'></title></style><img src=http://127.0.0.1:9/x><script>document.title=1</script>{{7*7}}&amp;"
STRUCTURE = "[...document.querySelectorAll('*')].map(each => [each.tagName, ...each.getAttributeNames()].join())"


def with_sweep(text=""):
    """`text` is added to all that a user or a job could have written."""
    losses = {"1e-4": 0.9, "1e-3": 0.25, "1e-2": math.nan, "1e-1": 10, "1": None}
    rows = [
        Result(f"tune-{lr}{text}", "done" if loss else "failed", {f"lr{text}": lr, "model": f"small{text}"})
        for lr, loss in losses.items()
    ]
    rows = [
        replace(row, metrics={f"loss{text}": loss, "note": f"fine{text}"}) if loss else row
        for row, loss in zip(rows, losses.values(), strict=True)
    ]
    return replace(tainted(OVERVIEW, text), sweeps=(table_of(f"tune{text}", rows),))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens an overview from a file. Any other request, or any complaint from the browser, fails the test."""
    path, surprises, page = tmp_path / "report.html", [], browser.new_page()
    page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
    page.on("console", lambda message: surprises.append(message.text))

    def show(overview):
        path.write_text(overview_html(overview), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert surprises == []


@pytest.mark.needs("chromium")
def test_the_page_shows_who_holds_each_gpu_what_ran_what_it_cost_and_what_waits(show):
    page = show(OVERVIEW)
    holders = page.locator(".machine", has_text="train-2").locator(".gpus b").all_inner_texts()
    assert holders == ["distill"] * 6 + ["free"] * 2
    assert "24 of 34" in page.inner_text(".figures")
    assert "waits for pretrain to be done" in page.inner_text("#waiting")
    assert page.locator("#spend .legend li").all_inner_texts() == ["train $3,770.24", "serve $12.73"]
    assert "refused: no capacity" in page.inner_text("#commits")
    failed, retried = (bar.bounding_box() for bar in page.locator(".lane").nth(2).locator(".bar").all())
    assert failed["x"] + failed["width"] < retried["x"]
    assert retried["width"] / failed["width"] == pytest.approx(24 / 11, rel=0.02)
    assert page.locator("script, [src], a").count() == 0


@pytest.mark.needs("chromium")
def test_a_shared_rack_shows_its_queue_its_idle_gpus_who_used_what_and_the_limits(show):
    page = show(shared_rack())

    def texts(selector):
        return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]

    assert [text.split()[:2] for text in texts("#attention li")] == [["rack-1", "unhealthy"], ["rack-7", "cordoned"]]
    assert texts(".waiter div b") == ["giant", "release-eval", "walk", "align", "tune", "publish"]
    assert texts(".place") == ["", "1", "2", "3", "4", ""]
    assert "is held for it Room by Jan 15 17:00" in texts(".why")[1]
    assert texts("#running li")[0] == "grasp robotics · 4 GPUs · rack-0 · 4h 25m 3% mostly idle"
    assert (page.locator(".strip i").count(), page.locator(".strip .bad").count()) == (20, 1)
    idle = sum(day.idle.cost for day in shared_rack().days)
    assert f"${idle:,.2f}" in texts("#owners tr")[-1] and f"${idle:,.0f}" in page.inner_text(".figures")
    first, chart = shared_rack().days[0], page.locator(".columns").first
    share = chart.locator("i").first.bounding_box()["height"] / chart.bounding_box()["height"]
    assert share == pytest.approx(first.by_owner["vision"].gpu_hours / 2000, abs=0.005)
    assert texts("#limits li")[:2] == ["vision GPUs 20 of 20", "vision cost this month $17,250.00 of $20,000.00"]


@pytest.mark.needs("chromium")
def test_owners_and_cordons_stay_text_and_do_not_widen_the_page(show):
    def with_text(text):
        rack = shared_rack()
        days = [day._replace(by_owner={key + text: one for key, one in day.by_owner.items()}) for day in rack.days]
        status = replace(
            rack.status,
            instances=[replace(one, cordon=tainted(one.cordon, text)) for one in rack.status.instances],
            runs=[replace(one, owner=one.owner + text) for one in rack.status.runs],
            queue=[one._replace(owner=one.owner + text) for one in rack.status.queue],
            quotas=tainted(rack.status.quotas, text),
        )
        return replace(rack, status=status, days=days)

    structure = show(with_text("harmless")).evaluate(STRUCTURE)
    page = show(with_text(HOSTILE))
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate(STRUCTURE) == structure and page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.needs("chromium")
def test_users_text_stays_text(show):
    page = show(with_sweep(HOSTILE))
    assert page.inner_text("h1") == f"acme-ml{HOSTILE}"
    assert page.title() == f"acme-ml{HOSTILE} · reconciler"
    structure = page.evaluate(STRUCTURE)
    assert structure == show(with_sweep("harmless")).evaluate(STRUCTURE)


@pytest.mark.needs("chromium")
def test_text_that_cannot_be_encoded_is_shown_escaped(show):
    assert show(tainted(OVERVIEW, "\udc80\u202e")).inner_text("h1") == "acme-ml\\udc80\\u202e"


@pytest.mark.needs("chromium")
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("example", [with_sweep, shared_rack])
def test_all_text_has_enough_contrast(show, scheme, example):
    page = show(example())
    page.emulate_media(color_scheme=scheme)
    texts = page.evaluate((Path(__file__).parent / "contrast.js").read_text())
    assert len(texts) > 200
    assert {each["behind"] < 0.2 for each in texts} == {scheme == "dark"}
    assert [each for each in texts if each["ratio"] < 4.5] == []


@pytest.mark.needs("chromium")
@pytest.mark.parametrize("width", [375, 1280])
def test_long_names_do_not_widen_the_page(show, width):
    page = show(with_sweep("x" * 120))
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.needs("chromium")
@pytest.mark.parametrize("width", [375, 1100])
def test_why_a_run_failed_is_in_sight_beside_long_names(show, width):
    name, owner = "finetune-llama-70b-instruct-long-context", "Language Modelling Team"
    run = RunView(name, "dev-environment", "provisioning", 1, 137, "it ran out of memory", owner=owner, spend=3247.36)
    page = show(Overview(Status("acme", NOW, None, runs=(run,)), (), (), ()))
    page.set_viewport_size({"width": width, "height": 800})
    box = page.locator("#runs .details").bounding_box()
    assert box["x"] + box["width"] <= width


@pytest.mark.needs("chromium")
def test_a_new_deployment_has_a_page_too(show):
    text = show(Overview(Status("acme", NOW, None), (), (), ())).inner_text("body")
    for words in ("Nothing applied yet", "No machines.", "Nothing ran", "No machine was rented"):
        assert words in text


@pytest.mark.needs("chromium")
def test_a_sweeps_table_sorts_with_nan_last(show):
    page = show(with_sweep())

    def losses_after_clicking(heading):
        page.locator(".members th", has_text=heading).click()
        return page.locator(".members td:nth-child(7)").all_inner_texts()

    assert losses_after_clicking("loss") == ["0.25", "0.9", "10", "NaN", ""]
    assert losses_after_clicking("loss") == ["10", "0.9", "0.25", "NaN", ""]
    assert losses_after_clicking("lr") == ["0.9", "0.25", "NaN", "10", ""]


@pytest.mark.needs("chromium")
def test_a_sweeps_plot_has_a_point_for_each_number(show):
    page = show(with_sweep())
    assert page.locator(".sweep figcaption").all_inner_texts() == ["loss by lr (log)"]
    first, lowest, highest = (point.bounding_box() for point in page.locator(".sweep circle").all())
    assert highest["x"] - lowest["x"] == pytest.approx(2 * (lowest["x"] - first["x"]), abs=1)
    assert highest["y"] < first["y"] < lowest["y"]


def test_elsewhere_on_the_page_a_sweep_is_one_line():
    names = [f"tune-{number}" for number in range(30)]
    runs = tuple(RunView(name, "task", "done", 1, 0, sweep="tune") for name in names)
    jobs = tuple(job(name, "done", "lab-0", 40 - at, 39 - at) for at, name in enumerate(names))
    events = tuple(Event(NOW, COMMIT, "start", f"run/{name}", "it is new") for name in names)
    commits = (replace(OVERVIEW.commits[0], events=events),)
    page = overview_html(Overview(Status("acme", NOW, COMMIT, runs=runs), jobs, (), commits))
    assert "tune-29" not in page and "<div>30 done</div>" in page
    assert (page.count('class="lane"'), page.count("<b>run/tune</b>")) == (1, 1)
    assert 'title="done, 1d 6h; 30 done"' in page


def test_the_page_does_not_grow_with_the_number_of_runs_machines_and_owners():
    def page(count):
        names = [f"n{number:04}" for number in range(count)]
        jobs = [replace(job(name, "running", name, 1), gpu_use=50) for name in names]
        status = Status(
            *("acme", NOW, COMMIT),
            instances=[replace(OVERVIEW.status.instances[1], name=name, fleet=name) for name in names],
            runs=[RunView(one.run, "task", "running", 1, None, jobs=(one,), owner=one.run) for one in jobs],
            drift=[Action("start", f"run/{name}", name) for name in names],
            waiting=[Waiting(f"run/{name}", "fleet-full", name) for name in names],
            notices=[Notice(f"run/{name}", "unhealthy", name) for name in names],
            queue=[Queued(place, name, name, 0, 1, NOW) for place, name in enumerate(names, 1)],
            quotas=[OwnerLimits(name, 1, 2) for name in names],
        )
        days = (Day(NOW, dict.fromkeys(names, Amount(1, 1)), Amount()),)
        return overview_html(Overview(status, jobs, (), (), days=days))

    large = page(1000)
    assert len(large) == pytest.approx(len(page(250)), rel=0.01)
    assert "800 more runs not shown" in large and "993 other owners" in large


def test_a_large_sweep_shows_few_members_and_the_best_among_them():
    losses = [number * 7919 % 2003 for number in range(1, 2001)]
    rows = [Result(f"m{loss}", "done", {"seed": str(seed)}, metrics={"loss": loss}) for seed, loss in enumerate(losses)]
    section = section_of(table_of("tune", [*rows, Result("broken", "failed", {"seed": "-1"})]))
    names, [(_, [plot])] = {row[0].text for row in section.rows}, section.plots
    assert (len(names), section.members) == (MOST_ROWS, 2001)
    assert names > {f"m{min(losses)}", f"m{max(losses)}", "broken"}
    assert len(plot.points) <= MOST_POINTS
    assert (min(point.y for point in plot.points), max(point.y for point in plot.points)) == (8, 92)


@pytest.mark.parametrize("values", [(0, 0), (1e-320, 2e-320), (5e-324, 1e299), (-1e308, 1e308, 1), (10**400, 1, True)])
def test_any_numbers_can_be_plotted(values):
    rows = [Result(f"m{at}", "done", {"k": str(value)}, metrics={"m": value}) for at, value in enumerate(values)]
    [(_, [plot])] = section_of(table_of("tune", rows)).plots
    assert plot.points and all(0 < point.x < 100 and 0 < point.y < 100 for point in plot.points)
