"""Runs jobs on any machine that has a POSIX shell, in one round trip a call."""

import dataclasses
import json
import math
import os.path
import tempfile
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import wait
from pathlib import Path

from reconciler.background import in_background
from reconciler.content import Content
from reconciler.core.model.gateways import Grant, ProxyConfig
from reconciler.core.model.health import HealthQuery
from reconciler.core.model.outcomes import Done, Outcome, Refused, Unknown
from reconciler.core.model.reports import HostReport, Unreadable
from reconciler.core.model.requests import JobLabel, JobSpec, Limits, LineUp
from reconciler.hosts import python_tools, ranks, scripts
from reconciler.hosts.answers import (
    SAY_NOW,
    Answer,
    PutOff,
    outcome_of,
    read_answer,
    read_log_chunk,
    read_rank_key,
    read_survey,
)
from reconciler.hosts.bundle import Tuning, limits_line, pack
from reconciler.hosts.environment import InvalidJob
from reconciler.hosts.gateway.grants import InvalidGrant, grant_script, survey_script
from reconciler.hosts.hardware import hardware_probe, probe_limits
from reconciler.hosts.job_reports import JOB_ID
from reconciler.hosts.patience import NotSent, Patience
from reconciler.hosts.protocol import LogChunk, Payload, RankKey, Shell, ShellError
from reconciler.hosts.self_shutdown import arm_script
from reconciler.hosts.transfers import ShellInbox, ShellOutbox
from reconciler.hosts.uploads import Receipt, Uploads

# Login scripts may print anything, so our answer begins with this.
_GREETING = "reconciler-answer"
_TIMEOUT = 60.0
_LOG_CHUNK = 8 * 2**20
_LAST_CALL = 5.0  # seconds; the machine may have been terminated in this pass
_TEND = """tend
say_if_pieces "$root/pieces"
for cache in "$root"/inputs "$root"/inputs.*; do [ ! -e "$cache" ] || say has_inputs 1; done
"""
# A gateway has its own script, so a host with none is sent only this.
_PROXIES = """for gateway in "$root"/gateways/*; do
[ ! -d "$gateway" ] || say proxy "${gateway##*/}"
[ ! -f "$gateway/gateway.sh" ] || sh "$gateway/gateway.sh" "$gateway" report %s || exit
done </dev/null
"""


class ShellHost:
    """Any thread may call it.

    Without a `root`, jobs live under `~/.reconciler/<deployment>/<machine>`.
    """

    def __init__(
        self,
        shell: Shell,
        deployment: str,
        root: str | None = None,
        tuning: Tuning | None = None,
        timeout: float = _TIMEOUT,
        at_once: int = 16,
        python: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self._shell = shell
        self._deployment = deployment
        self._root = None if root is None else os.path.abspath(root)
        # A tool that hangs is given up in time for the host to say which.
        self._tuning = tuning or Tuning(gpu_tool_timeout=min(Tuning().gpu_tool_timeout, 0.75 * timeout), python=python)
        self._scratch = scratch or Path(tempfile.gettempdir())
        self._patience = Patience(shell, timeout, at_once)
        self._call_wait = min(2, timeout / 4)
        self._unread_logs: set[str] = set()
        self._adding_tools = threading.Lock()
        self._uploads, self._has_pieces = Uploads(), False
        self._has_inputs = False

    def survey(
        self,
        jobs: Collection[str],
        everything: bool = False,
        health: HealthQuery | None = None,
        tend: bool = False,
        newer_than: int | None = None,
    ) -> HostReport | Unreadable:
        probe = hardware_probe(self._tuning, health or HealthQuery())
        named = sorted(job for job in jobs if JOB_ID.fullmatch(job))
        # The names go through the input, as there may be more than a command line holds.
        which = "all" if everything else "open" if newer_than is None else newer_than
        call = f"read -r named\nsurvey {which} $named\n"
        gateways = _PROXIES % ("tend" if tend else "") + survey_script()
        answer = self._ask(
            self._library() + (_TEND if tend else "") + probe + gateways + call,
            " ".join(named).encode(),
        )
        if isinstance(answer, Unreadable):
            return answer
        self._has_pieces |= "has_pieces" in answer.facts
        self._has_inputs |= "has_inputs" in answer.facts
        for job_id in answer.unwatched if tend else ():
            self._act_on(job_id, "watch_again")
        report = read_survey(answer)
        if isinstance(report, Unreadable):
            return report
        return dataclasses.replace(report, host_key=self._shell.host_key, jump_key=self._shell.jump_key)

    def join(self, mark: str) -> Outcome:
        return self._act(self._library() + scripts.command("join_host", json.dumps(mark)))

    def share_key(self, job_id: str, job_folder: str | None) -> RankKey | Unreadable:
        call = scripts.command("share_key", job_id, job_folder or "")
        answer = self._ask(self._library() + call, f"{ranks.new_seed()}\n".encode())
        return answer if isinstance(answer, Unreadable) else read_rank_key(answer)

    def start(self, job: JobSpec, payload: Payload) -> Outcome:
        return self._send(job, payload, "start")

    def line_up(self, request: LineUp, payload: Payload) -> Outcome:
        # A scan reads only as far as the first of `after` that has not ended, and that is most likely the last.
        waits = [*(("needs", one) for one in request.needs), *(("after", one) for one in reversed(request.after))]
        if invalid := [one for _, one in waits if not JOB_ID.fullmatch(one)]:
            return Refused("invalid", f"{invalid[0]!r} is not a job id")
        order = "".join(f"\n{relation} {one}" for relation, one in waits)
        checks = self._others() + scripts.assignments(**probe_limits(self._tuning))
        return self._send(request.job, payload, "line_up", order, checks)

    def _send(self, job: JobSpec, payload: Payload, function: str, *arguments: str) -> Outcome:
        if not JOB_ID.fullmatch(job.label.id):
            return Refused("invalid", f"{job.label.id!r} is not a job id")
        try:
            bundle = pack(job, payload, self._deployment, self._tuning)
        except InvalidJob as error:
            return Refused("invalid", str(error))
        if use := python_tools.python_use(job):
            self.add_tools(job.python or "", use, job.label.id)
        script = self._library() + scripts.command(
            function, job.label.id, *arguments, job.label.serial, *job.label.gpus
        )

        def upload(lacking: Collection[str]) -> Receipt:
            answer = self._ask(script, bundle.tar(lacking).as_input(), job.label.id)
            facts = answer.facts if isinstance(answer, Answer) else {}
            return Receipt(outcome_of(answer), facts.get("stored_piece", ()), facts.get("lacking_piece", ()))

        return self._uploads.send(bundle.pieces.shared, upload)

    def withdraw(self, job_id: str) -> Outcome:
        return self._act_on(job_id, "withdraw")

    def stop(self, job_id: str) -> Outcome:
        return self._act_on(job_id, "stop")

    def set_limits(self, job_id: str, limits: Limits) -> Outcome:
        return self._act_on(job_id, "set_limits", limits_line(limits))

    def collect(self, job_id: str) -> Outcome:
        if job_id in self._unread_logs:  # or a job whose log always hangs could never be collected
            self._patience.excuse(job_id)
        return self._act_on(job_id, "collect")

    def outboxes(self, label: JobLabel) -> list[ShellOutbox]:
        prelude = self._library(scripts.TRANSFER_CALLS) + scripts.command("open_outputs", label.id)
        shell = self._patience.shell_for(label.id)
        return [ShellOutbox(shell, prelude, label.outputs, self._scratch, label.rank, wait=self._call_wait)]

    def inboxes(self, job: JobSpec) -> list[ShellInbox]:
        self._has_inputs = True
        prelude = self._library(scripts.TRANSFER_CALLS) + scripts.command("open_inputs", job.label.id)
        return [ShellInbox(self._patience.shell_for(job.label.id), prelude, self, wait=self._call_wait)]

    def arm(self, idle_limit: float | None) -> Outcome:
        return self._act(arm_script(self._deployment, self._root, idle_limit))

    def serve(self, config: ProxyConfig, secrets: Mapping[str, str]) -> Outcome:
        from reconciler.hosts.gateway import calls

        try:
            script, upload = calls.serve(config, secrets)
        except calls.InvalidGateway as error:
            return Refused("invalid", str(error))
        answer = self._ask(self._library(("base",)) + script, upload)
        outcome = outcome_of(answer)
        if not (isinstance(answer, Answer) and isinstance(outcome, Done)):
            return outcome
        # Another call may have ended the gateway since.
        return Done(reports[0]) if (reports := answer.proxies()) else Unknown("the host said nothing of the gateway")

    def stop_serving(self, gateway: str) -> Outcome:
        from reconciler.hosts.gateway import calls

        try:
            return self._act(self._library(("base",)) + calls.stop_serving(gateway))
        except calls.InvalidGateway as error:
            return Refused("invalid", str(error))

    def grant(self, grants: tuple[Grant, ...]) -> Outcome:
        try:
            return self._act(self._library(("base",)) + grant_script(grants))
        except InvalidGrant as error:
            return Refused("invalid", str(error))

    def read_proxy_log(self, gateway: str) -> bytes | Unreadable:
        from reconciler.hosts.gateway import calls

        try:
            return self._run(self._library(("base",)) + calls.read_log(gateway))
        except calls.InvalidGateway as error:
            return Unreadable(str(error))

    def read_log(self, job_id: str, offset: int = 0) -> LogChunk | Unreadable:
        output = self._read_from(job_id, self._library() + scripts.command("read_log", job_id, offset, _LOG_CHUNK))
        return output if isinstance(output, Unreadable) else read_log_chunk(output)

    def read_metrics(self, job_id: str) -> bytes | Unreadable | None:
        call = (
            f'file=$root/jobs/{job_id}/metrics\n[ ! -e "$file" ] || {{ echo found && tail -c {_LOG_CHUNK} "$file"; }}\n'
        )
        output = self._read_from(job_id, self._library(("base",)) + call)
        if isinstance(output, Unreadable):
            return output
        return output.removeprefix(b"found\n") if output else None

    def shell_command(self, job_id: str) -> str:
        """A script that, given a terminal on the host, opens a shell in the job and counts as activity."""
        return self._library() + scripts.command("open_shell", job_id)

    def find_work(self, job_id: str) -> tuple[str | None, str | None] | Unreadable:
        """The job's working folder on the host, or else the name of its container."""
        answer = self._ask(self._library() + scripts.assemble("place") + scripts.command("find_work", job_id), b"")
        return answer if isinstance(answer, Unreadable) else (answer.first("folder"), answer.first("container"))

    def close(self) -> None:
        """Unused code and inputs go only now, as a job that this pass starts may need what one that it collects had."""
        if self._has_pieces or self._uploads.stored or self._has_inputs:
            script = self._library() + 'drop_unused_pieces "$root/pieces"\n'
            script += (scripts.assemble("transfer_calls") + "drop_unused_inputs\n") * self._has_inputs
            wait([in_background(lambda: self._run(script))], _LAST_CALL)
        self._shell.close()

    def add_tools(self, python: str, use: str, job_id: str | None = None) -> None:
        """A failure is left for the job to find, as it may do without them."""
        with self._adding_tools:
            answer = self._ask(
                self._library() + scripts.command("find_lacks", python, use, python_tools.uv_version()), b"", job_id
            )
            for lack in () if isinstance(answer, Unreadable) else answer.facts.get("lacks", ()):
                if tool := python_tools.tool_for(lack):
                    self._ask(self._library() + scripts.command("add_tool", tool[0]), tool[1])

    def _others(self) -> str:
        return "above=${root%/*} below=\n" if self._root else "above=$HOME/.reconciler below=/${root##*/}\n"

    def _library(self, names: tuple[str, ...] = scripts.CALLS) -> str:
        root = scripts.set_root(self._deployment, self._root)
        waits = scripts.assignments(call_wait=self._call_wait, ticks=math.ceil(20 * self._call_wait))
        return scripts.assemble(*names) + root + self._others() + waits

    def _act_on(self, job_id: str, function: str, *arguments: str) -> Outcome:
        if not JOB_ID.fullmatch(job_id):
            return Refused("invalid", f"{job_id!r} is not a job id")
        return self._act(self._library() + scripts.command(function, job_id, *arguments), job_id)

    def _act(self, script: str, job_id: str | None = None) -> Outcome:
        answer = self._ask(script, b"", job_id)
        if isinstance(answer, Answer) and answer.first("lacks") == "watcher":  # its folder was deleted
            answer = self._ask(script, scripts.assemble(*scripts.PROGRAMS["watch.sh"]).encode(), job_id)
        return outcome_of(answer)

    def _ask(self, script: str, stdin: bytes | Content, job_id: str | None = None) -> Answer | Unreadable:
        output = self._run(script + SAY_NOW, stdin, job_id)
        return output if isinstance(output, Unreadable) else read_answer(output)

    def _read_from(self, job_id: str, script: str) -> bytes | Unreadable:
        if not JOB_ID.fullmatch(job_id):
            return Unreadable(f"{job_id!r} is not a job id")
        output = self._run(script, job_id=job_id)
        if isinstance(output, Unreadable) and not isinstance(output, PutOff):
            self._unread_logs.add(job_id)
        return output

    def _run(self, script: str, stdin: bytes | Content = b"", job_id: str | None = None) -> bytes | Unreadable:
        try:
            result = self._patience.run(f"echo {_GREETING}\n{script}", stdin, job_id)
        except NotSent as error:
            return PutOff(str(error))
        except ShellError as error:
            return error.problem
        _, greeted, output = result.stdout.partition(f"{_GREETING}\n".encode())
        if result.status or not greeted:
            return Unreadable(f"a command on the host {result.failure()}")
        return output
