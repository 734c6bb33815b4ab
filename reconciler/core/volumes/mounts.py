"""Which volumes a job would mount, and so where it can run."""

from reconciler.core.clouds import ENGINES
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.model.records import VolumeRecord
from reconciler.core.placement.needs import Obstacle, Place, Places, common_places
from reconciler.core.placement.rooms import Tenant
from reconciler.core.runs.jobs import cancel_unsent
from reconciler.core.runs.members import Mount, mounts_of
from reconciler.spec.runs import Run


def place_of(volume: VolumeRecord) -> Place:
    return Place(volume.backend, volume.request.region, volume.request.zone)


def is_usable(volume: VolumeRecord) -> bool:
    """One that is being created counts, so that its machine can boot meanwhile."""
    return volume.phase == "active" or (volume.phase == "submitted" and not volume.problem)


def unseat_for_broken_volumes(draft: Draft) -> None:
    """A job that could never start must not keep its machine."""
    broken = {name for name, volume in draft.volumes.items() if not is_usable(volume)}
    for job in list(draft.jobs.values()) if broken else ():
        if broken & dict(job.label.volumes).keys():
            cancel_unsent(draft, job)


def holders(draft: Draft) -> dict[str, str]:
    """The run that has each disk. An engine shares out its own."""
    jobs = (job for job in draft.jobs.values() if job.live and job.instance)
    return {name: job.label.run for job in jobs for name, _ in job.label.volumes}


def choose_volumes(draft: Draft, run: Run, rank: int, place: Place) -> tuple[tuple[str, str], ...]:
    """For each mount, the first alternative that is in the machine's zone."""
    return tuple(
        (next(name for name in mount.alternatives if place_of(draft.volumes[name]).meets(place)), mount.path)
        for mount in mounts_of(run, rank)
    )


class Claims:
    """Keeps a disk from being promised to two jobs."""

    def __init__(self, draft: PlanDraft) -> None:
        self._draft = draft
        self._holders = holders(draft)

    def locate(self, tenants: list[Tenant]) -> Obstacle | None:
        """Sets the places where each job can run, or says why there are none."""
        if not tenants[0].demand.run.volumes:
            return None
        named: set[str] = set()
        for tenant in tenants:
            mounts = mounts_of(tenant.demand.run, tenant.member.rank)
            if obstacle := self._unusable(mounts, named):
                return obstacle
            places: Places = None
            for mount in mounts:
                places = common_places(places, self._open_places(mount))
            if places == ():
                return self._why_nowhere(mounts)
            tenant.places = places
        return None

    def take(self, tenants: list[Tenant]) -> None:
        for tenant in tenants:
            if tenant.room:
                run = tenant.demand.run
                chosen = choose_volumes(self._draft, run, tenant.member.rank, tenant.room.place)
                self._holders |= {name: run.name for name, _ in chosen}

    def _unusable(self, mounts: tuple[Mount, ...], named: set[str]) -> Obstacle | None:
        draft = self._draft
        for name in (name for mount in mounts for name in mount.alternatives):
            volume = draft.volumes.get(name)
            if name not in draft.desired.volumes:
                return Obstacle("volume-missing", f"there is no volume named {name}", stuck=True)
            if volume is None or not is_usable(volume):
                waiting = draft.waiting.get(f"volume/{name}")
                why = waiting.message if waiting else (volume and volume.problem) or "it does not exist yet"
                stuck = waiting.stuck if waiting else bool(volume and volume.problem)
                return Obstacle("volume-unavailable", f"volume {name}: {why}", stuck)
            if name in named and volume.backend not in ENGINES:
                return Obstacle("volume-conflict", f"volume {name} attaches to one job, and is asked for twice", True)
            named.add(name)
        return None

    def _why_busy(self, volume: VolumeRecord) -> str | None:
        if holder := self._holders.get(volume.name):
            return f"{holder} has it"
        if volume.attachment == "detaching":
            return f"it is still detaching after {volume.holder or 'its last use'}"
        return f"it is attached to {volume.attached_to}" if volume.attachment else None

    def _open_places(self, mount: Mount) -> tuple[Place, ...]:
        """A zone's first alternative is the one that would be mounted there, so it alone counts."""
        first: dict[Place, VolumeRecord] = {}
        for volume in (self._draft.volumes[name] for name in mount.alternatives):
            first.setdefault(place_of(volume), volume)
        return tuple(place for place, volume in first.items() if not self._why_busy(volume))

    def _why_nowhere(self, mounts: tuple[Mount, ...]) -> Obstacle:
        volumes = [[self._draft.volumes[name] for name in mount.alternatives] for mount in mounts]
        places: Places = None
        for alternatives in volumes:
            places = common_places(places, tuple(map(place_of, alternatives)))
        everyone = [volume for alternatives in volumes for volume in alternatives]
        if places == ():
            zones = ", ".join(
                f"{one.name} is in {one.request.zone or one.request.region or one.backend}" for one in everyone
            )
            return Obstacle("volume-conflict", f"its volumes are not in one zone: {zones}", stuck=True)
        busy = (f"volume {volume.name}: {why}" for volume in everyone if (why := self._why_busy(volume)))
        return Obstacle("volume-busy", "; ".join(busy))
