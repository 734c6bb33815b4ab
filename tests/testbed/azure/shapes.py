"""What a request or a reply may hold. Compute's calls are checked against the SDK's own builders and models.

The rest have no SDK here. Their shapes are the parts that we use of Azure/azure-rest-api-specs.
"""

import enum
import inspect
import re
import sys
import typing
from datetime import datetime
from functools import cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from azure.mgmt.compute import models
from azure.mgmt.compute.operations import _operations

SUBSCRIPTION = "/subscriptions/[^/]+"
GROUP = f"{SUBSCRIPTION}/resourceGroups/[^/]+"


class Route(NamedTuple):
    action: str  # the name of the fake's method
    method: str
    path: str  # a pattern
    version: str
    query: frozenset = frozenset()
    body: object = None
    reply: object = None  # of one item, for a list


def _from_sdk(operation, action, body=None, reply=None):
    build = getattr(_operations, f"build_{operation}_request")
    named = (one for one in inspect.signature(build).parameters.values() if one.kind != one.VAR_KEYWORD)
    request = build(
        **{one.name: 1 if "int" in str(one.annotation) else "_" for one in named if one.name != "match_condition"}
    )
    url = urlsplit(request.url)
    query = dict(parse_qsl(url.query))
    path = "/".join("[^/]+" if part == "_" else re.escape(part) for part in unquote(url.path).split("/"))
    return Route(action, request.method, path, query.pop("api-version"), frozenset(query), body, reply)


def _compute_routes():
    machine, disk = models.VirtualMachine, models.Disk
    yield _from_sdk("virtual_machines_create_or_update", "launch", machine, machine)
    yield _from_sdk("virtual_machines_get", "get_machine", reply=machine)
    yield _from_sdk("virtual_machines_update", "update", models.VirtualMachineUpdate, machine)
    yield _from_sdk("virtual_machines_delete", "terminate")
    yield _from_sdk("virtual_machines_list", "list", reply=machine)
    yield _from_sdk("virtual_machines_list_all", "list_statuses", reply=machine)
    yield _from_sdk("virtual_machines_list_by_location", "list_machines", reply=machine)
    yield _from_sdk("virtual_machines_attach_detach_data_disks", "move_disk", models.AttachDetachDataDisksRequest)
    yield _from_sdk(
        "virtual_machines_retrieve_boot_diagnostics_data", "link_to_log", reply=models.RetrieveBootDiagnosticsDataResult
    )
    yield _from_sdk("disks_create_or_update", "create_volume", disk, disk)
    yield _from_sdk("disks_update", "update", models.DiskUpdate, disk)
    yield _from_sdk("usage_list", "list_usage", reply=models.Usage)
    yield _from_sdk("resource_skus_list", "list_sizes", reply=models.ResourceSku)
    yield _from_sdk("capacity_reservations_get", "get", reply=models.CapacityReservation)
    yield _from_sdk(
        "capacity_reservations_list_by_capacity_reservation_group", "list", reply=models.CapacityReservation
    )
    for kind, listing, model in (
        ("disks", "list_by_resource_group", disk),
        ("proximity_placement_groups", "list_by_resource_group", models.ProximityPlacementGroup),
        ("availability_sets", "list", models.AvailabilitySet),
    ):
        yield _from_sdk(f"{kind}_create_or_update", "put", model, model)
        yield _from_sdk(f"{kind}_get", "get", reply=model)
        yield _from_sdk(f"{kind}_{listing}", "list", reply=model)
        yield _from_sdk(f"{kind}_delete", "delete")


_PLACED = {"location": str, "tags": dict[str, str]}
_RULE = {
    "priority": int,
    "direction": {"Inbound", "Outbound"},
    "access": {"Allow", "Deny"},
    "protocol": {"Tcp", "Udp", "Icmp", "Esp", "Ah", "*"},
    **dict.fromkeys(("sourceAddressPrefixes", "destinationPortRanges"), list[str]),
    **dict.fromkeys(("sourcePortRange", "destinationAddressPrefix"), str),
}
_SUBNET = {"name": str, "properties": {"addressPrefix": str}}
_NETWORK_BODIES = {
    "networkSecurityGroups": {"securityRules": [{"name": str, "properties": _RULE}]},
    "virtualNetworks": {"addressSpace": {"addressPrefixes": list[str]}, "subnets": [_SUBNET]},
}
_ROLE = {"roleDefinitionId": str, "principalId": str, "principalType": {"ServicePrincipal"}, "description": str}


def _other_routes():
    yield Route("get_subscription", "GET", SUBSCRIPTION, "2022-12-01")
    yield Route("get_provider", "GET", f"{SUBSCRIPTION}/providers/[^/]+", "2021-04-01")
    yield Route("get", "GET", GROUP, "2021-04-01")
    yield Route("put", "PUT", GROUP, "2021-04-01", body=_PLACED)
    yield Route("get_operation", "GET", f"{SUBSCRIPTION}/providers/[^/]+/locations/[^/]+/operations/[^/]+", "any")
    network = rf"{GROUP}/providers/Microsoft\.Network"
    for kind in *_NETWORK_BODIES, "networkInterfaces", "publicIPAddresses":
        yield Route("list", "GET", f"{network}/{kind}", "2024-05-01")
        yield Route("get", "GET", f"{network}/{kind}/[^/]+", "2024-05-01")
        yield Route("delete", "DELETE", f"{network}/{kind}/[^/]+", "2024-05-01")
    for kind, properties in _NETWORK_BODIES.items():
        yield Route("put", "PUT", f"{network}/{kind}/[^/]+", "2024-05-01", body=_PLACED | {"properties": properties})
    rights = r"providers/Microsoft\.Authorization"
    yield Route("list_permissions", "GET", f"{GROUP}(/providers/.+)?/{rights}/permissions", "2022-04-01")
    yield Route("list_roles", "GET", f"{GROUP}/{rights}/roleAssignments", "2022-04-01")
    role = rf"{GROUP}/.+/{rights}/roleAssignments/[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}"
    yield Route("assign_role", "PUT", role, "2022-04-01", body={"properties": _ROLE})
    yield Route("delete", "DELETE", role, "2022-04-01")


ROUTES = [*_compute_routes(), *_other_routes()]


def route_of(method, path, query):
    route = next((one for one in ROUTES if one.method == method and re.fullmatch(one.path, path, re.IGNORECASE)), None)
    assert route, f"Azure has no {method} {path}"
    assert query.get("api-version") == route.version, f"{path} needs the version {route.version}"
    assert query.keys() <= {*route.query, "api-version", "$skiptoken"}, f"{path} takes no {query}"
    return route


def check(shape, value, sent, where="body"):
    """`sent` is true of a request, which may hold no read-only field."""
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if origin is typing.Union:
        options = [one for one in arguments if one is not type(None)]
        check(options[-1], value, sent, where)  # of text and its known values, the latter
    elif isinstance(shape, list) or origin is list:
        assert isinstance(value, list), f"{where} is no list"
        for item in value:
            check((arguments or shape)[0], item, sent, where)
    elif origin is dict:
        for item in value.values():
            check(arguments[1], item, sent, where)
    elif isinstance(shape, dict):
        assert value.keys() == shape.keys(), f"{where} has {sorted(value)}"
        for key, item in value.items():
            check(shape[key], item, sent, f"{where}.{key}")
    elif isinstance(shape, set) or origin is typing.Literal:
        assert value in (arguments or shape), f"{where} is {value!r}"
    elif issubclass(shape, enum.Enum):
        assert where.endswith(".vmSize") or value in [one.value for one in shape], f"{where} is {value!r}"
    elif shape is datetime:
        datetime.fromisoformat(value)
    elif shape in (str, int, bool, float):
        assert type(value) in ((int, float) if shape is float else (shape,)), f"{where} is {value!r}"
    else:
        _check_model(shape, value, sent, where)


def _check_model(model, value, sent, where):
    fields = _fields(model)
    for key, item in value.items():
        assert key in fields, f"{model.__name__} has no {key}, at {where}"
        shape, read_only = fields[key]
        assert not (sent and read_only), f"{where}.{key} is read-only"
        check(shape, item, sent, f"{where}.{key}")
    for key, (shape, read_only) in fields.items():
        assert key in value or (sent and read_only) or type(None) in typing.get_args(shape), f"{where} lacks {key}"


@cache
def _fields(model):
    hints = typing.get_type_hints(model, vars(sys.modules[model.__module__]) | {"_models": models})
    model.__new__(model)  # which finds its fields
    fields = model._attr_to_rest_field
    return {field._rest_name: (hints[name], field._visibility == ["read"]) for name, field in fields.items()}
