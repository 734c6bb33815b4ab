"""Keeps the records between passes, and passes apart."""

from reconciler.state.access import move_state, read_state, restarting, unlock, write_state
from reconciler.state.address import StateAddress
from reconciler.state.database import Database
from reconciler.state.errors import StateMissing, StateMoved
from reconciler.state.logs import LogArchive
from reconciler.state.session import Session

__all__ = [
    "Database",
    "LogArchive",
    "Session",
    "StateAddress",
    "StateMissing",
    "StateMoved",
    "move_state",
    "read_state",
    "restarting",
    "unlock",
    "write_state",
]
