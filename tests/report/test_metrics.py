from prometheus_client.parser import text_string_to_metric_families

from reconciler.core.model.views import Status
from reconciler.report.metrics import metrics_text
from tests.report.examples import NOW, STATUS, tainted


def samples(status, pass_ok=True):
    """By name and label values, as Prometheus's own parser reads them."""
    families = list(text_string_to_metric_families(metrics_text(status, pass_ok)))
    assert all(family.type == "gauge" and family.documentation for family in families)
    every = [sample for family in families for sample in family.samples]
    assert all(sample.labels.pop("deployment") == status.deployment for sample in every)
    found = {(each.name.removeprefix("reconciler_"), *each.labels.values()): each.value for each in every}
    assert len(found) == len(every)
    return found


def test_the_figures_are_those_of_the_status():
    expected = {
        ("pass_success",): 1,
        ("last_good_pass_timestamp_seconds",): NOW - 192,
        ("commit_refused",): 1,
        ("cost_dollars_per_hour",): 165.6846,
        ("budget_dollars_per_hour",): 200,
        ("spend_dollars", "train"): 3770.24,
        ("instances", "train", "busy"): 3,
        ("gpus", "train"): 24,
        ("busy_gpus", "train"): 22,
        ("runs", "task", "pending"): 2,
        ("waiting", "no-offers"): 1,
        ("drift_actions",): 1,
    }
    assert samples(STATUS).items() >= expected.items()


def test_a_deployment_that_never_worked_looks_stale_rather_than_absent():
    found = samples(Status("acme", NOW, None), pass_ok=False)
    assert (found["pass_success",], found["last_good_pass_timestamp_seconds",]) == (0, 0)
    assert ("budget_dollars_per_hour",) not in found


def test_users_text_stays_inside_its_label():
    text = '\\"} 1 \\n\\'
    found = samples(tainted(STATUS, text))
    assert found["gpus", f"train{text}"] == 24
    assert len(found) == len(samples(STATUS))
