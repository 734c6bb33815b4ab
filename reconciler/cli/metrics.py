"""Writes `--metrics-file` however a command ends, or a collector would go on reporting the last success."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from reconciler.core.model.views import Status
from reconciler.errors import ReconcilerError, RunFailed, StateLocked
from reconciler.files import replace_file
from reconciler.report.metrics import after_early_failure, metrics_text


@dataclass(slots=True)
class Metrics:
    status: Status | None = None  # the last one seen
    ok: bool = True

    def see(self, status: Status) -> None:
        self.status = status


@contextmanager
def metrics_written(path: str | None) -> Iterator[Metrics]:
    """A pass that finds the state locked leaves the file to the holder."""
    metrics = Metrics()
    try:
        yield metrics
    except StateLocked:
        path = None
        raise
    except Exception as error:
        metrics.ok = metrics.ok and isinstance(error, RunFailed)
        raise
    finally:
        if path:
            _write(Path(path), metrics)


def _write(path: Path, metrics: Metrics) -> None:
    if metrics.status:
        text = metrics_text(metrics.status, metrics.ok)
    else:
        earlier = ""
        with suppress(OSError):
            earlier = path.read_text(errors="replace")
        text = after_early_failure(earlier, time.time())
    try:
        replace_file(path, text.encode())
        path.chmod(0o644)  # the collector is another user
    except OSError as error:
        raise ReconcilerError(f"cannot write the metrics to {path}: {error.strerror}") from None
