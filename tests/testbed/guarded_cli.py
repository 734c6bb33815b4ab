"""The real command, unable to reach anything that the tests may not."""

import os
import time

from reconciler.cli import main
from tests import network_guard

if __name__ == "__main__":
    network_guard.namespace_addresses.update(filter(None, os.environ.pop("TEST_ADDRESSES", "").split(",")))
    network_guard.install()
    if ahead := float(os.environ.pop("TEST_CLOCK_AHEAD", 0)):
        time.time = lambda: time.time_ns() / 1e9 + ahead
    main()
