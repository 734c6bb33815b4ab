"""Looks at the state, the artifact store and the SSH key, and writes to none of them."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from reconciler.artifacts.errors import ArtifactError
from reconciler.core.admission import guards
from reconciler.core.derived.backends import clouds_of
from reconciler.core.doctor.stores import DryRun, Folder, judge_key, judge_reading, judge_state, judge_writing
from reconciler.core.model.findings import Finding
from reconciler.core.model.plans import Notice
from reconciler.core.model.records import Records
from reconciler.core.model.reports import Unreadable
from reconciler.errors import ReconcilerError
from reconciler.hosts.keys import VARIABLE, DeploymentKey
from reconciler.loop.admission import Proposal
from reconciler.loop.apply import is_ci
from reconciler.loop.live_adapters import LiveAdapters
from reconciler.loop.no_state import used_before
from reconciler.loop.workspace import Workspace
from reconciler.spec.desired import Desired
from reconciler.state import StateAddress, read_state
from reconciler.state.errors import StoreError
from reconciler.state.stores import using_store
from reconciler.state.stores.git import GitStore

Stored = tuple[Records | None, list[Notice]]  # None if there is no state yet; and the guards' objections


def read_stored(workspace: Workspace, proposal: Proposal, address: StateAddress) -> Stored | Unreadable:
    try:
        database = read_state(address)
    except ReconcilerError as error:
        return Unreadable(str(error))
    if database is None:
        return None, []
    with database:
        records = database.load(proposal.desired.runs)
        return records, proposal.objections(records, lambda: workspace.last_good(database))


def examine_state(
    workspace: Workspace, desired: Desired, address: StateAddress, stored: Stored | Unreadable
) -> Iterator[Finding]:
    records = None
    if isinstance(stored, Unreadable):
        yield judge_reading(stored)
    else:
        records, objections = stored
        if why := guards.throwaway_state(desired, is_ci(), workspace.state):
            objections = [*objections, Notice("state", "throwaway-state", why, "error")]
        yield from judge_state(address, used_before(workspace, address), records, objections, time.time())
        yield from judge_writing(_try_writing(address))
    if clouds_of(desired):
        yield judge_key(_find_key(address), workspace.connect_apart(desired, address).cannot_launch, records)


def examine_artifacts(adapters: LiveAdapters) -> Iterator[Finding]:
    try:
        store = adapters.artifact_store()
        store.record("doctor")
    except ArtifactError as error:
        yield Finding("access", "failed", str(error))
        return
    yield Finding("access", "ok", f"outputs go to {store.location}")
    yield from judge_writing(None if "://" in store.location else _folder(Path(store.location)))


def _try_writing(address: StateAddress) -> Folder | DryRun | None:
    if not address.shared:
        return _folder(address.home)
    with using_store(address) as store:
        if not isinstance(store, GitStore):
            return None
        try:
            store.try_writing()
        except StoreError as error:
            return DryRun(str(error))
    return DryRun(None)


def _folder(path: Path) -> Folder:
    nearest = next(one for one in (path, *path.parents) if os.path.exists(one))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return Folder(str(path), writable, shutil.disk_usage(nearest).free / 2**30)


def _find_key(address: StateAddress) -> str | Unreadable | None:
    key = DeploymentKey(address.home, os.environ)
    try:
        if key.private() is None:
            return None
        key.public()
    except ReconcilerError as error:
        return Unreadable(str(error))
    return VARIABLE if key.from_environment else str(key.file)
