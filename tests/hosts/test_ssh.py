"""Running scripts over real sshd, on good days and bad."""

import os
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import paramiko
import pytest
from paramiko.common import MSG_CHANNEL_DATA, MSG_CHANNEL_EOF

from reconciler.hosts.protocol import ShellError
from reconciler.hosts.ssh.shell import SshShell
from tests.programs import program
from tests.testbed.namespaces import Network
from tests.testbed.processes import eventually, free_port
from tests.testbed.sshd import SshHost, behind_jump, ssh_folder  # noqa: F401

pytestmark = pytest.mark.usefixtures("ssh_folder")
AWKWARD = 'it\'s "100%s" $HOME `id` \\n \\\\ !! é\n\tsecond line'


@pytest.fixture(scope="module")
def host():
    with SshHost() as host:
        yield host


@pytest.fixture
def shell(host):
    with closing(SshShell(host.address)) as shell:
        yield shell


def failure(shell, script="true", **options):
    with pytest.raises(ShellError) as caught:
        shell.run(script, **options)
    assert "\n" not in caught.value.problem.message
    return caught.value.problem


@pytest.mark.needs("sshd")
def test_a_script_gives_its_status_and_both_streams(shell):
    assert shell.run('cat; echo "$#" >&2; exit 7', b"\0\xff") == (7, b"\0\xff", b"0\n")


@pytest.mark.needs("sshd")
def test_large_streams_do_not_stall_each_other(shell):
    data = os.urandom(6 << 20)
    assert shell.run("head -c 5000000 /dev/zero >&2; cat", data) == (0, data, bytes(5_000_000))


@pytest.mark.needs("sshd")
def test_a_script_may_leave_its_input_unread(shell):
    assert shell.run("echo early", bytes(8 << 20)).stdout == b"early\n"


@pytest.mark.needs("sshd")
def test_a_script_too_long_for_a_command_line_still_gets_its_input(shell):
    assert shell.run(f"# {'é' * 70_000}\ncat", b"input").stdout == b"input"


@pytest.mark.needs("sshd")
def test_many_threads_share_one_connection(host, shell):
    before = host.logins()
    with ThreadPoolExecutor(24) as pool:
        outputs = list(pool.map(lambda n: shell.run(f"sleep 0.02; echo {n}").stdout, range(48)))
    assert list(map(int, outputs)) == list(range(48))
    assert host.logins() == before + 1


@pytest.mark.needs("sshd", "Guest", "root")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("bash", "dash", "tcsh", "fish")]
)
def test_neither_the_login_shell_nor_its_chatter_changes_a_script(name):
    with SshHost(login_shell=program(name)) as host, closing(SshShell(host.address)) as shell:
        (host.home / ".config/fish").mkdir(parents=True)
        for file in (".bashrc", ".cshrc", ".config/fish/config.fish"):
            (host.home / file).write_text("printf Welcome; sh -c 'printf Warning >&2'\n")
        assert shell.run(f'text={shlex.quote(AWKWARD)}\nprintf %s "$text"') == (0, AWKWARD.encode(), b"")


@pytest.mark.needs("sshd")
@pytest.mark.parametrize("stream", [1, 2])
def test_endless_output_is_given_up_and_its_host_is_not(shell, monkeypatch, stream):
    monkeypatch.setattr("reconciler.hosts.ssh.shell.LONGEST_ANSWER", 2**20)
    assert "printed over 1 MiB" in failure(shell, f"while echo {'x' * 999}; do :; done >&{stream}", timeout=60).message
    assert shell.run("echo on").stdout == b"on\n"


@pytest.mark.needs("sshd")
def test_an_account_without_a_shell_is_an_error_and_not_an_empty_answer():
    with SshHost(config=["ForceCommand echo Your password has expired"]) as host:
        assert "password has expired" in failure(SshShell(host.address)).message


@pytest.mark.needs("sshd", "Guest")
def test_root_is_not_needed():
    with SshHost(unprivileged=True) as host, closing(SshShell(host.address)) as shell:
        assert int(shell.run("touch ~/mine && id -u").stdout) > 0


@pytest.mark.needs("sshd")
def test_a_connection_that_died_while_idle_is_opened_again():
    with SshHost() as host, closing(SshShell(host.address)) as shell:
        shell.run("true")
        host.stop()
        host.start()
        assert shell.run("echo again").stdout == b"again\n"


@pytest.mark.needs("sshd")
def test_a_script_whose_connection_dies_is_not_run_again():
    with SshHost() as host, closing(SshShell(host.address)) as shell, ThreadPoolExecutor() as pool:
        problem = pool.submit(failure, shell, "echo ran >>~/runs; sleep 600")
        eventually((host.home / "runs").exists)
        host.stop()
        assert "went away" in problem.result().message
        assert (host.home / "runs").read_text() == "ran\n"


@pytest.mark.needs("sshd")
def test_a_slow_script_does_not_condemn_its_host(shell):
    assert "did not finish" in failure(shell, "sleep 600", timeout=0.2).message
    assert shell.run("true").status == 0


@pytest.mark.needs("sshd")
def test_a_host_that_hangs_on_connect_is_tried_once(host):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        shell = SshShell(host.but(port=silent.getsockname()[1]), timeout=0.3)
        problems = {failure(shell) for _ in range(3)}
        assert [(problem.cause, "no answer" in problem.message) for problem in problems] == [("unreachable", True)]
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


@pytest.mark.needs("sshd", "Network")
def test_a_host_that_is_cut_off_is_given_up_until_the_next_pass():
    with Network() as network, ThreadPoolExecutor() as pool:
        host = network.add_host()
        shell = SshShell(host.address, timeout=5)
        problem = pool.submit(failure, shell, "touch ~/began; sleep 600", stdin=bytes(8 << 20))
        eventually((host.home / "began").exists)
        network.cut(host)
        assert "no answer" in problem.result().message
        network.restore(host)
        assert failure(shell) == problem.result()
        with closing(SshShell(host.address)) as later:
            assert later.run("true").status == 0


@pytest.mark.needs("sshd")
def test_connections_that_sshd_drops_under_load_are_retried():
    with SshHost(config=["MaxStartups 1"]) as host, ThreadPoolExecutor() as pool:
        with socket.create_connection((host.hostname, host.port)) as earlier:
            earlier.recv(1)
            result = pool.submit(SshShell(host.address).run, "true")
            eventually(lambda: "MaxStartups" in host.log())
        assert result.result().status == 0


@pytest.mark.needs("sshd", "Network")
def test_hosts_behind_a_jump_host_share_one_connection_to_it():
    with behind_jump() as host, ThreadPoolExecutor() as pool:
        shells = [SshShell(host.address) for _ in range(4)]
        assert set(pool.map(lambda shell: shell.run("echo ~").stdout, shells)) == {f"{host.home}\n".encode()}
        assert (shells[0].host_key, shells[0].jump_key) == (host.host_key, host.jump.host_key)
        lost = SshShell(host.but(port=9))
        assert "through" in failure(lost).message
        for shell in [lost, *shells[1:]]:
            shell.close()
        assert shells[0].run("true").status == 0
        assert (host.jump.logins(), host.logins()) == (1, 4)
        shells[0].close()
        with closing(SshShell(host.address)) as later:
            later.run("true")
        assert host.jump.logins() == 2
        assert failure(SshShell(host.but(jump=None), timeout=0.3)).cause == "unreachable"


@pytest.mark.needs("sshd")
def test_a_closed_port_is_named(host):
    port = free_port()
    assert f"127.0.0.1:{port}: Connection refused" in failure(SshShell(host.but(port=port))).message


def test_a_server_that_is_not_ssh_leaves_nothing_on_the_terminal():
    code = """
import logging, socket, threading
from reconciler.core.model.machines import SshAddress
from reconciler.hosts.ssh.shell import ShellError, SshShell
logging.basicConfig(level=logging.INFO)
server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=lambda: server.accept()[0].sendall(b"SSH-nonsense\\n"), daemon=True).start()
try:
    SshShell(SshAddress(*server.getsockname()), timeout=2).run("true")
except ShellError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.startswith("cannot reach"), done.stderr) == (True, "")


@pytest.mark.needs("sshd")
def test_closing_a_test_host_ends_its_detached_jobs():
    with SshHost() as host, closing(SshShell(host.address)) as shell:
        job = Path("/proc", shell.run("setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!").stdout.decode().strip())
        host.stop()
        assert job.exists()
    assert not job.exists()


@pytest.mark.needs("sshd")
@pytest.mark.parametrize("stdin", [b"", b"unread", b"unread\n" * 3])
def test_input_that_a_slow_thread_sends_late_never_meets_a_closed_channel(host, shell, monkeypatch, stdin):
    send, late = paramiko.Transport._send_user_message, []

    def slowly(transport, message):
        if message.asbytes()[0] in (MSG_CHANNEL_DATA, MSG_CHANNEL_EOF):
            time.sleep(0.2)
            late.append(all(channel.closed for channel in transport._channels.values()))
        send(transport, message)

    monkeypatch.setattr(paramiko.Transport, "_send_user_message", slowly)
    assert shell.run("exit 3", stdin).status == 3
    assert late == [False] * (2 if stdin else 1)


@pytest.mark.needs("sshd")
def test_what_a_server_forbids_is_not_blamed_on_the_key():
    passwords_only = ["AuthenticationMethods password", "PasswordAuthentication yes"]
    with SshHost(config=passwords_only) as host, closing(SshShell(host.address)) as shell:
        assert failure(shell).message.endswith("it takes no keys, only password; allow keys in its sshd_config")
    with SshHost(config=["MaxSessions 0"]) as host, closing(SshShell(host.address)) as shell:
        assert "opens no session: Connect failed; see MaxSessions" in failure(shell).message
