"""Where this machine keeps states, keys, caches and local jobs."""

import os
from pathlib import Path


def home_folder() -> Path:
    if chosen := os.environ.get("RECONCILER_HOME"):
        return Path(os.path.expanduser(chosen)).absolute()
    from platformdirs import user_state_path

    return user_state_path("reconciler")


def cache_folder() -> Path:
    # No deployment's name starts with a dot.
    return home_folder() / ".cache"
