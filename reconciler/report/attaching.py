"""What `attach` says before it opens its shell."""

from collections.abc import Iterator, Sequence

from reconciler.core.model.machines import SshAddress
from reconciler.core.model.records import Job
from reconciler.spec.runs import DevEnvironment, Run

_COMMANDS = {"vscode": "code", "cursor": "cursor", "windsurf": "windsurf", "zed": "zed"}


def how_to_connect(
    run: Run | None, job: Job, address: SshAddress | None, ports: Sequence[tuple[int, int]], key_file: str
) -> Iterator[str]:
    yield f"Attached to {job.label.run} on {job.where}."
    for local, remote in ports:
        yield f"Its port {remote} is at localhost:{local}."
    if not isinstance(run, DevEnvironment) or run.ide is None:
        return
    command, alias = _COMMANDS[run.ide], f"reconciler-{run.name}"
    if address is None:
        yield f"It runs on this machine: `{command} .` in the shell below opens it in {run.ide}."
        return
    yield f"For {run.ide}, add this to ~/.ssh/config:"
    yield from (f"  {line}" for line in _ssh_config(alias, address, key_file))
    opening = f"zed ssh://{alias}" if run.ide == "zed" else f"{command} --remote ssh-remote+{alias}"
    yield f"Then run `{opening}`" + (", and attach from there to the job's container." if run.image else ".")


def _ssh_config(alias: str, address: SshAddress, key_file: str) -> Iterator[str]:
    jump = address.jump
    settings = {
        "HostName": address.hostname,
        "Port": address.port,
        "User": address.user,
        "IdentityFile": key_file if address.deployment_key else address.identity_file,
        "ProxyJump": jump and f"{f'{jump.user}@' if jump.user else ''}{jump.hostname}:{jump.port or 22}",
    }
    yield f"Host {alias}"
    yield from (f"  {name} {value}" for name, value in settings.items() if value)
