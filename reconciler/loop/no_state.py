"""Finds where else this checkout has had a state, when there is none where the settings say."""

from reconciler.core.admission import guards
from reconciler.loop.workspace import Workspace
from reconciler.state import StateAddress


def used_before(workspace: Workspace, address: StateAddress) -> StateAddress | None:
    """A `try` counts too if the state is now shared, as its hosts would take a new one for a recovery."""
    last = workspace.last_state_address()
    if not address.shared:
        return last
    last = last or workspace.tried_state_address()
    return last if last and (last.shared or last.file.exists()) else None


def why_no_state(workspace: Workspace, address: StateAddress) -> str | None:
    return guards.missing_state(address, used_before(workspace, address))
