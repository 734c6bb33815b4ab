"""The `Cloud` protocol on Lambda."""

import json
from collections.abc import Callable
from dataclasses import replace

from reconciler.backends.failures import CallFailed, or_unreadable, outcome_of, refusal
from reconciler.backends.lambda_cloud import file_systems, firewall, images, machines, ssh_keys
from reconciler.backends.lambda_cloud.api import Api
from reconciler.backends.lambda_cloud.replies import Capacity, Image, Ruleset
from reconciler.backends.lambda_cloud.survey import survey
from reconciler.backends.memo import Memo
from reconciler.backends.pacing import Clock
from reconciler.backends.protocol import BackendContext
from reconciler.backends.user_data import cloud_config, with_host_key
from reconciler.core.model.findings import Finding
from reconciler.core.model.outcomes import Outcome, Refused
from reconciler.core.model.reports import CloudQuery, CloudReport, DiskReport, RegionStock, Unreadable
from reconciler.core.model.requests import LaunchRequest, MachineRef, VolumeRequest
from reconciler.errors import ReconcilerError
from reconciler.spec.backend_settings import LambdaSettings
from reconciler.spec.settings import section_of

# Each region is asked about apart, while Lambda answers for all of them at once, and only once a second.
_SHARED_SECONDS = 15


class LambdaCloud:
    def __init__(self, context: BackendContext, clock: Clock | None = None) -> None:
        settings = section_of(context.settings, "lambda")
        if not isinstance(settings, LambdaSettings):
            raise ReconcilerError("Lambda is not in the settings; add backends.lambda")
        self._context, self._settings, self._deployment = context, settings, context.settings.name
        self._api, self._memo = Api(clock), Memo(_SHARED_SECONDS)
        self._sweep = Memo(_SHARED_SECONDS)  # of clean-ups, which outdate what launches share, and the other way round

    def survey(self, query: CloudQuery) -> CloudReport | Unreadable:
        self._memo.forget()
        self._sweep.forget()
        return or_unreadable(lambda: survey(self._api, self._deployment, query))

    def stock(self, region: str) -> RegionStock | Unreadable:
        return or_unreadable(lambda: self._stock(region))

    def prepare(self, request: LaunchRequest) -> Outcome:
        return outcome_of(lambda: self._prepare(request))

    def launch(self, request: LaunchRequest) -> Outcome:
        assert request.resolved and self._context.first_host_key
        user_data = with_host_key(request.resolved["user_data"], self._context.first_host_key(request.marks.token))
        prepared = {**json.loads(request.resolved["launch"]), "user_data": user_data}
        return outcome_of(lambda: machines.launch(self._api, request, prepared))

    def terminate(self, machine: MachineRef) -> Outcome:
        return outcome_of(lambda: machines.terminate(self._api, machine))

    def relabel(self, machine: MachineRef) -> Outcome:
        return outcome_of(lambda: machines.relabel(self._api, machine))

    def create_volume(self, volume: VolumeRequest) -> Outcome:
        return outcome_of(lambda: self._create_volume(volume))

    def grow_volume(self, volume: VolumeRequest) -> Outcome:
        return Refused("invalid", "a file system on lambda has no size")

    def relabel_volume(self, volume: VolumeRequest) -> Outcome:
        return Refused("invalid", "a file system on lambda cannot be renamed")

    def delete_volume(self, volume: VolumeRequest) -> Outcome:
        return outcome_of(lambda: file_systems.delete(self._api, volume))

    def clean_up(self, region: str, everything: bool) -> Outcome:
        return outcome_of(lambda: self._remove_all(region) if everything else self._follow_settings(region))

    def check(self, regions: tuple[str, ...]) -> list[Finding]:
        findings = [_finding("tags", lambda: machines.check_tags(self._settings.tags or {}), "its tags are valid")]
        if images.named(self._settings):
            findings.append(_finding("image", lambda: self._check_images(regions), "each region has the images"))
        if firewall.NO_FIREWALL in regions and self._settings.ssh_from is None:
            message = f"{firewall.NO_FIREWALL} has no firewall, so every port is open there; leave it out of `regions`"
            findings.append(Finding("network", "warning", message))
        return findings

    def _check_images(self, regions: tuple[str, ...]) -> None:
        for region in regions:
            for arch in images.named(self._settings):
                self._image(region, arch)

    def _stock(self, region: str) -> RegionStock:
        if why := self._why_open(region):
            return RegionStock(message=why)
        types = self._memo.call(self._api.read, dict[str, Capacity], "/instance-types")
        in_stock = {
            name: one.instance_type.specs.gpus
            for name, one in types.items()
            if region in (place.name for place in one.regions_with_capacity_available)
        }
        return RegionStock(zones=(region,), in_stock=in_stock)

    def _prepare(self, request: LaunchRequest) -> LaunchRequest:
        settings, region, public_key = self._settings, request.offer.region, self._context.public_key()
        machines.check_tags(request.tags)
        if why := self._why_open(region):
            raise refusal("invalid", why)
        launch: dict[str, object] = {}
        if image := self._image(region, request.offer.hardware.arch):
            launch["image"] = image
        if request.volumes:
            launch["file_system_names"] = file_systems.names_of(self._api, request.volumes)
        launch["ssh_key_names"] = [self._register_key()]
        if region != firewall.NO_FIREWALL:
            launch["firewall_rulesets"] = [{"id": self._memo.call(self._ruleset_for_launch, region)}]
        user_data = cloud_config(request, settings.ssh_user, public_key, settings.ssh_port, local_disks=False)
        return replace(request, resolved={"launch": json.dumps(launch), "user_data": user_data})

    def _create_volume(self, volume: VolumeRequest) -> DiskReport:
        self._register_key()  # or the account would look like another once the file system is gone
        return file_systems.create(self._api, volume)

    def _register_key(self) -> str:
        self._sweep.forget()
        return self._memo.call(ssh_keys.register, self._api, self._deployment, self._context.public_key())

    def _image(self, region: str, arch: str) -> dict[str, str] | None:
        name = images.named(self._settings).get(arch)
        return images.choose(self._memo.call(self._api.items, Image, "/images"), name, region, arch) if name else None

    def _why_open(self, region: str) -> str:
        if self._settings.ssh_from is None:
            return ""
        return firewall.why_open(region, self._settings, self._memo.call(firewall.global_rules, self._api))

    def _ruleset_for_launch(self, region: str) -> str:
        for ruleset in _in(region, firewall.ours(self._api, self._deployment)):
            firewall.converge(self._api, ruleset, self._settings)
            return ruleset.id
        return firewall.create(self._api, self._deployment, region, self._settings).id

    def _follow_settings(self, region: str) -> None:
        rulesets = _in(region, firewall.ours(self._api, self._deployment))
        for ruleset in rulesets:
            firewall.converge(self._api, ruleset, self._settings)
        if any(ruleset.instance_ids for ruleset in rulesets) and (why := self._why_open(region)):
            raise refusal("invalid", why)

    def _remove_all(self, region: str) -> None:
        self._memo.forget()
        for ruleset in _in(region, self._sweep.call(firewall.ours, self._api, self._deployment)):
            firewall.remove(self._api, ruleset)
        self._sweep.call(self._remove_keys)

    def _remove_keys(self) -> None:
        """They mark the account for as long as it has a volume of ours."""
        if not any(file_systems.report_of(one, self._deployment).name for one in file_systems.listed(self._api)):
            ssh_keys.remove(self._api, self._deployment)


def _in(region: str, rulesets: list[Ruleset]) -> list[Ruleset]:
    return [ruleset for ruleset in rulesets if ruleset.region.name == region]


def _finding(check: str, attempt: Callable[[], None], if_well: str) -> Finding:
    try:
        attempt()
    except CallFailed as failure:
        return Finding(check, "failed" if failure.kind == "invalid" else "unknown", str(failure))
    return Finding(check, "ok", if_well)
