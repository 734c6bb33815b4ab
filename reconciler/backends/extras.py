"""What to tell someone whose backend's SDK is not installed."""

import shlex
import sys


def how_to_install(extra: str) -> str:
    """Names the extra's packages, as this one's own name is on no index, where anyone could take it."""
    from importlib.metadata import requires

    listed = (line.partition(";") for line in requires("gpu-reconciler") or ())
    packages = [package.strip() for package, _, marker in listed if extra in marker]
    return f"needs the extra `{extra}`; run: {shlex.join([sys.executable, '-m', 'pip', 'install', *packages])}"
