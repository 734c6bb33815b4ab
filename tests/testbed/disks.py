"""A small file system of its own, which can really fill up."""

from contextlib import contextmanager

import pytest

from tests.testbed.processes import require, require_root, run

PAGE = 4096


@contextmanager
def mounted(folder, size):
    require_root("mounting a file system")
    folder.mkdir()
    run(require("mount", "mount"), "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)
    try:
        yield
    finally:
        run("umount", "--lazy", folder)


def fill(folder):
    """Returns the file that takes up all the room that was left."""
    with pytest.raises(OSError, match="No space"), (folder / "ballast").open("ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(PAGE))
    return folder / "ballast"
