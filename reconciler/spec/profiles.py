"""Where and how things run: the fields that a profile may supply."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from reconciler.spec.fields.base import Folded, Many, Model, Nullable, is_scalar, shown
from reconciler.spec.fields.scalars import (
    Amount,
    Duration,
    Fraction,
    IdleLimit,
    Limit,
    Percentage,
    PositiveAmount,
    count,
    refusal,
    switch,
)
from reconciler.spec.fields.texts import BackendName, Tags, Word

RetryEvent = Literal["no-capacity", "interruption", "error"]
SpotPolicy = Literal["spot", "on-demand", "auto"]


class Retry(Model):
    shorthand = ({"type": "boolean"},)

    on_events: Nullable[Many[Folded[RetryEvent]]] = Field(
        ("no-capacity", "interruption", "error"), min_length=1, description="What to retry after; default all."
    )
    duration: Nullable[Duration] = Field(3600, description="How long to keep trying; default `1h`.")


@lru_cache(maxsize=1024)
def _cron(text: str) -> str:
    expression = " ".join(text.split())
    if expression.count(" ") != 4:
        raise ValueError(f"{shown(text)} does not have five fields: minute, hour, day, month and weekday")
    try:
        CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, ValueError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad number"
        raise ValueError(f"{shown(text)} has a {cause}; write it as in `30 6 * * mon-fri`") from None
    return expression


class Schedule(Model):
    cron: Many[Annotated[str, AfterValidator(_cron)]] = Field(
        min_length=1, description="Standard five-field cron expressions, in UTC."
    )


class UtilizationPolicy(Model):
    min_gpu_utilization: Percentage = Field(description="The percentage that every GPU must reach.")
    time_window: Duration = Field(description="How long a GPU may stay below it, from `5m` to `1h`.")

    @field_validator("time_window")
    @classmethod
    def _within_bounds(cls, seconds: float) -> float:
        if not 300 <= seconds <= 3600:
            raise ValueError("must be from 5m to 1h")
        return seconds


def reference(value: object) -> str:
    """`name`, or `project/name` for a resource of another dstack project."""
    if isinstance(value, dict) and "name" in value and value.keys() <= {"project", "name"}:
        value = f"{value['project']}/{value['name']}" if value.get("project") else value["name"]
    if not is_scalar(value) or not re.fullmatch(r"([^\s,/]+/)?[^\s,/]+", str(value)):
        raise refusal(value, "one name")
    return str(value)


_REFERENCE_SCHEMA = {"type": ["string", "object"], "required": ["name"], "propertyNames": {"enum": ["project", "name"]}}
ResourceReference = Annotated[str, BeforeValidator(reference), WithJsonSchema(_REFERENCE_SCHEMA)]


class InstanceSelector(Model):
    """Has either `name` or `hostname`; `{fleet, instance}` is read as a name."""

    shorthand = ({"type": "string"}, {"type": "object", "required": ["fleet", "instance"], "maxProperties": 2})

    name: Word | None = Field(None, description="An instance's name, such as `pool-0`.")
    hostname: Word | None = Field(None, description="An instance's address or internal IP.")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: object) -> object:
        if isinstance(value, dict) and value.keys() & {"fleet", "instance"}:
            if value.keys() != {"fleet", "instance"}:
                raise ValueError("write `fleet` and `instance` together and alone, as in `{fleet: pool, instance: 0}`")
            return {"name": f"{reference(value['fleet'])}-{count(value['instance'])}"}
        return {"name": value} if is_scalar(value) else value

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.name is None) == (self.hostname is None):
            raise ValueError("give either `name` or `hostname`")
        return self


class BackendOptions(Model):
    type: Folded[Literal["vastai"]] = Field("vastai", description="The backend that the options are for.")
    offer_order: Folded[Literal["score", "price"]] | None = Field(None, description="How offers are sorted.")
    min_reliability: Fraction | None = Field(None, description="The lowest reliability, from 0 to 1.")
    min_score: Amount | None = Field(None, description="The lowest score.")


class LaunchFields(Model):
    """The fields that fleets and runs share."""

    backends: Many[BackendName] | None = Field(None, description="The backends to use. Absent allows all; `[]` none.")
    regions: Many[Word] | None = Field(None, description="The regions to use.")
    availability_zones: Many[Word] | None = Field(None, description="The zones to use.")
    instance_types: Many[Word] | None = Field(None, description="The instance types to use.")
    reservation: Word | None = Field(
        None, description="A cloud's reservation to launch into; each cloud's page gives the form."
    )
    spot_policy: Folded[SpotPolicy] | None = Field(
        None, description="`spot`, `on-demand` (the default), or `auto` for either."
    )
    max_price: PositiveAmount | None = Field(None, description="The most to pay for a machine, in dollars an hour.")
    retry: Retry | None = Field(None, description="`true`, or when and for how long to try a run again.")
    idle_duration: IdleLimit = Field(
        None, description="How long an idle machine is kept: `0` releases it at once, and `off` never."
    )
    tags: Tags | None = Field(None, description="Tags for the cloud resources.")
    backend_options: Many[BackendOptions] | None = Field(None, description="Not supported: options for Vast.ai.")

    @field_validator("retry", mode="before")
    @classmethod
    def _switch(cls, value: object) -> object:
        if not is_scalar(value):
            return value
        expected = "`true`, `false` or a mapping such as `{on_events: [interruption], duration: 2h}`"
        return {} if switch(value, expected) else None


class ProfileFields(LaunchFields):
    max_duration: Limit = Field(None, description="The longest a job may run; default `off`.")
    stop_duration: Limit = Field(
        None, description="How long a stopped job gets to exit (default `10s`), and its volumes to detach unforced."
    )
    creation_policy: Folded[Literal["reuse", "reuse-or-create"]] | None = Field(
        None, description="`reuse` never launches a machine; default `reuse-or-create`."
    )
    fleets: Many[ResourceReference] | None = Field(None, description="The fleets to choose from; default all.")
    instances: Many[InstanceSelector] | None = Field(
        None, min_length=1, description="Use only these existing instances."
    )
    utilization_policy: UtilizationPolicy | None = Field(None, description="Stop the run when a GPU sits idle.")
    startup_order: Folded[Literal["any", "master-first", "workers-first"]] | None = Field(
        None, description="Which nodes start first: `any` (the default), `master-first` or `workers-first`."
    )
    stop_criteria: Folded[Literal["all-done", "master-done"]] | None = Field(
        None, description="When a run of several nodes is done: `all-done` (the default) or `master-done`."
    )
    schedule: Schedule | None = Field(None, description="Start the run at these times.")


class Profile(ProfileFields):
    name: str = Field(description="The profile's name.")
    default: bool = Field(False, description="The first profile with this set applies to every run and cloud fleet.")


class Profiles(Model):
    profiles: Many[Profile] = Field(description="Defaults for the fields that documents leave out.")
