"""The adapter."""

import json
from dataclasses import replace
from typing import cast

from reconciler.backends.failures import CallFailed, not_ours, or_unreadable, outcome_of, refusal
from reconciler.backends.pacing import Clock
from reconciler.backends.protocol import BackendContext
from reconciler.backends.runpod.api import Api
from reconciler.backends.runpod.launch import pod_request
from reconciler.backends.runpod.marker import Marker
from reconciler.backends.runpod.pods import marks_of, report_of
from reconciler.backends.runpod.start import published_key, start_variables
from reconciler.backends.runpod.stock import Stock
from reconciler.backends.runpod.survey import Survey
from reconciler.backends.runpod.volumes import Volumes
from reconciler.core.model.findings import Finding
from reconciler.core.model.outcomes import Outcome
from reconciler.core.model.reports import CloudQuery, CloudReport, DiskReport, MachineReport, RegionStock, Unreadable
from reconciler.core.model.requests import LaunchRequest, MachineRef, VolumeRequest
from reconciler.spec.backend_settings import RunpodSettings, is_country


class RunpodCloud:
    def __init__(self, context: BackendContext, clock: Clock | None = None) -> None:
        name = context.settings.name
        self._settings, self._public_key = cast(RunpodSettings, context.settings.backends.runpod), context.public_key
        self._api = Api(clock)
        self._marker, self._volumes = Marker(self._api, name), Volumes(self._api, name)
        self._stock = Stock(self._api, self._settings.community_cloud)
        self._survey = Survey(self._api, name, self._marker, self._volumes, self._stock)

    def survey(self, query: CloudQuery) -> CloudReport | Unreadable:
        return or_unreadable(lambda: self._survey.read(query))

    def stock(self, region: str) -> RegionStock | Unreadable:
        return or_unreadable(lambda: self._stock.of_region(region))

    def host_key(self, machine: MachineRef) -> str | Unreadable | None:
        return or_unreadable(lambda: published_key(self._api, machine.cloud_id))

    def prepare(self, request: LaunchRequest) -> Outcome:
        def resolve() -> LaunchRequest:
            if request.offer.spot:
                raise refusal("not-sold", "RunPod's API has no spot pods; set `spot_policy: on-demand`")
            env = start_variables(request, self._public_key(), self._api.http.url)
            body = pod_request(request, self._settings, self._stock.centres_for(request.offer), env)
            self._marker.ensure()
            return replace(request, resolved={"pod": json.dumps(body)})

        return outcome_of(resolve)

    def launch(self, request: LaunchRequest) -> Outcome:
        body = json.loads((request.resolved or {})["pod"])
        return outcome_of(lambda: report_of(self._api.call("POST", "pods", body), request.marks))

    def terminate(self, machine: MachineRef) -> Outcome:
        def delete() -> MachineReport | None:
            if (report := self._ours(machine)) is None:
                return None
            self._api.find("DELETE", "pods", machine.cloud_id)
            return replace(report, state="ending")

        return outcome_of(delete)

    def relabel(self, machine: MachineRef) -> Outcome:
        def rename() -> None:
            if self._ours(machine):
                existing = {pod["id"] for pod in self._api.listing("pods", "pods")}
                self._marker.rename(machine.cloud_id, f"{machine.marks.fleet}-{machine.marks.number}", existing)

        return outcome_of(rename)

    def _ours(self, machine: MachineRef) -> MachineReport | None:
        if (pod := self._api.find("GET", "pods", machine.cloud_id)) is None:
            return None
        if (marks := marks_of(pod, machine.marks.deployment)) is None:
            raise refusal("invalid", not_ours(f"pod {machine.cloud_id}"))
        return report_of(pod, marks)

    def create_volume(self, volume: VolumeRequest) -> Outcome:
        def create() -> DiskReport:
            if is_country(volume.region):
                raise refusal("invalid", "the community cloud has no volumes; name a data centre as `region`")
            self._marker.ensure()
            return self._volumes.create(volume)

        return outcome_of(create)

    def grow_volume(self, volume: VolumeRequest) -> Outcome:
        return outcome_of(lambda: self._volumes.grow(volume))

    def relabel_volume(self, volume: VolumeRequest) -> Outcome:
        return outcome_of(lambda: self._volumes.relabel(volume))

    def delete_volume(self, volume: VolumeRequest) -> Outcome:
        return outcome_of(lambda: self._volumes.delete(volume))

    def check(self, regions: tuple[str, ...]) -> list[Finding]:
        try:
            account = self._api.call("GET", "billing/balance")
        except CallFailed as failure:
            return [Finding("credit", "unknown", f"the balance cannot be read ({failure}); let the key read billing")]
        if account["billingMode"] != "PREPAID":
            return [Finding("credit", "ok", "the account is not prepaid")]
        balance = f"the balance is ${account['balanceAmount']:.2f}"
        if account["balanceAmount"] > 0:
            return [Finding("credit", "ok", f"{balance}, and a pod needs an hour's price to start")]
        return [Finding("credit", "failed", f"{balance}; add credit in RunPod's console")]
