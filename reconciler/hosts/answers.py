"""Reads what a host prints in answer to a call."""

import dataclasses
import re

from pydantic import TypeAdapter

from reconciler.core.model.gateways import ProxyReport
from reconciler.core.model.outcomes import Done, Outcome, Refused, Unknown
from reconciler.core.model.reports import HostReport, JobReport, OtherDeployment, Unreadable
from reconciler.hosts.boot_errors import read_boot_error
from reconciler.hosts.gateway.grants import read_grants
from reconciler.hosts.hardware import read_hardware
from reconciler.hosts.job_reports import JOB_ID, Moment, read_job
from reconciler.hosts.protocol import LogChunk, RankKey

# The time comes last, so it also shows that the answer is whole.
SAY_NOW = 'echo "now $(date +%s) $(steady_clock) $boot"\n'
_NOW = re.compile(rb"^now (\d+) (\d+) (.+)\n", re.MULTILINE)
_MARK = TypeAdapter(str)


class PutOff(Unreadable):
    """The call was never made."""


class Answer:
    """Lines of "KEY VALUE": the host's own, and then each job's."""

    def __init__(self, output: bytes, now: Moment) -> None:
        self.facts: dict[str, list[str]] = {}
        folders: dict[str, dict[str, str]] = {}
        folder = None
        for line in output.decode(errors="replace").split("\n"):
            key, _, value = line.partition(" ")
            if key == "job":
                folder = folders[value] = {}
            if folder is None:
                self.facts.setdefault(key, []).append(value)
            else:
                folder[key] = value
        self.jobs: dict[str, JobReport] = {
            name: read_job(folders[name], now) for name in sorted(folders) if JOB_ID.fullmatch(name)
        }
        self.unwatched = [name for name in self.jobs if "unwatched" in folders[name]]

    def other_deployments(self) -> tuple[OtherDeployment, ...]:
        held: dict[str, set[str]] = {name: set() for name in self.facts.get("other", ())}
        for name, _, gpus in (line.partition(" ") for line in self.facts.get("holds", ())):
            held.setdefault(name, set()).update(re.findall(r'"([^"]+)"', gpus))
        return tuple(OtherDeployment(name, tuple(sorted(held[name]))) for name in sorted(held))

    def proxies(self) -> tuple[ProxyReport, ...]:
        if "proxy" not in self.facts:
            return ()
        from reconciler.hosts.gateway.reports import read_proxies

        return read_proxies(self.facts["proxy"])

    def first(self, key: str) -> str | None:
        return self.facts[key][0] if key in self.facts else None


def read_answer(output: bytes) -> Answer | Unreadable:
    if not (moments := _NOW.findall(output[-300:])):
        return Unreadable("the host's answer was cut short")
    date, steady, boot = moments[-1]
    return Answer(output, Moment(int(date), int(steady), boot.decode(errors="replace")))


def read_survey(answer: Answer) -> HostReport | Unreadable:
    try:
        machine = read_hardware(answer.facts)
    except (ValueError, LookupError, OverflowError):
        return Unreadable("the host did not report its CPUs and memory; it must run Linux or macOS")
    idle_limit = answer.first("idle_limit") or ""
    return dataclasses.replace(
        machine,
        mark=_decode_mark(answer.first("mark")),
        jobs=tuple(answer.jobs.values()),
        booting="booting" in answer.facts,
        boot_step=answer.first("booting") or None,
        boot_error=read_boot_error(answer.facts.get("boot_error", ())),
        closing="closing" in answer.facts,
        idle_limit=float(idle_limit) if re.fullmatch(r"[0-9]{1,19}\.[0-9]+", idle_limit) else None,
        other_deployments=answer.other_deployments(),
        proxies=answer.proxies(),
        grants=read_grants(answer.facts.get("grant", ())),
        # Containers on one machine share its boot and may have the same paths, but not the same address.
        place=" ".join((answer.first("place") or "", *machine.addresses[:1])),
    )


def read_log_chunk(output: bytes) -> LogChunk | Unreadable:
    header = re.match(rb"log (\w+) (\d{1,19}) (\d{1,19})\n", output)
    if not header:
        return Unreadable("the host's answer about the log cannot be read")
    data = output[header.end() :]
    end = int(header[2]) + len(data)
    return LogChunk(data, end, header[1] in (b"ended", b"lost", b"rebooted") and end >= int(header[3]))


def read_rank_key(answer: Answer) -> RankKey | Unreadable:
    if not re.fullmatch("[0-9a-f]{64}", seed := answer.first("key") or ""):
        return Unreadable("the ranks' key in the job's folder is damaged; `reconciler rerun` of the run makes another")
    return RankKey(seed, answer.first("folder") or "")


def outcome_of(answer: Answer | Unreadable) -> Outcome:
    if isinstance(answer, PutOff):
        return Refused("busy", answer.message)
    if isinstance(answer, Unreadable):
        return Unknown(answer.message)
    if cause := answer.first("invalid"):
        return Refused("invalid", cause)
    if refusal := answer.first("refused"):
        return Refused("no-room" if "no_room" in answer.facts else "busy", refusal)
    return Done(next(iter(answer.jobs.values()), None))


def _decode_mark(text: str | None) -> str | None:
    try:
        return None if text is None else _MARK.validate_json(text)
    except ValueError:
        return text
