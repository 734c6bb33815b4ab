"""The exact answer for a small batch, by dynamic programming. It shares no code with the planner."""

from functools import cache
from itertools import product
from math import inf
from operator import sub

_DEFAULT_CPUS = 2


def _holds(hardware, gpus, gigabytes):
    blocks, part = min(hardware.cpus, hardware.gpu_count), gpus / hardware.gpu_count
    divides = hardware.cpus % blocks == hardware.gpu_count % blocks == gpus * blocks % hardware.gpu_count == 0
    return divides and hardware.cpus * part >= _DEFAULT_CPUS and hardware.memory * part >= gigabytes


class Optimum:
    """`kinds` holds each kind of job as (GPUs, gigabytes). A block is one GPU, or more if the CPUs are fewer."""

    def __init__(self, offers, kinds):
        self._kinds = kinds
        self._machines = {}
        for offer in offers:
            hardware = offer.hardware
            machine = hardware.gpu_count, tuple(_holds(hardware, *kind) for kind in kinds)
            self._machines[machine] = min(offer.price, self._machines.get(machine, inf))
        self._on_one = cache(self._on_one)
        self.cost = cache(self.cost)

    def _on_one(self, jobs):
        wanted = sum(number * gpus for number, (gpus, _) in zip(jobs, self._kinds, strict=True))
        return min(
            (
                price
                for (gpus, holds), price in self._machines.items()
                if wanted <= gpus and all(held for held, number in zip(holds, jobs, strict=True) if number)
            ),
            default=inf,
        )

    def cost(self, jobs, machines=inf):
        """The least for `jobs[kind]` jobs of each kind on at most so many machines; infinite if they do not fit."""
        if not any(jobs) or not machines:
            return inf if any(jobs) else 0.0
        return min(
            (price + self.cost(tuple(map(sub, jobs, some)), machines - 1) for some, price in self._loads(jobs)),
            default=inf,
        )

    def _loads(self, jobs):
        """Whatever the machine that takes the first job could hold, and its price."""
        first = next(kind for kind, number in enumerate(jobs) if number)
        most = max(gpus for gpus, _ in self._machines)
        numbers = [
            range(kind == first, min(jobs[kind], most // gpus) + 1) for kind, (gpus, _) in enumerate(self._kinds)
        ]
        return [(some, price) for some in product(*numbers) if (price := self._on_one(some)) < inf]

    def admitted(self, queue, machines, budget):
        """Takes each job of the queue, a list of kinds, if the limits allow it beside those taken before it."""
        jobs, taken = (0,) * len(self._kinds), []
        for position, kind in enumerate(queue):
            more = tuple(number + (other == kind) for other, number in enumerate(jobs))
            if (cost := self.cost(more, machines)) < inf and cost <= budget:
                jobs = more
                taken.append(position)
        return taken, self.cost(jobs, machines)
