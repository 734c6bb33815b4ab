"""Requests to a bucket, on the URLs that a pass has signed."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

from reconciler.artifacts.mover.box import Unreachable

_SILENCE = 60
_PAUSES = (0.3, 2)


@functools.lru_cache
def opener(is_secure: bool) -> Any:
    """Reading the system's certificates takes longer than fetching a small output, so it is done once."""
    from ssl import PROTOCOL_TLS_CLIENT, SSLContext, create_default_context
    from urllib.request import HTTPSHandler, build_opener

    return build_opener(
        HTTPSHandler(context=create_default_context() if is_secure else SSLContext(PROTOCOL_TLS_CLIENT))
    )


def request(find: Callable[[], Any], body: Callable[[], Iterable[bytes]] | None, read: Callable[[Any], None]) -> None:
    """No message holds the URL."""
    from http.client import HTTPException
    from socket import gaierror
    from ssl import SSLCertVerificationError
    from urllib.error import HTTPError
    from urllib.request import Request

    for pause in (*_PAUSES, None):
        url, headers = find()
        try:
            call = Request(url, body() if body else None, headers, method="PUT" if body else "GET")
            with opener(url.startswith("https:")).open(call, timeout=_SILENCE) as reply:
                return read(reply)
        except HTTPError as error:
            if pause is None or (error.code < 500 and error.code not in (408, 429)):
                raise OSError(f"the bucket answered {error.code} {error.reason}") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, (ConnectionRefusedError, gaierror, SSLCertVerificationError, TimeoutError)):
                raise Unreachable(f"the bucket cannot be reached: {cause}") from None
            if pause is None:
                raise OSError(f"the connection to the bucket failed: {type(cause).__name__}") from None
        time.sleep(pause)
    return None
