"""Long work goes on in the background, one piece at a time for each box, the folder that holds its notes."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

AT_ONCE = 8
MOST_FAILURES = 2  # tries in a row that moved nothing, after which the pass takes over


class Unreachable(Exception):
    """Trying again from this machine would not help."""


def at_once(call: Callable[[Any], Any], items: Sequence[Any], most: int = AT_ONCE) -> list[Any]:
    if len(items) < 2:
        return [call(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(most) as pool:
        return list(pool.map(call, items))


class Box:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.counts: dict[Any, int] = {}  # bytes, by what is being moved
        self.has_moved = False  # a whole part
        self._urls: tuple[int, Any] = (0, None)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def get(self, name: str) -> Any:
        try:
            with open(self.path(name), "rb") as file:
                return json.load(file)
        except (FileNotFoundError, ValueError):
            return None

    def put(self, name: str, value: Any) -> None:
        draft = self.path(f"{name}.{os.getpid()}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(json.dumps(value))
        os.replace(draft, self.path(name))

    def drop(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def urls(self) -> Any:
        """Each call of a pass renews them."""
        with contextlib.suppress(FileNotFoundError):
            if (version := os.stat(self.path("urls")).st_mtime_ns) != self._urls[0]:
                self._urls = version, self.get("urls")
        return self._urls[1] or {}

    def counted(self, key: Any, chunks: Iterable[bytes]) -> Iterator[bytes]:
        self.counts[key] = 0
        for chunk in chunks:
            yield chunk
            self.counts[key] += len(chunk)

    def show_progress(self) -> None:
        """The command in RECONCILER_ON_PROGRESS is how a machine knows not to shut itself down."""
        shown, told = 0, 0.0
        while True:
            time.sleep(0.25)
            if (count := sum(self.counts.copy().values())) == shown:
                continue
            shown = count
            with contextlib.suppress(OSError):
                self.put("progress", count)
            if time.monotonic() - told > 30 and (command := os.environ.get("RECONCILER_ON_PROGRESS")):
                told = time.monotonic()
                os.system(command)

    def run(self, work: Callable[[], None], wait: float, is_done: Callable[[], bool]) -> None:
        """Starts the work unless some is under way, and waits a moment for it."""
        deadline, may_start = time.monotonic() + wait, True
        while not is_done():
            with open(self.path("lock"), "wb") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    pass
                else:
                    failure = self.get("failure") or {"count": 0}
                    if is_done():
                        break
                    if not may_start or failure["count"] >= MOST_FAILURES:
                        self.drop("urls")
                        return answer(error=failure.get("message", "it ended without a word"))
                    may_start = False
                    self.drop("progress")
                    if os.fork() == 0:
                        self._work_alone(work, failure["count"])
            if time.monotonic() >= deadline:
                return answer(progress=self.get("progress") or 0)
            time.sleep(0.005)
        self.drop("urls")
        return answer(done=self.get("manifest"))

    def _work_alone(self, work: Callable[[], None], failures: int) -> None:
        try:
            os.setsid()
            os.chdir("/")
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            # Counted first, as it may be killed, or fill the disk.
            self.put("failure", {"count": failures + 1})
            threading.Thread(target=self.show_progress, daemon=True).start()
            work()
            self.drop("failure")
        except Exception as error:
            count = 0 if self.has_moved else MOST_FAILURES if isinstance(error, Unreachable) else failures + 1
            self.put("failure", {"count": count, "message": str(error) or type(error).__name__})
        finally:
            os._exit(0)


def answer(**facts: Any) -> None:
    print("moved", json.dumps(facts))
