"""A standby on a real sshd: what it races with, what it inherits, and what it leaves behind."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from reconciler.core.model.outcomes import Done
from reconciler.core.model.requests import Limits, Secret, Share
from reconciler.hosts.host import ShellHost
from reconciler.hosts.protocol import Payload
from reconciler.hosts.ssh.shell import SshShell
from tests.hosts.jobs import FOREVER, Rig, command_lines_holding, files_holding, is_alive, job, start_as_released
from tests.testbed.disks import fill, mounted
from tests.testbed.gpus import nvidia_smi
from tests.testbed.processes import eventually
from tests.testbed.sshd import SshHost

pytestmark = pytest.mark.needs("sshd", "ps")
SECRET = "standby-" + os.urandom(8).hex()


class Machine(Rig):
    def __init__(self, server, root):
        super().__init__(root, SshShell(server.address))
        self.server, self.ledger = server, server.home / "ledger"
        self.ledger.touch()

    def standby(self, *after, script="true", **fields):
        spec = job(f"echo ${{RECONCILER_JOB%% *}} >>{self.ledger}; {script}", env={"S": (Secret("S"),)}, **fields)
        self.line_up(spec, after, payload=Payload({"S": SECRET}))
        return spec

    def runs(self, spec):
        return self.ledger.read_text().split().count(spec.label.id)

    def pause_at(self, program, pattern):
        """Holds a program whose arguments match until `resume`. Gives a function that waits for its process id."""
        paused, go = self.server.home / "paused", self.server.home / "go"
        wait = f"echo $$ >{paused}; until [ -e {go} ]; do sleep 0.05; done"
        self.server.install(program, f'case "$*" in {pattern}) {wait} ;; esac; exec {shutil.which(program)} "$@"')
        return lambda: int(eventually(lambda: paused.exists() and paused.read_text()))

    def resume(self):
        (self.server.home / "go").touch()

    def await_quiet(self):
        """One look may miss both sides of a hand-over."""
        eventually(lambda: not any(command_lines_holding(f"{self.root}/jobs/") for _ in range(2)), "scripts to end")

    def has_secrets(self):
        return bool(files_holding(SECRET, self.root))


def environment_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return {entry for entry in entries if not entry.startswith(("OLDPWD=", "SHLVL=", "_="))}


@pytest.fixture
def machine(tmp_path):
    with SshHost() as server:
        machine = Machine(server, tmp_path / "roots/acme")
        with closing(machine.host):
            yield machine


def test_a_line_starts_behind_a_job_of_the_first_release(machine):
    go = machine.server.home / "go"
    start_as_released(machine, old := job(f"until [ -e {go} ]; do sleep 0.02; done"))
    eventually((machine.folder(old) / "running").exists)
    first = machine.standby(old)
    second = machine.standby(old, first)
    assert machine.runs(first) == 0
    go.touch()
    assert (machine.ended(second).exit_code, machine.runs(first), machine.runs(second)) == (0, 1, 1)
    machine.await_quiet()


def test_a_withdrawal_that_races_with_the_start_tells_the_truth(machine):
    for delay in (0, 0.02, 0.06):
        go = machine.server.home / f"go-{delay}"
        machine.start(first := job(f"until [ -e {go} ]; do sleep 0.02; done"))
        spec = machine.standby(first)
        go.touch()
        eventually((machine.folder(first) / "outcome").exists)
        time.sleep(delay)
        report = machine.host.withdraw(spec.label.id).result
        machine.await_quiet()
        assert machine.runs(spec) == (0 if report.ending == "never-started" else 1)
        assert machine.report(spec).ending == ("exited" if machine.runs(spec) else "never-started")
        assert not machine.has_secrets()


def test_a_withdrawal_beats_a_start_at_its_last_step_and_the_next_takes_the_place(machine):
    first = job("true")
    spec = machine.standby(first)
    behind = machine.standby(first, spec)
    assert machine.has_secrets() and not command_lines_holding(SECRET)
    assert all(path.stat().st_mode & 0o077 == 0 for path in files_holding(SECRET, machine.root))
    paused = machine.pause_at("ln", f"*{spec.label.id}/claim")
    machine.start(first)
    paused()
    (machine.server.bin / "ln").unlink()
    assert machine.host.withdraw(spec.label.id).result.ending == "never-started"
    machine.resume()
    machine.await_quiet()
    assert (machine.runs(spec), machine.runs(behind), machine.has_secrets()) == (0, 1, False)


def test_a_line_up_that_a_withdrawal_overtakes_leaves_nothing(machine):
    paused = machine.pause_at("mv", "*/standby\\ *")
    with ThreadPoolExecutor(1) as pool:
        lining_up = pool.submit(machine.standby)
        paused()
        (folder,) = (machine.root / "jobs").iterdir()
        machine.host.withdraw(folder.name)
        machine.resume()
    assert machine.report(lining_up.result()).ending == "never-started"
    assert (machine.runs(lining_up.result()), machine.has_secrets()) == (0, False)


@pytest.mark.parametrize(("program", "file", "ending"), [("ln", "claim", "never-started"), ("mv", "spec", "lost")])
def test_a_starter_that_is_killed_before_or_after_its_claim_runs_nothing(machine, program, file, ending):
    spec = machine.standby(first := job("true"))
    paused = machine.pause_at(program, f"*{spec.label.id}/{file}")
    machine.start(first)
    os.killpg(os.getpgid(paused()), signal.SIGKILL)
    machine.resume()
    machine.await_quiet()
    assert machine.host.withdraw(spec.label.id).result.ending == ending
    assert machine.host.collect(spec.label.id) == Done()
    machine.await_quiet()
    assert (machine.runs(spec), machine.has_secrets()) == (0, False)


def test_the_next_pass_finishes_a_withdrawal_that_was_killed(machine):
    spec = machine.standby(job("true"))
    machine.server.install("rm", f'case "$*" in *standby*) kill -9 $PPID; exit ;; esac; exec {shutil.which("rm")} "$@"')
    assert not isinstance(machine.host.withdraw(spec.label.id), Done) and machine.has_secrets()
    (machine.server.bin / "rm").unlink()
    assert machine.host.survey((), tend=True).jobs == ()
    assert (machine.report(spec).ending, machine.has_secrets()) == ("never-started", False)


def test_nothing_that_was_lined_up_before_a_restart_starts(machine):
    spec = machine.standby(first := job("true"))
    order = machine.folder(spec) / "standby/order"
    order.write_text("an-earlier-boot\n" + order.read_text().partition("\n")[2])
    machine.start(first)
    machine.await_quiet()
    assert (machine.report(spec).phase, machine.report(spec).message) == ("standby", "the machine was restarted")
    assert machine.host.stop(spec.label.id).result.ending == "never-started"
    assert not machine.has_secrets()


def test_nothing_starts_behind_a_job_that_a_shutdown_ended_or_on_a_machine_that_is_closing(machine):
    machine.start(first := job("echo up; exec sleep 600"))
    spec = machine.standby(first)
    machine.await_log(first, "up")
    for role in ("supervisor", "job"):
        os.kill(machine.pid(first, role), signal.SIGTERM)
    machine.await_quiet()
    shutil.copy("/proc/sys/kernel/random/boot_id", machine.root / "closing")
    reports = [machine.report(one) for one in (spec, machine.standby())]
    assert [(one.phase, "shut" in one.message) for one in reports] == [("standby", True)] * 2


def test_a_gpu_that_is_unwell_or_has_gone_to_another_deployment_keeps_its_standby_unstarted(machine):
    gpus, first = nvidia_smi(machine.server.bin, 3), job("true")
    specs = [machine.standby(first, gpus=(gpu,), share=Share(1, 1, 1, "nvidia")) for gpu in gpus.ids]
    gpus.damage(0, "uncorrectable")
    with closing(Rig(machine.root.with_name("other"))) as other:
        other.start(job(FOREVER, gpus=gpus.ids[1:2], env={"CUDA_VISIBLE_DEVICES": "1"}))
        machine.start(first)
        machine.await_quiet()
    assert [machine.runs(spec) for spec in specs] == [0, 0, 1]
    assert "memory error" in machine.report(specs[0]).message
    assert "deployment other holds" in machine.report(specs[1]).message


def test_a_watcher_starts_the_next_job_which_inherits_nothing(machine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "of-the-first")
    Rig(machine.root).start(first := job(FOREVER, limits=Limits(stop_grace=0)))
    spec = machine.standby(first, script=FOREVER, limits=Limits(stop_grace=600))
    machine.await_log(first, "up")
    machine.kill(first, "supervisor")
    machine.host.stop(first.label.id)
    machine.until(spec, lambda report: report.phase == "running")
    machine.await_log(spec, "up")
    eventually(lambda: not is_alive(machine.pid(first, "watcher")))
    supervisor = machine.pid(spec, "supervisor")
    assert os.getsid(supervisor) == supervisor
    machine.start(started := job(FOREVER, limits=Limits(stop_grace=0)))
    assert environment_of(supervisor) == environment_of(machine.pid(started, "supervisor"))
    machine.host.stop(spec.label.id)
    assert machine.ended(spec).exit_code == 130


def test_a_survey_waits_for_a_start_in_progress(machine):
    spec = machine.standby(first := job("true"))
    paused = machine.pause_at("ln", f"*{spec.label.id}/claim")
    machine.start(first)
    paused()
    claimed = f"touch {machine.server.home}/go; until [ -e {machine.folder(spec)}/spec ]; do :; done"
    machine.server.install(
        "sleep", f'[ "$1" != 0.05 ] || [ $PPID = {paused()} ] || {{ {claimed}; }}; exec {shutil.which("sleep")} "$1"'
    )
    assert machine.report(spec).phase != "standby"
    machine.await_quiet()


def test_a_job_whose_folder_was_deleted_is_not_taken_for_one_that_never_ran(machine):
    spec = machine.standby()
    machine.await_quiet()
    shutil.rmtree(machine.folder(spec))
    report = machine.host.withdraw(spec.label.id).result
    assert (report.ending, report.label, machine.runs(spec)) == ("lost", spec.label, 1)


@pytest.mark.needs("Mounts")
def test_a_withdrawal_needs_no_room(machine, tmp_path):
    with mounted(tmp_path / "disk", "2m"):
        machine.root = tmp_path / "disk/acme"
        machine.host = ShellHost(SshShell(machine.server.address), "acme", str(machine.root))
        spec = machine.standby(job("true"))
        shutil.rmtree(machine.root / "reserve")
        fill(machine.root)
        for job_id in ("never-seen", spec.label.id):
            report = machine.host.withdraw(job_id).result
            assert (report.ending, report.collected) == ("never-started", True)
        assert not machine.has_secrets()
        machine.host.close()
