"""`notify` and `heartbeat` in the settings."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reconciler.spec.fields.base import Folded, Many, Model, is_scalar
from reconciler.spec.fields.interpolation import Reference, parse
from reconciler.spec.fields.scalars import count

Topic = Literal["failed", "unhealthy", "refused", "done", "waiting", "budget"]

MOST_OUTPUT_LINES = 100


def _url(is_whole: Callable[[str], bool], expected: str) -> AfterValidator:
    """No message quotes it."""

    def check(text: str) -> str:
        parts = parse(text := text.strip())
        if any(not isinstance(part, str | Reference) or _is_other_reference(part) for part in parts):
            raise ValueError("this reference is not available here; use `${{ secrets.NAME }}`")
        if all(isinstance(part, str) for part in parts) and not is_whole(text.lower()):
            raise ValueError("expected `${{ secrets.NAME }}`, naming a variable that holds " + expected)
        return text

    return AfterValidator(check)


def _is_other_reference(part: object) -> bool:
    return isinstance(part, Reference) and part.namespace != "secrets"


def is_web_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


HeartbeatUrl = Annotated[str, _url(is_web_url, "an http:// or https:// URL")]


def _lines(value: object) -> int:
    return count(value, "a number of lines, such as 20")


def _one_topic(value: object) -> object:
    if isinstance(value, str) and "," in value:
        raise ValueError("write several as a list, as in `[failed, done]`")
    return value


class Receiver(Model):
    shorthand = ({"type": "string", "examples": ["${{ secrets.SLACK_URL }}"]},)

    url: Annotated[str, _url(lambda text: "://" in text, "an Apprise URL")] = Field(
        description="An Apprise URL, written as `${{ secrets.NAME }}`."
    )
    on: Many[Annotated[Folded[Topic], BeforeValidator(_one_topic)]] = Field(
        ("failed", "unhealthy", "refused"),
        min_length=1,
        description="What it is told: by default `failed`, `unhealthy`, `refused`; also `done`, `waiting`, `budget`.",
    )
    output: Annotated[int, Field(ge=0, le=MOST_OUTPUT_LINES), BeforeValidator(_lines)] = Field(
        0, description="How many of a failed job's last lines of output to include, up to 100; default none."
    )

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: object) -> object:
        if isinstance(value, dict) and "true" in value and "on" not in value:
            # What a YAML 1.1 tool makes of a bare `on` when it writes the file again.
            return {"on" if key == "true" else key: item for key, item in value.items()}
        return {"url": value} if is_scalar(value) else value
