"""Compact placement policies, which keep a cluster's machines close together."""

from google.cloud.compute_v1 import ResourcePolicy, ResourcePolicyGroupPlacementPolicy

from reconciler.backends.digests import digest
from reconciler.backends.gcp import names
from reconciler.backends.gcp.api import Api
from reconciler.backends.gcp.errors import Fault


def ensure(api: Api, deployment: str, cluster: str, zone: str) -> str:
    """Returns the policy's path. It has no machine count, so the cluster can grow."""
    region = names.region_of(zone)
    policy = ResourcePolicy(
        name=f"{names.stem(deployment)}-{digest(f'{cluster}/{zone}', 12)}",
        description=names.signature(deployment),
        group_placement_policy=ResourcePolicyGroupPlacementPolicy(collocation="COLLOCATED"),
    )
    api.do("ResourcePolicies.insert", unless=409, region=region, resource_policy_resource=policy)
    return f"projects/{api.project}/regions/{region}/resourcePolicies/{policy.name}"


def remove_unused(api: Api, deployment: str, region: str) -> None:
    """GCP itself refuses to delete one that is in use."""
    for policy in api.items("ResourcePolicies.list", region=region, filter=f'name eq "{names.stem(deployment)}-.*"'):
        if policy.description != names.signature(deployment):
            continue
        try:
            api.do("ResourcePolicies.delete", unless=404, region=region, resource_policy=policy.name)
        except Fault as fault:
            if fault.kind != "busy":
                raise
