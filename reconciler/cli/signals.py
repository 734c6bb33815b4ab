"""For commands that have something to end before they may leave."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from reconciler.cli.output import say


@contextmanager
def on_signals(handle: Callable[[int, object], None]) -> Iterator[None]:
    """One that `nohup` has turned off stays so."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {one: signal.signal(one, handle) for one in endings if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def tell(message: str, label: str = "") -> None:
    with suppress(OSError):  # after a hang-up there is nobody to tell, and still a job or a machine to end
        say(message, label)
