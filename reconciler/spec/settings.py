"""The `settings` document."""

import re
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, create_model

from reconciler.spec.backend_settings import AwsSettings as AwsSettings
from reconciler.spec.backend_settings import Backends as Backends
from reconciler.spec.backend_settings import CloudSettings as CloudSettings
from reconciler.spec.backend_settings import GcpSettings as GcpSettings
from reconciler.spec.backend_settings import KubernetesSettings as KubernetesSettings
from reconciler.spec.backend_settings import SlurmSettings as SlurmSettings
from reconciler.spec.backend_settings import between
from reconciler.spec.facts import BackendFacts, Facts
from reconciler.spec.fields.base import Folded, Invalid, Many, Model, is_scalar, shown
from reconciler.spec.fields.scalars import Count, Dollars, count, is_switch, switch
from reconciler.spec.fields.texts import (
    BackendName,
    Image,
    Name,
    Owner,
    matching,
    owner_key,
)
from reconciler.spec.receivers import HeartbeatUrl, Receiver

_check_state = matching(r"local|git|(s3|gs)://[^/\s@]+/.*[^/]", "`local`, `git`, s3://BUCKET/KEY or gs://BUCKET/KEY")


def _state(text: str) -> str:
    return _check_state(text if "://" in text else text.lower())


def _artifacts(text: str) -> str:
    """A URL may hold a secret, so no message quotes it."""
    if "${{" in text:
        raise ValueError("`${{ }}` is not filled in here; write the place itself")
    if not re.match(r"[A-Za-z][\w+]+:/", text):
        return matching(r"[^\x00-\x1f]*\S[^\x00-\x1f]*", "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or a folder")(text)
    if "@" in text or "?" in text:
        raise ValueError("credentials and options never go here; they come from the environment of `apply`")
    if not re.fullmatch(r"(s3|gs)://[\w.-]+(/[^\x00-\x1f]*)?", text):
        raise ValueError("expected s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, or a folder written as a plain path")
    return text.rstrip("/")


class Budget(Model):
    hourly: Dollars | None = Field(None, description="The most that all machines may cost, in dollars an hour.")
    monthly: Dollars | None = Field(
        None, description="Work waits once this many dollars are spent in a calendar month."
    )


class Quota(Model):
    gpus: Count | None = Field(None, description="The most GPUs that the owner's jobs may hold at once.")
    monthly: Dollars | None = Field(None, description="The owner's work waits once it has cost this much in a month.")


def _each_owner_once(quotas: object) -> object:
    first: dict[str, str] = {}
    for name in quotas if isinstance(quotas, dict) else ():
        if (other := first.setdefault(owner_key(name.strip()), name)) != name:
            raise Invalid(
                f"{shown(name)} is the same owner as {shown(other)}, as letter case does not count; keep one", name
            )
    return quotas


def _standby(value: object) -> int:
    return 0 if is_switch(value) and not switch(value) else count(value, "a number of tasks, such as 32, or `off`")


def _one_file(value: object) -> object:
    if not is_scalar(value):
        raise ValueError("expected the path of one SOPS file; put the secrets there, and never in a document")
    return value


_STANDBY_SCHEMA = {"anyOf": [{"type": "integer", "minimum": 0, "maximum": 1000}, {"enum": ["off", False]}]}
_Standby = Annotated[int, between(0, 1000), BeforeValidator(_standby), WithJsonSchema(_STANDBY_SCHEMA)]


class Settings(Model):
    type: Folded[Literal["settings"]] = Field("settings", description="What holds for the whole deployment.")
    name: Name = Field(description="The deployment's name. It marks what it owns and names its state, so keep it.")
    # None: not chosen, which means local.
    state: Annotated[str, AfterValidator(_state)] | None = Field(
        None,
        description="Where the state is kept: `local` (the default), `git`, `s3://BUCKET/KEY` or `gs://BUCKET/KEY`.",
    )
    artifacts: Annotated[str, AfterValidator(_artifacts)] | None = Field(
        None, description="Where outputs are kept: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or a folder."
    )
    backends: Backends = Field(
        Backends.model_construct(), description="Settings for each backend. Credentials never go here."
    )
    plugins: dict[BackendName, dict[str, str]] = Field(
        default_factory=dict, description="Backends from other packages, by entry point name, each with its options."
    )
    budget: Budget = Field(Budget.model_construct(), description="A limit on spending.")
    quotas: Annotated[dict[Owner, Quota], BeforeValidator(_each_owner_once)] = Field(
        default_factory=dict, description='Limits by owner; "*" is for each of the rest.'
    )
    standby: _Standby = Field(32, description="The most tasks lined up behind each place; 0 turns it off.")
    secrets: Annotated[str, Field(min_length=1), BeforeValidator(_one_file)] | None = Field(
        None, description="A SOPS file of secrets, as a path from the repository's top or from the desired folder."
    )
    notify: Many[Receiver] = Field((), description="Who is told of failures and troubles.")
    heartbeat: HeartbeatUrl | None = Field(
        None, description="A URL that each good pass calls, written as `${{ secrets.NAME }}`."
    )
    default_image: Image | None = Field(None, description="The container image of runs that name none.")
    include: Many[Annotated[str, Field(min_length=1)]] = Field(
        (),
        description="YAML files to read besides the desired folder's, as paths or patterns from the repository's top.",
    )
    dstack_defaults: bool = Field(False, description="Give a run with no image dstack's base image, as dstack does.")
    autocreate_fleets: bool = Field(False, description="Make a fleet for a run that names none and fits none.")

    def quota_of(self, owner: str) -> Quota | None:
        """What an owner's own entry leaves out comes from `*`."""
        quotas = {owner_key(name): quota for name, quota in self.quotas.items()}
        own, common = quotas.get(owner_key(owner)), quotas.get("*")
        return common.model_copy(update=own.model_dump(exclude_unset=True)) if own and common else own or common


def section_of(settings: Settings, backend: str) -> Model | None:
    """What is written under `backends` for it."""
    section: Model | None = vars(settings.backends).get(backend)
    return section


def settings_model(backends: Facts) -> type[Settings]:
    """With a section under `backends` for each of these that takes one."""
    return _with_sections(tuple(facts for _, facts in sorted(backends.items()) if _brings_a_section(facts)))


def _brings_a_section(facts: BackendFacts) -> bool:
    """A plugin may have the name of a built-in backend."""
    built_in = Backends.model_fields.get(facts.name)
    return facts.settings is not None and (built_in is None or built_in.annotation != facts.settings | None)


@cache
def _with_sections(added: tuple[BackendFacts, ...]) -> type[Settings]:
    if not added:
        return Settings
    sections: dict[str, Any] = {
        facts.name: (
            (facts.settings or Model) | None,
            Field(None, description=f"The {facts.name} backend."),
        )
        for facts in added
    }
    backends = create_model("Backends", __base__=Backends, **sections)
    field = Field(backends(), description=Settings.model_fields["backends"].description)
    return create_model("Settings", __base__=Settings, backends=(backends, field))
