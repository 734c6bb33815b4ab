import json
import subprocess
import sys
from dataclasses import replace

import pytest

from reconciler.core.model.plans import Action, Cost, Plan
from reconciler.core.model.records import Deployment, Records
from reconciler.report import json as documents
from reconciler.report.offer_groups import group_offers
from tests.report.examples import COMMITS, EXPLANATION, OFFERS, PLAN, PROBLEMS, STATUS, tainted

VIEWS = {
    "plan": (documents.plan_document, PLAN),
    "status": (documents.status_document, STATUS),
    "problems": (documents.problems_document, PROBLEMS),
    "explanation": (documents.explanation_document, EXPLANATION),
    "history": (documents.history_document, COMMITS),
    "offers": (lambda offers: documents.offers_document(offers, ["aws"]), OFFERS),
    "groups": (lambda offers: documents.groups_document(group_offers(offers, ["gpu"])), OFFERS),
}


def sorted_object(pairs):
    assert [key for key, _ in pairs] == sorted(key for key, _ in pairs)
    return dict(pairs)


@pytest.mark.parametrize("view", VIEWS)
def test_a_document_is_versioned_sorted_and_ascii_and_reads_back_the_same(view):
    make, value = VIEWS[view]
    document = make(tainted(value, '"\n\x1b[2J\x7f\u202eé'))
    text = documents.dumps(document)
    assert json.loads(text, object_pairs_hook=sorted_object) == document
    assert document["format_version"] == 1
    assert text.isascii() and text.replace("\n", "").isprintable()


@pytest.mark.parametrize("plan", [PLAN, tainted(PLAN, '"\\\n\x7f\udcff{é'), Plan("")], ids=["plain", "odd", "empty"])
def test_a_plan_is_printed_as_the_encoder_would(plan):
    on_engine = [one._replace(instance=None, gpus=()) for one in plan.placements]
    plan = replace(plan, placements=(*plan.placements, *on_engine) * 70)
    document = documents.plan_document(plan)
    assert documents.dumps(documents.plan_to_print(plan)) == documents.dumps(document)
    assert document["placements"] == [one._asdict() | {"gpus": list(one.gpus)} for one in plan.placements]
    for written, action in zip(document["actions"], plan.actions, strict=True):
        assert all(
            written.get(key) == getattr(action, key) for key in ("kind", "target", "reason", "fleet", "replaces")
        )


def test_equal_offers_keep_their_own_figures():
    launches = [Action("launch", "instance/a-0", "", offer=OFFERS[0].with_disk(disk)) for disk in (100, 100.0)]
    actions = documents.plan_document(Plan("", tuple(launches)))["actions"]
    assert [repr(one["offer"]["hardware"]["disk"]) for one in actions] == ["100", "100.0"]


def test_a_plan_has_the_fixed_keys():
    plan = documents.plan_document(PLAN)
    launch = plan["actions"][1]
    assert (launch["kind"], launch["target"], launch["fleet"]) == ("launch", "instance/train-0", "train")
    offer = {"backend": "aws", "region": "us-east-1", "instance_type": "p5.48xlarge", "spot": False, "price": 55.04}
    assert launch["offer"].items() >= (offer | {"reservation": "cr-0abc", "zone": "us-east-1a"}).items()
    assert plan["placements"][0] == {
        "run": "pretrain",
        "replica": 0,
        "rank": 0,
        "fleet": "train",
        "instance": "train-0",
        "blocks": 4,
        "gpus": ["0", "1", "2", "3"],
    }
    assert plan["waiting"][0].keys() >= {"target", "code", "message"}
    assert (plan["commit"], plan["cost"]) == (PLAN.commit, {"before": 0.5646, "after": 55.3223})
    assert all(action["reason"] for action in plan["actions"])


def test_a_status_has_the_fixed_keys():
    status = documents.status_document(STATUS)
    machine = {"name": "lab-0", "fleet": "lab", "status": "busy", "total_blocks": 4, "busy_blocks": 1, "gpu_count": 4}
    assert status["instances"][0].items() >= machine.items()
    assert status["runs"][6].items() >= {"name": "sweep", "status": "failed", "attempts": 1, "exit_code": 137}.items()
    assert status["volumes"][0].items() >= {"name": "checkpoints", "status": "active"}.items()
    assert (status["commit"], status["last_good_pass"]) == (STATUS.commit, "2026-05-28T20:23:28Z")


def test_a_booting_machine_counts_the_gpus_of_its_offer():
    assert documents.status_document(STATUS)["instances"][3]["gpu_count"] == 1


def test_problems_have_the_fixed_keys():
    assert documents.problems_document(PROBLEMS)["problems"] == [problem._asdict() for problem in PROBLEMS]


def test_offers_say_whether_they_can_be_launched():
    offers = documents.offers_document(OFFERS, ["aws", "gcp"])["offers"]
    assert [offer["backend"] for offer in offers if not offer["launchable"]] == ["lambdalabs"]


def test_requests_and_records_are_never_written():
    action = Action("start", "run/fit", "ready", request="hunter2")
    plan = Plan("c", (action,), records=Records(Deployment(epoch="hunter2")))
    assert "hunter2" not in documents.dumps(documents.plan_document(plan))
    assert "hunter2" not in documents.dumps(documents.status_document(replace(STATUS, drift=(action,))))


def test_the_order_of_a_sum_does_not_change_the_bytes():
    one, other = Plan("c", cost=Cost(0.1 + 0.2 + 0.3, 0.0)), Plan("c", cost=Cost(0.3 + 0.2 + 0.1, -1e-17))
    assert documents.dumps(documents.plan_document(one)) == documents.dumps(documents.plan_document(other))


def test_machine_readable_formats_load_neither_rich_nor_jinja():
    code = "import sys, reconciler.report.json, reconciler.report.metrics; print({'rich', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
