"""Lines waiting tasks up behind running ones, so that a host starts the next with no pass.

The scheduler places and launches as if no task were lined up, and a standby gives way to
whatever it decides.
"""

from reconciler.core.draft import PlanDraft
from reconciler.core.runs.demands import Demand
from reconciler.core.runs.quotas import why_past_monthly_limit
from reconciler.core.scheduler import gang_of
from reconciler.core.scheduler.candidates import Gang
from reconciler.core.scheduler.capacity import Capacity
from reconciler.core.standby.eligibility import dependants
from reconciler.core.standby.lines import number_blocks
from reconciler.core.standby.machines import OpenMachines
from reconciler.core.standby.order import Order
from reconciler.core.standby.review import review_standbys


def number_new_blocks(draft: PlanDraft) -> None:
    """Needs the jobs scheduled. Shows which of them have a standby in their way."""
    for key in {one.instance for one in draft.standbys.values()}:
        number_blocks(draft, draft.instances[key])


def tend_standbys(capacity: Capacity, demands: list[Demand]) -> None:
    """Needs the starts recorded, as a task is lined up only behind a job that is being sent or has been."""
    draft = capacity.draft
    is_busy = any(job.live and job.instance and job.phase != "assigned" for job in draft.jobs.values())
    may_line_up = is_busy and draft.desired.settings.standby > 0 and not draft.world.only_endings
    if not (draft.standbys or (may_line_up and draft.waiting)):
        return
    unplaced = (one for one in demands if draft.runs[one.run.name].phase == "waiting" or one.target in draft.waiting)
    waiting = {one.run.name: gang_of(capacity, one) for one in (*unplaced, *dependants(draft))}
    waiting = {name: gang for name, gang in waiting.items() if _is_within_limits(capacity, gang)}
    machines = OpenMachines(capacity)
    review_standbys(capacity, machines, waiting)
    order = Order(capacity, machines, waiting)
    order.take_in()
    if may_line_up:
        order.line_up()


def _is_within_limits(capacity: Capacity, gang: Gang) -> bool:
    return capacity.capped.get(gang.run.name, True) and not why_past_monthly_limit(capacity.draft, gang.record)
