"""One look at the world, folded into the records step by step: clouds and engines, then the hosts they name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from reconciler.core.draft import Draft
from reconciler.core.fleets.nat import jumps
from reconciler.core.fleets.static import enlist
from reconciler.core.model.gateways import Traffic
from reconciler.core.model.locations import Region
from reconciler.core.model.plans import World
from reconciler.core.model.records import Event, Instance, Records
from reconciler.core.model.reports import CloudReport, EngineReport, HostReport, ReservationReport, Unreadable
from reconciler.core.model.tokens import serial_of
from reconciler.core.observe.clock import follow_clock
from reconciler.core.observe.disks import absorb_disks
from reconciler.core.observe.gateways import traffic_in
from reconciler.core.observe.hosts import absorb_hosts
from reconciler.core.observe.jobs import absorb_jobs
from reconciler.core.observe.machines import absorb_listing, see_restart
from reconciler.core.observe.recovery import catch_up, decide_origin
from reconciler.core.selection.index import OfferIndex
from reconciler.spec.desired import Desired


class Observation:
    """Holds no connection and makes no call: the loop looks, and hands it what it saw."""

    def __init__(self, desired: Desired, records: Records, now: float, local_host: str) -> None:
        self._draft = Draft(desired, records, now)
        self._local_host = local_host
        self._readable: set[Region] = set()
        self._unreadable: dict[Region, Unreadable] = {}
        self._reservations: dict[tuple[str, str], ReservationReport | Unreadable] = {}
        self._engines: dict[str, EngineReport | Unreadable] = {}
        self._hosts: dict[str, Unreadable | None] = {}
        self._gpu_use: dict[str, float] = {}
        self._traffic: dict[str, Traffic] = {}
        self._serial = records.deployment.serial
        follow_clock(self._draft)
        enlist(self._draft, local_host)

    @property
    def records(self) -> Records:
        return self._draft.freeze()

    def see_serial(self, serial: int) -> None:
        """One that this very state is known to have reached."""
        if serial > self._serial:
            self._draft.found_newer = True
            self._draft.edit_deployment(serial=max(self._draft.deployment.serial, serial))

    def _see_tokens(self, tokens: Iterable[str | None]) -> None:
        self.see_serial(max((serial_of(token, self._draft.deployment.epoch) for token in tokens), default=0))

    def _vet(self, place: str | Region, account: str) -> Unreadable | None:
        """In another account everything of ours would seem to be gone. A region's account is its own project."""
        draft, key = self._draft, "/".join(place).lower() if isinstance(place, Region) else place
        known = draft.deployment.accounts.get(key)
        if known not in (None, account) and self._has_resources_in(place):
            message = f"{key} now leads to {account}, but this deployment's resources are in {known}"
            return Unreadable(message, "credentials")
        if known != account:
            draft.edit_deployment(accounts={**draft.deployment.accounts, key: account})
        return None

    def _has_resources_in(self, place: str | Region) -> bool:
        draft = self._draft
        regions = {one.region for one in draft.present()} | {one.region for one in draft.volumes.values()}
        if isinstance(place, Region):
            return place in regions
        engines = {job.engine for job in draft.engine_jobs() if job.live}
        return place in engines or any(region.backend == place for region in regions)

    def _vet_empty(self, backend: str) -> Unreadable | None:
        """For an account with no name and no trace of us."""
        draft = self._draft
        made = [one.cloud_id or one.state == "sent" for one in draft.present() if one.offer.backend == backend]
        made += [
            one.request.cloud_id or False
            for one in draft.volumes.values()
            if one.backend == backend and not one.external
        ]
        if not any(made):
            return None
        message = f"{backend} shows nothing of this deployment's, so the credentials are taken for another account's"
        return Unreadable(message, "credentials")

    def see_cloud(self, backend: str, report: CloudReport | Unreadable, index: OfferIndex) -> None:
        if isinstance(report, CloudReport):
            report = (
                self._vet_empty(backend) if report.account is None else self._vet(backend, report.account)
            ) or report
        if isinstance(report, Unreadable):
            self._unreadable[Region(backend, "*")] = report
            return
        self._reservations |= {(backend, name): one for name, one in report.reservations.items()}
        known: defaultdict[Region, list[Instance]] = defaultdict(list)
        for instance in self._draft.present():
            if instance.offer.backend == backend:
                known[instance.region].append(instance)
        for name, listing in sorted(report.regions.items()):
            region = Region(backend, name)
            if not isinstance(listing, Unreadable) and listing.project:
                listing = self._vet(region, listing.project) or listing
            if isinstance(listing, Unreadable):
                self._unreadable[region] = listing
                continue
            self._readable.add(region)
            self._see_tokens([*(one.marks.token for one in listing.machines), *(one.token for one in listing.disks)])
            absorb_disks(self._draft, region, listing.disks)
            absorb_listing(self._draft, backend, known[region], listing.machines, index)

    def see_engine(self, engine: str, report: EngineReport | Unreadable) -> None:
        if isinstance(report, EngineReport):
            report = self._vet(engine, report.account) or report
        self._engines[engine] = report
        if isinstance(report, Unreadable):
            self._unreadable[Region(engine, "*")] = report
            return
        draft = self._draft
        self._readable.add(Region(engine, ""))
        self._see_tokens(disk.token for disk in report.disks)
        absorb_disks(draft, Region(engine, ""), report.disks)
        absorb_jobs(draft, [job for job in draft.engine_jobs() if job.engine == engine], report.jobs, engine)

    def awaiting_host_keys(self) -> list[Instance]:
        booting = (one for one in self._draft.present() if one.phase == "provisioning" and one.address)
        return [one for one in booting if not one.has_login and one.region in self._readable]

    def see_host_key(self, instance: Instance, key: str | tuple[str, str] | Unreadable | None) -> None:
        """Of two keys, it was launched with the first, and is to be given the second."""
        if isinstance(key, str | tuple) and instance.address:
            first, lasting = key if isinstance(key, tuple) else (None, key)
            address = replace(instance.address, host_key=lasting, first_key=first)
            self._draft.edit_instance(instance, address=address, problem=None)
        else:
            problem = key.message if isinstance(key, Unreadable) else "it has not published its host key yet"
            gave_up = isinstance(key, Unreadable) and key.cause == "gone"
            self._draft.edit_instance(instance, problem=problem, boot_failed=gave_up)

    def containers_with_other_keys(self) -> list[Instance]:
        """Those that `see_hosts` found to present a host key other than the one on record."""
        odd = (key for key, seen in self._hosts.items() if seen and seen.cause == "host-key")
        return [one for key in odd if (one := self._draft.instances[key]).offer.image is not None and one.in_service]

    def see_present_key(self, instance: Instance, key: str | Unreadable | None) -> None:
        """A container makes its host key as it starts, so if its cloud vouches for a new one, it has started again."""
        if isinstance(key, str) and instance.address and key != instance.address.host_key:
            see_restart(self._draft, instance)

    def see_hosts(
        self, reports: Mapping[str, HostReport | Unreadable], digests: Mapping[str, str] | None = None
    ) -> None:
        """`digests` are of the gateways' secrets, which only a pass reads."""
        asked = {one.id for one in self._draft.present() if one.in_service and one.has_login}
        cut_off = (key for key, jump in jumps(self._draft.present()).items() if jump is None and key in asked)
        no_way_in = dict.fromkeys(cut_off, Unreadable("its cluster's NAT instance is not up"))
        self._see_tokens(report.mark for report in reports.values() if isinstance(report, HostReport))
        self._hosts = absorb_hosts(self._draft, {**reports, **no_way_in}, digests or {})
        with_proxies = (reports.get(one.id) for one in self._draft.instances.values() if one.proxies)
        proxies = (proxy for report in with_proxies if isinstance(report, HostReport) for proxy in report.proxies)
        self._traffic = traffic_in(proxies, self._draft.now)
        jobs = (job for report in reports.values() if isinstance(report, HostReport) for job in report.jobs)
        self._gpu_use = {job.id: job.gpu_use for job in jobs if job.gpu_use is not None}

    @property
    def found_newer(self) -> bool:
        return self._draft.found_newer

    def world(self, has_moved: bool = False) -> tuple[World, tuple[Event, ...]]:
        """`has_moved`: another pass has written the state since it was read, so the world is bound to be newer."""
        draft = self._draft
        is_old_copy = draft.found_newer and not has_moved
        decide_origin(draft, self._unreadable)
        if is_old_copy:
            unheard = [one for one in draft.present() if self._hosts.get(one.id, False) is not None]
            catch_up(draft, self._unreadable, unheard)
        world = World(
            self.records,
            refreshed=True,
            readable=frozenset(self._readable),
            unreadable=self._unreadable,
            reservations=self._reservations,
            engines=self._engines,
            hosts=self._hosts,
            gpu_use=self._gpu_use,
            traffic=self._traffic,
            local_host=self._local_host,
            is_old_copy=is_old_copy,
        )
        return world, tuple(self._draft.events)
