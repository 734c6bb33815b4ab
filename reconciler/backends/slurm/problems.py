"""What to do about the things that Slurm's commands complain of."""

import re

from reconciler.core.model.reports import Unreadable
from reconciler.spec.settings import SlurmSettings

_ELSEWHERE = "set backends.slurm.ssh to a login node of the cluster"
# The first that matches wins: a missing munge or configuration also keeps the controller from answering.
_FAULTS = (
    (r"squeue is not on the PATH", "its commands are not installed {here}", _ELSEWHERE),
    (r"SLURM_CONF names no file", "SLURM_CONF names no file that can be read {here}", "correct it or unset it"),
    (
        r"Could not establish a configuration source|Unable to establish configuration source",
        "there is no slurm.conf {here}",
        f"set SLURM_CONF, or {_ELSEWHERE}",
    ),
    (r"Unable to process configuration file", "slurm.conf {here} is not valid", "`squeue` there says what is wrong"),
    (r"Munge encode failed", "munge is not running {here}", f"start it (`systemctl start munge`), or {_ELSEWHERE}"),
    (
        r"Munge decode failed|Protocol authentication error|Invalid authentication credential",
        "the controller does not accept credentials made {here}",
        "check that munge's key and the clock match its own",
    ),
    (
        r"Unable to establish control machine address",
        "the controller's name is not known {here}",
        "check SlurmctldHost in slurm.conf",
    ),
    (
        r"Unable to contact slurm controller",
        "the controller does not answer",
        "check with `scontrol ping` {here} that slurmctld runs and can be reached",
    ),
)
_SETTINGS = (
    (r"\bqos\b", "qos"),
    (r"feature|constraint", "constraint"),
    (r"\baccount\b", "account"),
    (r"unrecognized option|is ambiguous|requires an argument|allow an argument|licen[sc]e|wckey", "sbatch_options"),
)


def in_plain_words(errors: str, settings: SlurmSettings) -> Unreadable | None:
    """One line for a Slurm that is not set up, or None if the fault is another."""
    here = f"on {settings.ssh.hostname}" if settings.ssh else "on this machine"
    for sign, problem, advice in _FAULTS:
        if re.search(sign, errors):
            return Unreadable(f"Slurm: {problem.format(here=here)}").advised(advice.format(here=here))
    return None


def advice_for_refusal(said: str) -> str:
    if re.search("time limit", said, re.IGNORECASE) and "violates accounting" not in said:
        return "; give the task a `max_duration` that the partition allows"
    names = [name for sign, name in _SETTINGS if re.search(sign, said, re.IGNORECASE)]
    return f"; see backends.slurm.{names[0]} in the settings" if names else ""
