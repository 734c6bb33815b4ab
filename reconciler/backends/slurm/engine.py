"""The engine's calls, each made of one or two commands of `login.sh`."""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reconciler.artifacts.places import Inbox, Outbox
from reconciler.backends.slurm import checks, submission
from reconciler.backends.slurm.cluster import Cluster, Unsupported, WrongSetting, parse_cluster
from reconciler.backends.slurm.jobs import encode_label, encode_result, parse_jobs
from reconciler.backends.slurm.problems import advice_for_refusal, in_plain_words
from reconciler.backends.slurm.sizing import fair_size, least_size
from reconciler.backends.slurm.transfers import HeldInbox, outboxes_of
from reconciler.content import Content
from reconciler.core.model.findings import Finding
from reconciler.core.model.outcomes import Done, Outcome, RefusalKind, Refused, Unknown
from reconciler.core.model.reports import EngineQuery, EngineReport, JobReport, Unreadable
from reconciler.core.model.requests import JobLabel, JobSpec, Workload
from reconciler.hosts import scripts
from reconciler.hosts.host import ShellHost
from reconciler.hosts.protocol import LogChunk, Payload, ShellError, ShellTimeout, StreamingShell
from reconciler.hosts.python_tools import python_use
from reconciler.hosts.uploads import Receipt, Uploads
from reconciler.spec.settings import SlurmSettings

TIMEOUT = 90  # Slurm's commands themselves wait up to a minute for a busy controller
DOWNLOAD_TIMEOUT = 300
LOG_CHUNK = 1 << 20
KEEP_DAYS = 14
CANCEL_PAUSES = (0.1, 0.3, 0.6, 1.0)

NO_REPLY = r"timed out|zero bytes|unable to contact|communication|connection|socket|protocol|I/O error"
REFUSALS: tuple[tuple[str, RefusalKind], ...] = (
    (r"reservation", "reservation"),
    (r"violates accounting|QOS\w*(Max|Grp)|Assoc(Max|Grp)", "quota"),
    (r"temporarily|try again", "throttled"),
    (r"inactive or drain", "busy"),
    (r"invalid account|denied|not permitted", "denied"),
)


class _Failed(ShellError):
    """A command ran, and failed."""

    def __init__(self, problem: Unreadable, said: str) -> None:
        super().__init__(problem)
        self.said = said


class SlurmEngine:
    def __init__(
        self, shell: StreamingShell, deployment: str, settings: SlurmSettings, env: Mapping[str, str], scratch: Path
    ) -> None:
        self._shell = shell
        self._scratch = scratch
        self._hung: ShellTimeout | None = None
        self._deployment = deployment
        self._settings = settings
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        self._script = exports + scripts.assemble("pieces") + submission.script("login.sh")
        self._uploads = Uploads()

    def survey(self, query: EngineQuery) -> EngineReport | Unreadable:
        try:
            scope = "all" if query.everything else "open" if query.newer_than is None else str(query.newer_than)
            jobs = self._look(scope, *query.jobs)
            cluster = self._cluster()
        except ShellError as error:
            return error.problem
        return EngineReport(cluster.account, cluster.nodes, tuple(jobs.values()), features=cluster.features)

    def check(self, regions: tuple[str, ...]) -> list[Finding]:
        try:
            return [*checks.findings_in(self._lines("check", *checks.options_to_try(self._settings)))]
        except ShellError as error:
            return [Finding("rights", "unknown", f"{error}; try `sbatch --test-only` there")]

    def submit(self, workload: Workload, payload: Payload) -> Outcome:
        label, share = workload.job.label, workload.job.share
        try:
            if report := self._find(label.id):
                return Done(report)
            cluster = self._cluster()
            submission.check(workload.job, cluster)
            job_input = submission.input_of(workload, payload, cluster)
            self._stage(label, job_input)
            self._supply_python(workload.job, cluster)
            outcome = self._sbatch(label.id, submission.sbatch_options(workload, cluster, self._settings))
            # A site may limit CPUs or memory in ways that show only when it refuses a job.
            least = least_size(share)
            is_refused = isinstance(outcome, Refused) and outcome.kind in ("invalid", "quota")
            if is_refused and least != fair_size(share, label.blocks, cluster):
                self._stage(label, job_input)
                return self._sbatch(label.id, submission.sbatch_options(workload, cluster, self._settings, least))
            return outcome
        except Unsupported as reason:
            return Refused("invalid", str(reason))
        except ShellError as error:
            return Unknown(str(error))

    def cancel(self, job_id: str) -> Outcome:
        try:
            self._call("cancel", job_id)
            for pause in CANCEL_PAUSES:
                time.sleep(pause)
                report = self._find(job_id)
                if report and report.phase == "ended":
                    break
        except ShellError as error:
            return Unknown(str(error))
        return Done(report) if report else Unknown(f"Slurm: cancelling {job_id} left no tombstone")

    def read_log(self, job_id: str, rank: int = 0, offset: int = 0) -> LogChunk | Unreadable:
        try:
            chunk = self._read_log(job_id, rank, offset)
            # A job that was killed outright leaves no verdict, so only the queue can say that it is over.
            if not chunk.data and not chunk.ended and (report := self._find(job_id)) and report.phase == "ended":
                return self._read_log(job_id, rank, chunk.offset, over=True)
        except ShellError as error:
            return error.problem
        return chunk

    def collect(self, job_id: str) -> Outcome:
        try:
            if report := self._find(job_id):
                if report.phase != "ended":
                    return Refused("busy", f"{job_id} has not ended")
                self._call("collect", job_id, encode_result(report), str(KEEP_DAYS), str(int(time.time())))
        except ShellError as error:
            return Unknown(str(error))
        return Done()

    def outboxes(self, label: JobLabel) -> Sequence[Outbox]:
        return outboxes_of(self._shell, self._deployment, label, self._lines("outboxes", label.id), self._scratch)

    def inboxes(self, job: JobSpec) -> Sequence[Inbox]:
        return [HeldInbox(self._shell, self._deployment, job.label.id, self._call)]

    def close(self) -> None:
        self._shell.close()

    def _stage(self, label: JobLabel, job_input: submission.Input) -> None:
        def upload(lacking: Collection[str]) -> Receipt:
            stdin = job_input.tar(lacking).as_input()
            lines = self._lines("stage", label.id, encode_label(label), str(label.serial), stdin=stdin)
            return Receipt(Done(), lines["stored_piece"], lines["lacking_piece"])

        self._uploads.send(job_input.pieces.shared, upload)

    def _supply_python(self, job: JobSpec, cluster: Cluster) -> None:
        if use := python_use(job):
            ShellHost(self._shell, self._deployment, f"{cluster.root}/.shared").add_tools(job.python or "", use)
        if job.python and not job.image:
            try:
                self._call("check_python", job.label.id, timeout=DOWNLOAD_TIMEOUT)
            except _Failed as error:
                self._call("withdraw", job.label.id)
                reason = error.said.rpartition("reconciler: ")[2].replace("this host", "the login node")
                raise Unsupported(reason) from None

    def _sbatch(self, job_id: str, options: Sequence[str]) -> Outcome:
        complaint, said = "Slurm took the job but does not show it", ""
        try:
            self._call("submit", job_id, *options)
        except _Failed as error:
            complaint, said = str(error), error.said
        # Whatever sbatch said, the queue knows better.
        if report := self._find(job_id):
            return Done(report)
        if "sbatch: " not in said or re.search(NO_REPLY, said, re.IGNORECASE):
            return Unknown(complaint)
        with suppress(ShellError):
            self._call("withdraw", job_id)
        kinds = [kind for pattern, kind in REFUSALS if re.search(pattern, said, re.IGNORECASE)]
        return Refused(kinds[0] if kinds else "invalid", complaint + advice_for_refusal(said))

    def _read_log(self, job_id: str, rank: int, offset: int, over: bool = False) -> LogChunk:
        header, _, data = self._call("log", job_id, str(rank), str(offset), str(LOG_CHUNK)).partition(b"\n")
        start, size, has_verdict = header.split()
        end = int(start) + len(data)
        return LogChunk(data, end, (over or has_verdict == b"yes") and end >= int(size))

    def _cluster(self) -> Cluster:
        try:
            return parse_cluster(self._lines("cluster"), self._settings.partition, self._settings.constraint)
        except WrongSetting as error:
            raise ShellError(Unreadable(f"Slurm: {error}")) from None
        except (LookupError, ValueError) as error:
            raise ShellError(Unreadable(f"Slurm: cannot make sense of its nodes: {error!r}")) from None

    def _find(self, job_id: str) -> JobReport | None:
        return self._look("only", job_id).get(job_id)

    def _look(self, scope: str, *job_ids: str) -> dict[str, JobReport]:
        try:
            return parse_jobs(self._lines("look", scope, *job_ids), self._deployment)
        except (LookupError, TypeError, ValueError) as error:
            raise ShellError(Unreadable(f"Slurm: a job folder under ~/.reconciler is damaged: {error!r}")) from None

    def _lines(self, *command: str, stdin: bytes | Content = b"") -> Mapping[str, list[str]]:
        """A command's output, sorted by the word that each line starts with."""
        lines = defaultdict(list)
        for line in self._call(*command, stdin=stdin).decode(errors="replace").split("\n"):
            tag, _, rest = line.partition(" ")
            lines[tag].append(rest)
        return lines

    def _call(self, *command: str, stdin: bytes | Content = b"", timeout: float = TIMEOUT) -> bytes:
        script = f"set -- {shlex.join([self._deployment, *command])}\n{self._script}"
        if self._hung:  # an engine lives for one pass, which is to lose one time-out at most
            raise self._hung
        try:
            done = self._shell.run(script, stdin, timeout)
        except ShellTimeout as error:
            self._hung = error if timeout == TIMEOUT else None
            raise
        if done.status != 0:
            errors = done.stderr.decode(errors="replace").strip()
            said = "; ".join(errors.splitlines()[-4:]) or f"`{command[0]}` ended with status {done.status}"
            raise _Failed(in_plain_words(errors, self._settings) or Unreadable(f"Slurm: {said}"), said)
        return done.stdout
