"""What RunPod has just now."""

from reconciler.backends.failures import refusal
from reconciler.backends.memo import Memo
from reconciler.backends.runpod.api import Api, Item
from reconciler.core.model.machines import Offer
from reconciler.core.model.reports import RegionStock
from reconciler.spec.backend_settings import is_country

_COUNTS = (1, 2, 4, 8)  # each costs a call, so a count between two is taken to be there if the lower one is
_LIFETIME = 30


class Stock:
    def __init__(self, api: Api, community: bool) -> None:
        self._api, self._community, self._memo = api, community, Memo(_LIFETIME)

    def centres(self) -> list[str]:
        listing = self._memo.call(self._api.listing, "catalog/datacenters", "dataCenters")
        return [centre["id"] for centre in listing]

    def of_region(self, region: str) -> RegionStock:
        region = region.upper()
        if not is_country(region):
            return RegionStock((region,), in_stock=self._memo.call(self._everywhere).get(region, {}))
        if self._community:
            return RegionStock((region,))  # `centres_for` looks, when there is a launch
        return RegionStock(message=f"{region} is in the community cloud; set `community_cloud: true` to use it")

    def centres_for(self, offer: Offer) -> list[str]:
        """A launch cannot name a country."""
        if not is_country(offer.region):
            return [offer.region]
        if not self._community:
            raise refusal("not-sold", self.of_region(offer.region).message)
        gpus = self._available("gpus", count=offer.hardware.gpu_count, cloud="COMMUNITY", countryCodes=offer.region)
        if centres := [centre for gpu, centre in gpus if gpu["id"] == offer.instance_type]:
            return centres
        raise refusal("stock-out", f"RunPod's community cloud has no {offer.instance_type} in {offer.region} just now")

    def _everywhere(self) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = {}
        for count in _COUNTS:
            for gpu, centre in self._available("gpus", count=count, cloud="SECURE"):
                found.setdefault(centre.upper(), {})[gpu["id"]] = 2 * count - 1
        for flavor, centre in self._available("cpus"):
            sizes = (2**power for power in range(1, flavor["vcpu"]["max"].bit_length()))
            names = (f"{flavor['id']}-{cpus}-{cpus * int(flavor['ramGbPerVcpu'])}" for cpus in sizes)
            found.setdefault(centre.upper(), {}).update(dict.fromkeys(names, 0))
        return found

    def _available(self, kind: str, **query: object) -> list[tuple[Item, str]]:
        types = self._api.listing(f"catalog/{kind}", kind, include="AVAILABILITY", product="POD", **query)
        places = ((one, centre) for one in types for centre in one.get("dataCenters") or ())
        return [(one, centre["id"]) for one, centre in places if centre["availability"] != "NONE"]
