"""The real command, unable to reach anything that the tests may not."""

import os

from reconciler.cli import main
from tests import network_guard

if __name__ == "__main__":
    network_guard.namespace_addresses.update(filter(None, os.environ.pop("TEST_ADDRESSES", "").split(",")))
    network_guard.install()
    main()
