"""The policies in docs/backends/aws.md allow each call that the adapter makes, and no other."""

import ast
import json
import re
from pathlib import Path

from reconciler.backends import aws
from tests.backends.cloud_calls import launched, survey
from tests.testbed.aws import AwsHarness


def policies():
    page = (Path(__file__).parents[3] / "docs/backends/aws.md").read_text()
    documents = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", page, re.DOTALL)]
    return [{action for statement in each["Statement"] for action in statement["Action"]} for each in documents]


def calls_in_source():
    for path in Path(aws.__file__).parent.glob("*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
            if name in ("read", "read_all", "write", "_change") and isinstance(call.args[0], ast.Constant):
                service = next((each.value.value for each in call.keywords if each.arg == "service"), "ec2")
                yield f"{service.replace('-', '')}:{call.args[0].value.title().replace('_', '')}"


def test_the_two_policies_together_are_exactly_the_calls_in_the_source():
    plan, apply = policies()
    assert plan | apply == set(calls_in_source())
    assert not plan & apply


def test_reading_needs_exactly_the_plan_policy_and_launching_no_more_than_both(tmp_path):
    plan, apply = policies()
    with AwsHarness() as fake:
        cloud = fake.adapter(tmp_path)
        machine = launched(fake, cloud, fake.cluster_offer, cluster="big")
        assert fake.iam_actions <= plan | apply
        fake.iam_actions.clear()
        paid = fake.add_reservation(fake.cluster_offer, machine.zone)
        survey(fake, cloud, regions=None, reservations=(paid,), external_disks=((machine.region, "vol-0aaa"),))
        cloud.stock(machine.region)
        cloud.host_key(machine)
        assert fake.iam_actions == plan
