"""Turns what the scripts print about job folders into reports. Nothing in a folder can make it raise."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import NamedTuple, cast, get_args

from pydantic import TypeAdapter

from reconciler.core.model.reports import Ending, JobReport
from reconciler.core.model.requests import JobLabel

FORMAT = 1
JOB_ID = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")

_LABEL = TypeAdapter(JobLabel)
_UNSEEN = {
    "rebooted": "interrupted - the machine was restarted",
    "lost": "lost - its supervisor died, so its exit code is unknown",
}


class Moment(NamedTuple):
    """When a host answered, by its date and by its steady clock, which counts from the start named by `boot`."""

    date: int
    steady: int
    boot: str


def encode_label(label: JobLabel) -> str:
    return json.dumps(dataclasses.asdict(label))


def decode_label(text: str) -> JobLabel | None:
    try:
        return _LABEL.validate_json(text)
    except ValueError:
        return None


def read_job(facts: Mapping[str, str], now: Moment) -> JobReport:
    label = decode_label(facts["label"]) if "label" in facts else None
    started_ago = _ago(facts, "running", now)
    report = JobReport(facts["job"], "ended", label, started_ago=started_ago, collected="collected" in facts)
    version, _, claimant = facts.get("claim", "").partition(" ")
    state = facts.get("state", "lost")
    if state == "standby":
        return JobReport(report.id, "standby", label, message=facts.get("trouble", ""))
    if claimant == "tombstone":
        return dataclasses.replace(report, ending="never-started", ended_ago=_ago(facts, "stop", now))
    if state == "ended":
        outcome = facts.get("verdict", "").partition(" ")[2]
        return _ended(dataclasses.replace(report, ended_ago=_ago(facts, "verdict", now)), outcome)
    if (_number(version) or 0) > FORMAT:
        return dataclasses.replace(report, phase="running", message="a newer reconciler started this job; upgrade")
    if state == "lost" and "deleted" in facts:
        return _ended(report, facts.get("outcome", "lost - its folder was deleted, so its exit code is unknown"))
    if state in _UNSEEN:
        return _ended(report, facts.get("outcome", _UNSEEN[state]))
    return _unfinished(report, facts)


def _unfinished(report: JobReport, facts: Mapping[str, str]) -> JobReport:
    message = facts.get("trouble", "its folder was deleted while it ran" if "deleted" in facts else "")
    if facts["state"] == "orphaned":
        message = "its supervisor died, so its limits wait for a pass to replace it"
    report = dataclasses.replace(report, message=message)
    if facts.keys() & {"stop", "reason", "outcome"}:
        return dataclasses.replace(report, phase="stopping")
    if "running" not in facts:
        return dataclasses.replace(report, phase="pulling", lacks_inputs="lacks_inputs" in facts)
    report = dataclasses.replace(report, gpu_use=_number(facts.get("gpu_use", "")))
    service = report.label is not None and report.label.kind == "service"
    message = message or facts.get("probe", "")
    return dataclasses.replace(report, phase="running", ready=service and "unready" not in facts, message=message)


def _ended(report: JobReport, outcome: str) -> JobReport:
    ending, code, message = [*outcome.split(" ", 2), "", ""][:3]
    if ending not in get_args(Ending) or (ending == "exited" and _number(code) is None):
        return dataclasses.replace(report, ending="lost", message="its result on the host is damaged")
    return dataclasses.replace(report, ending=cast(Ending, ending), exit_code=_number(code), message=message.strip())


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None


def _ago(facts: Mapping[str, str], event: str, now: Moment) -> float | None:
    """The date is used only for what an earlier release stamped, or what came before a restart."""
    if (then := _number(facts.get(f"{event}.at", ""))) is not None:
        return float(max(now.steady - then, 0))
    if (then := _number(facts.get(event, "").partition(" ")[0])) is None:
        return None
    ago = max(now.date - then, 0)
    return float(min(ago, now.steady) if facts.get("claim", "").endswith(f" {now.boot}") else ago)
