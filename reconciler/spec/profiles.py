"""Where and how things run: the fields that a profile may supply."""

from typing import Literal

from reconciler.spec.base import Model

RetryEvent = Literal["no-capacity", "interruption", "error"]
SpotPolicy = Literal["spot", "on-demand", "auto"]


class Retry(Model):
    on_events: tuple[RetryEvent, ...] = ("no-capacity", "interruption", "error")
    duration: float = 3600


class Schedule(Model):
    cron: tuple[str, ...]


class UtilizationPolicy(Model):
    min_gpu_utilization: int
    time_window: float


class InstanceSelector(Model):
    """Has either `name` or `hostname`; `{fleet, instance}` is read as a name."""

    name: str | None = None
    hostname: str | None = None


class LaunchFields(Model):
    """The fields that fleets and runs share."""

    backends: tuple[str, ...] | None = None
    regions: tuple[str, ...] | None = None
    availability_zones: tuple[str, ...] | None = None
    instance_types: tuple[str, ...] | None = None
    reservation: str | None = None
    spot_policy: SpotPolicy | None = None
    max_price: float | None = None
    retry: Retry | None = None
    idle_duration: float | None = None
    tags: dict[str, str] | None = None


class ProfileFields(LaunchFields):
    max_duration: float | None = None
    stop_duration: float | None = None
    creation_policy: Literal["reuse", "reuse-or-create"] | None = None
    fleets: tuple[str, ...] | None = None
    instances: tuple[InstanceSelector, ...] | None = None
    utilization_policy: UtilizationPolicy | None = None
    startup_order: Literal["any", "master-first", "workers-first"] | None = None
    stop_criteria: Literal["all-done", "master-done"] | None = None
    schedule: Schedule | None = None
