"""Lets many launches share one look-up."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Memo:
    """Callers that overlap get the same result or failure. Only a result is kept, and only for a while."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._entries: dict[Hashable, tuple[float, Future[Any]]] = {}
        self._lock = threading.Lock()

    def get(self, function: Callable[..., T], *arguments: Hashable) -> T:
        key, now = (function, arguments), time.monotonic()
        mine: Future[Any] = Future()
        with self._lock:
            expiry, future = self._entries.get(key, (now, mine))
            if future is mine or (future.done() and (future.exception() or now >= expiry)):
                future = mine
                self._entries[key] = (now + self._seconds, mine)
        if future is mine:
            try:
                mine.set_result(function(*arguments))
            except BaseException as error:
                mine.set_exception(error)
        return cast(T, future.result())

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
