"""Takes one machine through its life with ordinary passes, as a deployment of its own that is then destroyed.

Its repository, state and key are in one folder, which goes only once nothing is left in the cloud. So whatever ends
this process, `destroy` or the next `doctor --launch` can finish the work.
"""

import fcntl
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import yaml

from reconciler.core.admission import operations
from reconciler.core.admission.guards import Overrides
from reconciler.core.doctor import launch
from reconciler.core.model.findings import Finding, advised
from reconciler.core.model.machines import Offer
from reconciler.core.model.plans import Waiting
from reconciler.core.model.records import Event
from reconciler.core.observe.queries import cloud_queries
from reconciler.core.views.progress import Progress
from reconciler.errors import ReconcilerError, StateLocked
from reconciler.git.command import Git
from reconciler.loop.admission import Proposal
from reconciler.loop.apply import Writer, what_went_wrong
from reconciler.loop.home import cache_folder, home_folder
from reconciler.loop.one_pass import PassRequest, PassResult
from reconciler.loop.preview import preview
from reconciler.loop.workspace import Workspace
from reconciler.redaction import redact_urls
from reconciler.spec.desired import Desired
from reconciler.state import Database, read_state

_COMMITTER = (("user.name", "reconciler"), ("user.email", "doctor@reconciler.invalid"), ("commit.gpgSign", "false"))


def _with_notes(error: ReconcilerError) -> str:
    return "; ".join((str(error), *getattr(error, "__notes__", ())))


def _may_be_billed(problem: str) -> str:
    return f"a machine may still be billed: {problem}"


class Launch:
    def __init__(
        self,
        real: Desired,
        backend: str,
        timeout: float,
        on_step: Callable[[Finding], None],
        on_wait: Callable[[Waiting], None],
    ) -> None:
        """`timeout` is for the job to have run, and again for the machine to be gone."""
        self._real, self._backend, self._timeout = real, backend, timeout
        self._on_step, self._on_wait = on_step, on_wait
        self._name: str = launch.documents(real, backend, None)[0]["name"]
        self.folder: Path = home_folder() / self._name
        self._repository = self.folder / "doctor-repository"
        self._steps: list[Finding] = []
        self._endings: list[Finding] | None = None  # the pass that ends the job ends its machine, which is told after
        self.is_called_off = False  # which a signal handler may set

    @property
    def command(self) -> str:
        """Has every option that a variable could otherwise point at the real deployment."""
        options = ("--repo", str(self._repository), "--ref", "HEAD", "--path", "desired", "--state", "local")
        return shlex.join(("reconciler", "destroy", "--yes", *options))

    @property
    def is_unfinished(self) -> bool:
        return (self.folder / "state.db").exists()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps out another such command, and leaves no folder unless it has a state."""
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with (cache_folder() / f"{self._name}.lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StateLocked("another `doctor --launch` of this deployment is under way; wait for it") from None
            if any(self.folder.glob("*")) and not self._repository.exists():
                raise ReconcilerError(f"{self.folder} belongs to another deployment; set another RECONCILER_HOME")
            try:
                yield
            finally:
                if not self.is_unfinished:
                    self._remove_folder()

    def choose(self) -> Offer | None:
        """None if the cloud has a machine from an earlier try whose folder is lost, for `finish` to end."""
        self._commit(None)
        writer, proposal = self._open()
        found = preview(writer.workspace, proposal, writer.address, refresh=True)
        return None if launch.left_behind(found.world) else launch.chosen_offer(found.plan)

    def run(self, max_price: float) -> None:
        """Up to the end of the job. The caller has to `finish`, whatever comes of it."""
        self._commit(max_price)
        writer, proposal = self._open()
        self._endings = []

        def judge(latest: PassResult) -> Progress:
            self._tell_waits(latest)
            return Progress() if self.is_called_off else launch.work_left(latest.desired, latest.plan, time.time())

        try:
            result, progress = writer.keep_at(
                writer.apply(proposal), PassRequest(proposal.desired), judge, self._timeout
            )
        except ReconcilerError as error:
            self._fail(_with_notes(error), "see that this machine can reach it, or raise --timeout")
            return
        if result.plan.records.runs[launch.TASK].phase == "done":
            adapters = writer.workspace.connect(result.desired, writer.address)
            self._step(launch.judge_log(adapters.kept_log(self._job_of(writer))))
        elif not self.is_called_off:
            self._fail("; ".join(what_went_wrong(result, progress)), "mend that, and try again")

    def finish(self) -> bool:
        """Destroys it all, and says whether that is seen to be gone."""
        endings, self._endings = self._endings or [], None
        for step in dict.fromkeys(endings):
            self._step(step)
        try:
            problem = self._destroy()
        except ReconcilerError as error:
            problem = _may_be_billed(_with_notes(error))
        if problem:
            self._step(Finding("gone", "failed", advised(problem, f"run `{self.command}`, or `doctor --launch` again")))
            return False
        self._remove_folder()
        self._step(Finding("gone", "ok", f"the cloud lists no machine of {self._name}"))
        self._steps.clear()
        return True

    def _destroy(self) -> str | None:
        writer, proposal = self._open()
        afterwards = PassRequest(proposal.desired, only_endings=True, everywhere=True)
        request = replace(afterwards, operation=lambda desired, old, now: operations.destroy(desired, old, None, now))

        def judge(latest: PassResult) -> Progress:
            self._tell_waits(latest)
            return launch.ending_left(latest.desired, latest.world, latest.plan, latest.failed_calls, time.time())

        result, progress = writer.keep_at(writer.look_after(request), afterwards, judge, self._timeout)
        records, problems = result.world.records, "; ".join((*progress.stuck, *result.errors))
        [(backend, query)] = cloud_queries(result.desired, records, everywhere=True).items()
        cloud = writer.workspace.connect_apart(result.desired, writer.address).cloud(backend)
        if why := launch.why_not_gone(records, cloud.survey(query)):
            return _may_be_billed(problems or why)
        return f"no machine is left, but something else may be: {problems}" if problems else None

    def _commit(self, max_price: float | None) -> None:
        self._remove_folder()
        self.folder.mkdir(mode=0o700, parents=True)
        (self._repository / "desired").mkdir(parents=True)
        text = yaml.safe_dump_all(launch.documents(self._real, self._backend, max_price))
        (self._repository / "desired" / "doctor.yml").write_text(text)
        git, doing = Git(self._repository, config=_COMMITTER), f"make a repository in {self._repository}"
        git.init(doing, "sha1")
        git.run(doing, "add", "--force", "desired")
        git.run(doing, "commit", "--message", f"Try one machine of {self._backend}")

    def _open(self) -> tuple[Writer, Proposal]:
        workspace = Workspace(str(self._repository))
        proposal = workspace.propose(workspace.read(workspace.repository.resolve("HEAD")), Overrides(), revive=True)
        address = workspace.state_address(proposal.desired.settings)
        return Writer(workspace, address, "doctor", self._timeout, on_event=self._on_event), proposal

    def _job_of(self, writer: Writer) -> str:
        with read_state(writer.address) or Database() as database:
            return database.recent_jobs(1)[0].id

    def _remove_folder(self) -> None:
        """The repository goes last, as it shows whose folder this is."""
        for path in sorted(self.folder.glob("*"), key=lambda path: path == self._repository):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if self.folder.exists():
            self.folder.rmdir()

    def _on_event(self, event: Event) -> None:
        if (step := launch.step_of(event)) is None or step in self._steps:
            return
        if step.check == "terminate" and self._endings is not None:
            self._endings.append(step)
        else:
            self._step(step)

    def _tell_waits(self, result: PassResult) -> None:
        for waiting in result.plan.waiting:
            self._on_wait(waiting)

    def _fail(self, problem: str, remedy: str) -> None:
        self._step(Finding(launch.next_step(self._steps), "failed", advised(problem, remedy)))

    def _step(self, step: Finding) -> None:
        self._steps.append(step)
        self._on_step(
            step._replace(target=f"backend/{self._backend}", message=" ".join(redact_urls(step.message).split()))
        )
