"""The ways into a state: read it, write it, unlock it, move it.

What only a shared state needs is imported where it is used, so that a plan on a local one starts sooner.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from reconciler.environment import seconds_from
from reconciler.errors import ReconcilerError
from reconciler.state.address import StateAddress
from reconciler.state.database import Database
from reconciler.state.errors import StateMissing, StateMoved, StateUnusable
from reconciler.state.local import lock_file, read_file
from reconciler.state.session import Keeper, Session

T = TypeVar("T")

_RESTARTS = 20
# Notes in a database that may no longer be used. Each holds the new location.
_MOVING = "moving_to"
_MOVED = "moved_to"


def read_state(address: StateAddress) -> Database | None:
    """A private copy, or None if there definitely is no state. Takes no lock and changes nothing."""
    database = _read(address)
    if database:
        _refuse_if_moved(database, address)
    return database


@contextmanager
def write_state(address: StateAddress, operation: str, *, create: bool, lock_timeout: float = 0) -> Iterator[Session]:
    """A new state comes into being with its first save; a local one does so even without `create`."""
    with _keep(address, operation, create, lock_timeout) as keeper:
        session = Session(keeper)
        with session.database:
            _refuse_if_moved(session.database, address)
            yield session


def restarting(write: Callable[[], T]) -> T:
    """Starts again when another pass got in first; that one usually leaves nothing to do."""
    for _ in range(_RESTARTS):
        with suppress(StateMoved):
            return write()
    return write()


def unlock(address: StateAddress) -> str:
    """Frees a shared state, and returns a sentence on what was released."""
    if address.shared:
        from reconciler.state.lease import break_lease
        from reconciler.state.stores import using_store

        with using_store(address) as store:
            holder = break_lease(store)
        if holder:
            return f"Released the lease on {address} of {holder.describe(time.time())}."
    elif address.home.exists():
        with lock_file(address.file, "unlock", 0, advice="that process is alive, and the lock goes when it ends"):
            pass
    return f"The state at {address} is not locked."


def move_state(source: StateAddress, destination: StateAddress, *, lock_timeout: float = 0) -> None:
    """The source is closed before the copy is made, so at no moment can both be used. Repeat it if it is cut short."""
    if str(source) == str(destination):
        raise ReconcilerError(f"the state is already at {destination}; name another place")
    with _keep(source, "move-state", True, lock_timeout) as keeper:
        if keeper.read() is None:
            raise StateMissing(f"there is no state at {source} to move; before the first `apply`, set `state` instead")
        session = Session(keeper)
        resuming = session.database.note(_MOVING) == destination.location
        if not resuming:
            _refuse_if_moved(session.database, source)
        with _keep(destination, "move-state", True, lock_timeout) as target:
            occupant = _occupant(target)
            if occupant is None:
                _copy(session, target, destination)
            elif not resuming or occupant.load().deployment.epoch != session.database.load().deployment.epoch:
                raise ReconcilerError(f"{destination} already holds a state, so nothing was moved; name another place")
        session.database.set_note(_MOVING, None)
        session.save_note(_MOVED, destination.location)


def _copy(session: Session, target: Keeper, destination: StateAddress) -> None:
    with Database(session.database.to_bytes()) as copy:
        copy.set_note(_MOVING, None)
        data = copy.to_bytes()
    session.save_note(_MOVING, destination.location)
    try:
        target.write(data)
    except ReconcilerError:
        arrived = _read(destination)
        if arrived is None or arrived.note(_MOVED):
            session.save_note(_MOVING, None)
        raise


def _occupant(keeper: Keeper) -> Database | None:
    """What a state that moved away left behind may be written over, so that it can move back."""
    data = keeper.read()
    database = None if data is None else Database(data, keeper.where)
    return None if database is None or database.note(_MOVED) else database


def _read(address: StateAddress) -> Database | None:
    if address.shared:
        from reconciler.state.envelope import Envelope
        from reconciler.state.stores import using_store

        with using_store(address) as store:
            found = store.read()
        data = Envelope.parse(found.data, str(address)).database(str(address)) if found else None
    else:
        data = read_file(address.file)
    return None if data is None else Database(data, str(address))


@contextmanager
def _keep(address: StateAddress, operation: str, create: bool, lock_timeout: float) -> Iterator[Keeper]:
    if not address.shared:
        with lock_file(address.file, operation, lock_timeout) as keeper:
            yield keeper
        return
    from reconciler.state.lease import DEFAULT_SECONDS, Lease, Timing
    from reconciler.state.stores import using_store

    timing = Timing(seconds_from("RECONCILER_LEASE_SECONDS", DEFAULT_SECONDS))
    with using_store(address) as store:
        lease = Lease(store, operation, timing, lock_timeout, plain=address.location == "git")
        if not lease.exists and not create:
            raise StateMissing(
                f"there is no state at {address}: check `name` and `state` in the settings, "
                "or run `apply --create-state` if this deployment is new or its state is lost"
            )
        with lease.kept_alive():
            yield lease


def _refuse_if_moved(database: Database, address: StateAddress) -> None:
    if location := database.note(_MOVED):
        raise StateUnusable(f"the state at {address} has moved: set `state: {location}` in the settings")
    if location := database.note(_MOVING):
        raise StateUnusable(
            f"the state at {address} is being moved to {location}; if that was cut short, move it again"
        )
