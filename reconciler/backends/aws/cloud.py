"""The `Cloud` protocol on EC2. Failures end here, as values."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec

import boto3

from reconciler.backends.aws import addresses, checks, clusters, machines, nat, security_groups, volumes
from reconciler.backends.aws.api import Api, Region
from reconciler.backends.aws.errors import refusal
from reconciler.backends.aws.host_keys import read_host_key
from reconciler.backends.aws.launch import launch
from reconciler.backends.aws.prepare import Preparer
from reconciler.backends.aws.stock import read_stock
from reconciler.backends.aws.survey import identify, survey
from reconciler.backends.failures import Result, or_unreadable, outcome_of
from reconciler.backends.pacing import Clock
from reconciler.backends.protocol import BackendContext
from reconciler.core.model.findings import Finding
from reconciler.core.model.outcomes import Outcome, Refused
from reconciler.core.model.reports import CloudQuery, CloudReport, RegionStock, Unreadable
from reconciler.core.model.requests import AttachRequest, LaunchRequest, MachineRef, VolumeRequest
from reconciler.spec.settings import AwsSettings

P = ParamSpec("P")


class AwsCloud:
    def __init__(
        self, context: BackendContext, session: boto3.Session | None = None, clock: Clock | None = None
    ) -> None:
        self._deployment = context.settings.name
        self._settings = context.settings.backends.aws or AwsSettings()
        self._home = context.home
        self._api = Api(session, clock)
        self._preparer = Preparer(context, self._settings)
        self._account: str | None = None  # as of the last survey
        self._launching: set[str] = set()  # tokens whose addresses look unused and are not

    def survey(self, query: CloudQuery) -> CloudReport | Unreadable:
        report = or_unreadable(lambda: survey(self._api, self._deployment, query, self._settings.regions or ()))
        if isinstance(report, CloudReport):
            self._account = report.account
        return report

    def stock(self, region: str) -> RegionStock | Unreadable:
        def read() -> RegionStock:
            account = self._account or identify(self._api, [region])[0]
            return read_stock(Region(self._api, region), self._settings, account, self._home)

        return or_unreadable(read)

    def check(self, regions: tuple[str, ...]) -> list[Finding]:
        return checks.check(self._api, self._deployment, self._settings, regions)

    def host_key(self, machine: MachineRef) -> str | Unreadable | None:
        return or_unreadable(lambda: read_host_key(Region(self._api, machine.region), machine.cloud_id))

    def prepare(self, request: LaunchRequest) -> Outcome:
        return self._effect(self._preparer.prepare, request.offer.region, request)

    def launch(self, request: LaunchRequest) -> Outcome:
        self._preparer.note_launch(request)
        self._launching.add(request.marks.token)
        try:
            outcome = self._effect(launch, request.offer.region, request)
        finally:
            self._launching.discard(request.marks.token)
        if isinstance(outcome, Refused) and outcome.kind in ("invalid", "reservation"):
            # Something that was looked up may be gone.
            self._preparer.forget()
        return outcome

    def terminate(self, machine: MachineRef) -> Outcome:
        return self._effect(machines.terminate, machine.region, self._deployment, machine)

    def relabel(self, machine: MachineRef) -> Outcome:
        return self._effect(machines.relabel, machine.region, self._deployment, machine)

    def make_nat(self, machine: MachineRef) -> Outcome:
        return self._effect(nat.make_nat, machine.region, self._deployment, machine, self._settings)

    def create_volume(self, volume: VolumeRequest) -> Outcome:
        return self._effect(volumes.create, volume.region, volume)

    def grow_volume(self, volume: VolumeRequest) -> Outcome:
        return self._effect(volumes.grow, volume.region, volume)

    def relabel_volume(self, volume: VolumeRequest) -> Outcome:
        return self._effect(volumes.relabel, volume.region, volume)

    def delete_volume(self, volume: VolumeRequest) -> Outcome:
        return self._effect(volumes.delete, volume.region, volume)

    def attach(self, request: AttachRequest) -> Outcome:
        return self._effect(volumes.attach, request.volume.region, request)

    def detach(self, request: AttachRequest) -> Outcome:
        return self._effect(volumes.detach, request.volume.region, request)

    def clean_up(self, region: str, everything: bool) -> Outcome:
        outcome = self._effect(self._clean_up, region, everything)
        self._preparer.forget()
        return outcome

    def _clean_up(self, region: Region, everything: bool) -> None:
        # Addresses first, as they alone cost money.
        in_use = addresses.release_unused(region, self._deployment, spare=self._launching)
        in_use += clusters.delete_placement_groups(region, self._deployment)
        if not everything:
            security_groups.tidy_security_groups(region, self._deployment, self._settings)
        elif in_use:
            raise refusal("busy", f"machines in {region.name} still hold {', '.join(in_use)}")
        else:
            security_groups.delete_security_groups(region, self._deployment)

    def _effect(
        self,
        action: Callable[Concatenate[Region, P], Result],
        region: str,
        *arguments: P.args,
        **options: P.kwargs,
    ) -> Outcome:
        return outcome_of(lambda: action(Region(self._api, region), *arguments, **options))
