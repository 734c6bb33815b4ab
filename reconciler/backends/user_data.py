"""What cloud-init does on a new machine. Any process there can read it, so it holds no secrets."""

import shlex
from importlib.resources import files

import yaml

from reconciler.core.model.requests import LaunchRequest
from reconciler.hosts.self_shutdown import boot_script

BOOTING = "/run/reconciler/booting"
FOLDER = "/var/lib/reconciler-boot"
SET_UP_SECONDS = 1500  # so that a hung download cannot keep the idle timer from starting


def cloud_config(request: LaunchRequest, user: str, public_key: str, ssh_port: int) -> str:
    hardware = request.offer.hardware
    gpu_vendor = (hardware.gpu_vendor or "nvidia") if hardware.gpu_count else "none"
    set_up = ["timeout", str(SET_UP_SECONDS), "sh", f"{FOLDER}/first_boot.sh", user, str(ssh_port), gpu_vendor]

    written = {f"{FOLDER}/first_boot.sh": files(__package__).joinpath("first_boot.sh").read_text()}
    # cloud-init goes on to the next command whether or not one fails.
    commands = [f"{shlex.join(set_up)} && touch {FOLDER}/done && rm -f {BOOTING}"]
    if ssh_port != 22:
        written["/etc/ssh/sshd_config.d/00-reconciler.conf"] = f"Port {ssh_port}\n"
    if request.idle_limit is not None:
        written[f"{FOLDER}/idle_timer.sh"] = boot_script(request.marks.deployment, request.idle_limit)
        commands.append(shlex.join(["runuser", "-l", user, "-c", f"sh {FOLDER}/idle_timer.sh"]))

    config = {
        # Runs on every boot, before sshd starts.
        "bootcmd": [f"[ -e {FOLDER}/done ] || install -D -m 644 /dev/null {BOOTING}"],
        "users": [_login(user, public_key)],
        "ssh_pwauth": False,
        "write_files": [{"path": path, "permissions": "0644", "content": text} for path, text in written.items()],
        "runcmd": commands,
    }
    return "#cloud-config\n" + yaml.dump(config, Dumper=_BlockDumper, sort_keys=False, width=1000)


def _login(user: str, public_key: str) -> dict[str, object]:
    return {
        "name": user,
        "shell": "/bin/bash",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        # Before Docker is installed, as a connection keeps the groups it was opened with.
        "groups": "docker",
        "ssh_authorized_keys": [public_key.strip()],
    }


class _BlockDumper(yaml.SafeDumper):
    """Writes scripts line by line, as someone reading them in a cloud console would want."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
