"""The timer by which an idle machine shuts itself down when no pass comes."""

from reconciler.hosts import scripts


def arm_script(deployment: str, root: str | None, idle_limit: float | None) -> str:
    limit = "" if idle_limit is None else f"{idle_limit:f}"
    # The text is needed twice, to run now and to leave for the timer, and user data has room for it once.
    code = f"text() {{ cat <<'END'\n{scripts.assemble('base', 'state', 'idle')}END\n}}\ncode=$(text)\n"
    return code + 'eval "$code"\n' + scripts.set_root(deployment, root) + scripts.command("arm", limit)


def boot_script(deployment: str, idle_limit: float) -> str:
    """For cloud user data to run as the login user: arms the same timer as `Host.arm`."""
    return "#!/bin/sh\n" + arm_script(deployment, None, idle_limit)
