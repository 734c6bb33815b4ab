"""What a person sees of `doctor --launch`: the price, the question, and each step."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from reconciler.cli.output import confirm, show
from reconciler.cli.signals import on_signals, tell
from reconciler.core.derived.backends import clouds_of, facts_of
from reconciler.core.doctor.launch import LEEWAY
from reconciler.core.model.findings import Finding
from reconciler.core.model.plans import Waiting
from reconciler.loop.doctor.launch import Launch
from reconciler.report import wording
from reconciler.report.terminal.doctor import finding_line
from reconciler.report.terminal.layout import page
from reconciler.spec.desired import Desired


class LaunchCommand:
    def __init__(self, desired: Desired, backend: str, timeout: float, as_json: bool) -> None:
        self._launch = Launch(desired, backend, timeout, self._on_step, self._on_wait)
        self._backend, self._as_json = backend, as_json
        cloud = clouds_of(desired)[backend]
        self._stays_billed = facts_of(desired, backend).shutdown == "bills" or not cloud.allows_self_shutdown
        self._told: set[tuple[str, str]] = set()
        self.findings: list[Finding] = []
        self.signal = 0
        self._leaves = False

    def run(self, yes: bool) -> None:
        launch = self._launch
        with launch.alone():
            if launch.is_unfinished and not self._finish_earlier():
                return
            if (offer := launch.choose()) is None and not self._finish_earlier():
                return
            if (offer := offer or launch.choose()) is None:
                raise click.ClickException("someone else is running `doctor --launch` for this deployment; wait for it")
            most = round(LEEWAY * offer.price, 4)
            price = f"{wording.offer(offer)} costs {wording.hourly(offer.price)}"
            self._on_step(Finding("price", "ok", price, f"backend/{self._backend}"))
            tell(f"If it cannot be had, another is taken for at most {wording.hourly(most)}.")
            if self._stays_billed:
                tell("a machine of this cloud cannot end its own charge, so let this command finish", "Warning")
            if not yes and not sys.stdin.isatty():
                raise click.ClickException("nothing was launched, as there is no terminal to ask on; pass --yes")
            if not yes:
                confirm("Launch it, run one job and terminate it?")
            tell(f"Should this command be killed, end the machine with:\n  {launch.command}")
            with self._ending_on_signals():
                try:
                    launch.run(most)
                finally:
                    if not self._leaves:
                        launch.finish()

    def _finish_earlier(self) -> bool:
        tell("An earlier `doctor --launch` did not finish, so what it left is ended first.")
        with self._ending_on_signals():
            return self._launch.finish() and not self.signal

    @contextmanager
    def _ending_on_signals(self) -> Iterator[None]:
        """The pass that is under way is left to end."""

        def handle(number: int, _: object) -> None:
            if number == self.signal == signal.SIGINT:
                self._leaves = True
                raise KeyboardInterrupt
            self.signal, self._launch.is_called_off = number, True
            with suppress(RuntimeError):  # the signal may have come in the middle of a line
                tell("Ending the machine first; a second Ctrl-C leaves at once.")

        try:
            with on_signals(handle):
                yield
        except KeyboardInterrupt:
            tell(f"a machine may still be billed; run `{self._launch.command}`", "Warning")
            raise click.exceptions.Exit(128 + signal.SIGINT) from None

    def _on_step(self, step: Finding) -> None:
        self.findings.append(step)
        with suppress(SystemExit, OSError):  # rich exits once nobody reads
            show(page([finding_line(step)]), stderr=self._as_json)

    def _on_wait(self, waiting: Waiting) -> None:
        if waiting.target.startswith("instance/") and (news := (waiting.code, waiting.message)) not in self._told:
            self._told.add(news)
            tell(waiting.message, "Waiting")
