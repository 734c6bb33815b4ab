"""Sends messages through Apprise, and calls the heartbeat. No part of a URL is in what it returns, logs or raises."""

import logging
import os
import re
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reconciler.background import in_background
from reconciler.core.alerts.messages import GOOD_NEWS, Message, body_of, last_lines, masking, title_of
from reconciler.core.alerts.receivers import HEARTBEAT, all_secrets, fleet_secrets
from reconciler.core.derived.job_specs import secret_names
from reconciler.core.model.requests import Secret, Text
from reconciler.environment import seconds_from
from reconciler.errors import ReconcilerError
from reconciler.loop.secrets import Secrets
from reconciler.spec.desired import Desired
from reconciler.spec.receivers import is_web_url
from reconciler.state import LogArchive, StateAddress

TIMEOUT = 4
# A wait makes many passes a second. It leaves alone for this long a receiver that held one up, and the heartbeat.
_PAUSE = 30
_LOGS_SHOWN = 5
_SECRET_NAME = re.compile("token|secret|passw|credential|_key$", re.IGNORECASE)

Send = Callable[[], str | None]

_this_send = threading.local()


@dataclass(slots=True)
class Sender:
    _paused: dict[str, tuple[float, str | None]] = field(default_factory=dict)  # until when, and how it last went

    def send(
        self, desired: Desired, address: StateAddress, messages: Sequence[Message], secrets: Secrets | None = None
    ) -> dict[str, str | None]:
        """Why each failed, or None, by receiver. Without `secrets`, there are only those of the environment."""
        secrets = secrets or Secrets(desired)
        try:
            timeout = seconds_from("RECONCILER_NOTIFY_TIMEOUT", TIMEOUT)
        except ReconcilerError as error:
            return {one.receiver: str(error) for one in messages}
        sends, results = {}, dict[str, str | None]()
        for message in messages:
            until, results[message.receiver] = self._paused.get(message.receiver, (0, None))
            try:
                if time.monotonic() >= until:
                    sends[message.receiver] = _prepare(desired, address, message, timeout, secrets)
            except ReconcilerError as error:
                results[message.receiver] = str(error)
            except Exception as error:
                results[message.receiver] = _cause(error)
        in_time = _side_by_side(sends, timeout)
        for name in sends:
            results[name] = in_time.get(name, f"it gave no answer within {timeout:g}s")
            if name == HEARTBEAT or name not in in_time:
                self._paused[name] = time.monotonic() + _PAUSE, results[name]
        return results


def _side_by_side(sends: Mapping[str, Send], timeout: float) -> dict[str, str | None]:
    """Those that end in time."""
    futures = {name: in_background(send) for name, send in sends.items()}
    done = wait(futures.values(), timeout).done
    return {
        name: _cause(error) if (error := future.exception()) else future.result()
        for name, future in futures.items()
        if future in done
    }


def _prepare(desired: Desired, address: StateAddress, message: Message, timeout: float, secrets: Secrets) -> Send:
    """The imports are made here, where they do not count against the receiver's time."""
    url = _filled_in(message.url, secrets)
    if message.receiver == HEARTBEAT:
        import requests

        def beat() -> str | None:
            with requests.get(url, timeout=timeout + 1, stream=True) as reply:
                return None if reply.ok else f"it answered with status {reply.status_code}"

        return beat if is_web_url(url) else lambda: "its URL does not begin with http:// or https://"

    logger = logging.getLogger("apprise")
    logger.addFilter(_note_cause)
    logger.setLevel(logging.DEBUG)
    import apprise

    service = apprise.Apprise.instantiate(url)
    if service is None:
        return lambda: "Apprise cannot use its URL; `apprise --dry-run -v -b test URL` says why"
    service.socket_connect_timeout = service.socket_read_timeout = timeout + 1
    if not service.verify_certificate:
        warnings.filterwarnings("ignore", "Unverified HTTPS request")  # it names the host
    logs = _logs(desired, address, message, secrets) if message.output else {}
    mask = masking([url, *_secret_values(desired, secrets)])
    message = message._replace(alerts=tuple(replace(one, text=mask(one.text)) for one in message.alerts))
    outputs = {job: last_lines(log, message.output, mask) for job, log in logs.items()}
    return partial(_notify, service, title_of(desired.settings.name, message), message, outputs)


def _filled_in(url: Text, secrets: Secrets) -> str:
    return "".join(secrets.value(piece.name).strip() if isinstance(piece, Secret) else piece for piece in url)


def _secret_values(desired: Desired, secrets: Secrets) -> list[str]:
    """An earlier commit may have given a job a secret that this one does not name."""
    likely = (value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= 8)
    return [*likely, *secrets.known(all_secrets(desired), may_decrypt=False).values()]


def _notify(service: Any, title: str, message: Message, outputs: Mapping[str, Sequence[str]]) -> str | None:
    from apprise import NotifyFormat, NotifyType, OverflowMode
    from apprise.conversion import convert_between

    sent_as, limit = service.resolve_format(NotifyFormat.TEXT), int(service.body_maxlen)

    def fits(body: str) -> bool:
        """A service that refused a message for its length would refuse it in every pass."""
        return len(convert_between(NotifyFormat.TEXT, sent_as, f"{title}\n\n\n{body}")) <= limit

    was_sent = service.notify(
        body=body_of(message, outputs, time.time(), fits),
        title=title,
        notify_type=NotifyType.SUCCESS if all(one.label in GOOD_NEWS for one in message.alerts) else NotifyType.FAILURE,
        body_format=NotifyFormat.TEXT,
        overflow=OverflowMode.TRUNCATE,
    )
    return None if was_sent else getattr(_this_send, "cause", "the service did not take it")


def _logs(desired: Desired, address: StateAddress, message: Message, secrets: Secrets) -> dict[str, str]:
    """By job. A run whose secrets cannot all be had here could not be masked, so its output stays out."""
    logs, archive = {}, LogArchive(address)
    for alert in [one for one in message.alerts if one.job][-_LOGS_SHOWN:]:
        run = desired.runs.get(alert.target.removeprefix("run/"))
        if alert.job and run and not secrets.problems(secret_names(run) | fleet_secrets(desired)):
            with suppress(ReconcilerError):
                logs[alert.job] = (archive.get(alert.job) or b"").decode(errors="replace")
    return logs


def _cause(error: BaseException) -> str:
    """A library's own words quote the URL; the system's do not."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if code := getattr(error, "smtp_code", None):
        return f"the mail server answered with code {code}"
    if isinstance(error, OSError) and error.errno and type(error).__module__ == "builtins":
        return os.strerror(error.errno).lower()
    return "its host's name was not found" if isinstance(error, socket.gaierror) else type(error).__name__


def _note_cause(record: logging.LogRecord) -> bool:
    """Apprise says why a send failed only in its log, which quotes the URL. This takes the facts and drops the rest."""
    if record.levelno >= logging.WARNING and (status := re.search(r"\berror=(\d{3})\b", record.getMessage())):
        _this_send.cause = f"it answered with status {status[1]}"
    elif isinstance(error := sys.exception(), OSError) and not hasattr(_this_send, "cause"):
        _this_send.cause = _cause(error)
    return False
