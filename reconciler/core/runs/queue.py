"""The order in which waiting runs are given machines. See docs/reference/scheduling.md."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import groupby

from reconciler.core.model.records import RunRecord
from reconciler.core.model.timing import HOLD_AFTER
from reconciler.core.runs.demands import Demand, urgency


def has_waited_long(record: RunRecord, now: float) -> bool:
    """So machines are held for it against its own priority too."""
    since = record.waiting_since
    return goes_first(record, now) or (since is not None and now - since >= HOLD_AFTER)


def goes_first(record: RunRecord, now: float) -> bool:
    return bool(record.room_on) or (record.goes_first_at is not None and record.goes_first_at <= now)


def in_turn(demands: Iterable[Demand], gpus: Counter[str], now: float) -> Iterator[Demand]:
    """By priority; then the owner who holds fewer `gpus`, which the caller adds to as it goes; then age and name."""
    for _, equals in groupby(sorted(demands, key=urgency), key=lambda one: one.run.priority):
        queues: defaultdict[str, deque[Demand]] = defaultdict(deque)
        # Room that was made for a run is not for another to come first to.
        for demand in sorted(equals, key=lambda one: not one.record.room_on):
            if goes_first(demand.record, now):
                yield demand
            else:
                queues[demand.owner_key].append(demand)
        fronts = sorted((gpus[owner], urgency(queue[0]), owner) for owner, queue in queues.items())
        while len(fronts) > 1:
            owner = heapq.heappop(fronts)[2]
            yield queues[owner].popleft()
            if queue := queues[owner]:
                heapq.heappush(fronts, (gpus[owner], urgency(queue[0]), owner))
        yield from queues[fronts[0][2]] if fronts else ()
