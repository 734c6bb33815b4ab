"""The image that a run gets."""

from reconciler.spec.desired import Desired
from reconciler.spec.fields.attachments import HostMount
from reconciler.spec.runs import Run

DOCKER_IN_DOCKER = "docker:dind"
# As in dstack 0.22.5.
_DSTACK_BASE = "dstackai/base:0.16-{}-ubuntu24.04"
_DSTACK_DOCKER_IN_DOCKER = "dstackai/dind"


def image_of(run: Run, desired: Desired) -> str | None:
    """None is a process on the host. A default image has no say in `python`, so it is not for a run that names one."""
    if run.docker:
        return _DSTACK_DOCKER_IN_DOCKER if desired.settings.dstack_defaults else DOCKER_IN_DOCKER
    if has_dstack_base(run, desired):
        return _DSTACK_BASE.format("devel" if run.nvcc else "base")
    return run.image or (None if run.python else desired.settings.default_image)


def has_dstack_base(run: Run, desired: Desired) -> bool:
    settings = desired.settings
    has_another = run.image or run.docker or (settings.default_image and not run.python)
    return settings.dstack_defaults and not has_another


def needs_whole_machine(run: Run, desired: Desired) -> str | None:
    """The field that keeps a run off a machine that is a container, where it would be a process of that container's."""
    for field in ("docker", "privileged", "registry_auth", "user"):
        if getattr(run, field):
            return field
    if run.volumes and any(isinstance(one, HostMount) and not one.optional for one in run.volumes):
        return "volumes"
    # What the image would run by itself is not known there.
    has_own_start = run.type == "dev-environment" or run.commands or run.entrypoint
    return None if has_own_start or image_of(run, desired) is None else "image"
