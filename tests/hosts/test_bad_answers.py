"""Hosts that hang, chatter or answer by halves."""

import pytest

from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import Unreadable
from reconciler.core.model.requests import Limits
from reconciler.hosts.host import ShellHost
from reconciler.hosts.local import LocalShell
from reconciler.hosts.protocol import Payload, ShellError
from tests.hosts.jobs import job


def test_a_host_that_does_not_answer_gives_unknowns_and_raises_nothing():
    problem = Unreadable("no answer")

    class Silent(LocalShell):
        def run(self, script, stdin=b"", timeout=None):
            assert timeout is not None
            raise ShellError(problem)

    host = ShellHost(Silent(), "acme")
    assert host.survey([]) == host.read_log("a") == problem
    calls = [host.join("m"), host.start(job("true"), Payload()), host.stop("a"), host.collect("a"), host.arm(None)]
    assert {*calls, host.set_limits("a", Limits())} == {Unknown("no answer")}


def test_a_chatty_login_is_ignored_and_half_an_answer_is_not_believed(rigs):
    class Chatty(LocalShell):
        keep = None

        def run(self, script, stdin=b"", timeout=None):
            result = super().run(f"echo 'job welcome'\n{script}", stdin, timeout)
            return result._replace(stdout=result.stdout[: self.keep])

    rig, spec = rigs(shell := Chatty()), job("echo hello")
    assert rig.output(spec) == "hello\n"
    assert len(rig.survey().jobs) == 1
    shell.keep = -30
    assert isinstance(rig.host.survey([]), Unreadable)


def test_a_long_error_is_cut_between_words():
    said = LocalShell().run(f"echo {'abcdefg ' * 99}last >&2; exit 3").failure()
    assert said == f"failed with status 3: ... {'abcdefg ' * 49}last"


def test_the_local_shell_gives_up_on_a_script_that_hangs():
    with pytest.raises(ShellError, match="did not answer"):
        LocalShell().run("sleep 600", timeout=0.1)
