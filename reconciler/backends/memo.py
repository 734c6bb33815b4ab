"""Look-ups that many threads want at once."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """One caller does the work and those who ask meanwhile share its result or failure. Only results are kept."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[float, Future[Any]]] = {}

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        with self._lock:
            if key not in self._entries or self._is_spent(*self._entries[key]):
                self._entries[key] = (time.monotonic(), mine)
            future: Future[T] = self._entries[key][1]
        if future is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return future.result()

    def call(self, function: Callable[..., T], *arguments: Hashable) -> T:
        return self.get((function, arguments), lambda: function(*arguments))

    def forget(self) -> None:
        with self._lock:
            self._entries.clear()

    def _is_spent(self, began: float, future: Future[Any]) -> bool:
        return future.done() and (future.exception() is not None or time.monotonic() - began > self._lifetime)
