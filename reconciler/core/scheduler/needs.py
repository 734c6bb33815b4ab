"""What one job asks of a machine, and whether one that we have gives it."""

from collections.abc import Hashable
from dataclasses import dataclass
from operator import attrgetter

from reconciler.core.derived.backends import facts_of, has_containers
from reconciler.core.derived.images import image_of, needs_whole_machine
from reconciler.core.derived.members import Group, run_requirement, volume_names
from reconciler.core.derived.memo import once_per_commit
from reconciler.core.model.machines import Offer
from reconciler.core.selection.blocks import needed_blocks
from reconciler.core.selection.match import same_reservation, term_failures
from reconciler.core.selection.requirements import Mounts, Requirement
from reconciler.spec.desired import Desired
from reconciler.spec.profiles import LaunchFields
from reconciler.spec.resources import Resources
from reconciler.spec.runs import Run

# Every launch field counts unless it is named here, so that a new one cannot be forgotten.
_TERMS = attrgetter(*sorted(LaunchFields.model_fields.keys() - {"retry", "idle_duration", "tags", "backend_options"}))


@dataclass(frozen=True, slots=True, eq=False)
class Need:
    """Jobs that the same machines suit have the very same one, so that each search is made only once."""

    requirement: Requirement
    has_image: bool

    @property
    def needs_gpus(self) -> bool:
        shape = self.requirement.shape
        return bool(shape.gpu_count.min or shape.gpu_names or shape.gpu_memory or shape.gpu_total_memory)


def need_of(group: Group, multinode: bool, desired: Desired) -> Need:
    run, image = group.run, image_of(group.run, desired)
    # With no such cloud, runs that differ only in these are searched for as one.
    made_from, whole_machine = (image, needs_whole_machine(run, desired)) if has_containers(desired) else (None, None)
    mounts, known = _disks_of(run, desired) if run.volumes else (), _known_needs(desired)
    key = id(run.resources), _TERMS(run), multinode, image is not None, made_from, whole_machine, mounts
    if (found := known.get(key)) is None:
        asked = run_requirement(group, multinode)._replace(shm_size=None, idle_duration=None, tags=None)
        asked = asked._replace(image=made_from, whole_machine=whole_machine, mounts=mounts)
        found = known[key] = _only(desired, asked, image is not None), run.resources
    return found[0]


@once_per_commit
def _known_needs(desired: Desired) -> dict[Hashable, tuple[Need, Resources]]:
    """Runs that are written alike share their `resources`. An entry keeps those alive, so no other has their id."""
    return {}


@once_per_commit
def _only(desired: Desired, requirement: Requirement, has_image: bool) -> Need:
    return Need(requirement, has_image)


def _disks_of(run: Run, desired: Desired) -> Mounts:
    volumes = filter(None, map(desired.volumes.get, volume_names(run)))
    # A disk registered by its id may be of any type, so its owner is trusted to pick machines that take it.
    made = {volume.backend: facts_of(desired, volume.backend).volumes for volume in volumes if not volume.volume_id}
    return tuple((backend, disks) for backend, disks in sorted(made.items()) if disks and disks.not_on)


def blocks_on(offer: Offer, total: int, reservation: str | None, requirement: Requirement) -> int | None:
    """The blocks that a job would take on a machine we have, or None if the machine does not suit it."""
    blocks = needed_blocks(offer.hardware, total, requirement.shape, whole=requirement.multinode)
    return None if blocks is None or unmet_besides_shape(offer, blocks / total, reservation, requirement) else blocks


def unmet_besides_shape(offer: Offer, fraction: float, reservation: str | None, requirement: Requirement) -> list[str]:
    """On a machine we have, `max_price` caps the job's share, an unknown zone passes, and the disk is what it is."""
    share = offer._replace(price=offer.price * fraction, needs_reservation=False)
    unmet = list(term_failures(share, requirement if offer.zones else requirement._replace(zones=None), {}))
    if requirement.reservation and not same_reservation(reservation, requirement.reservation):
        unmet.append("reservation")
    if offer.image not in (None, requirement.image or "") and not requirement.whole_machine:
        unmet.append("image")
    return unmet
