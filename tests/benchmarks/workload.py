"""A seeded deployment: unlike cloud fleets, and sweeps of tasks that compete for them."""

import random

from tests.benchmarks.command import SETTINGS

_MODELS = ("L4", "A100", "T4", "H100", "A10G", "L40S")
_CONTINENTS = (None, None, ["us-east-1", "us-west-2", "us-central1"], ["eu-west-1", "eu-central-1", "europe-west4"])
_TASKS_IN_A_SWEEP = 5


def documents(fleets, runs, seed=0):
    chance = random.Random(seed)
    pools = [_fleet(chance, number) for number in range(fleets)]
    sweeps = [_sweep(chance, pools) for _ in range(runs // _TASKS_IN_A_SWEEP + 1)]
    tasks = [
        {"type": "task", "name": f"trial-{number}", "commands": [f"fit --trial {number}"], **chance.choice(sweeps)}
        for number in range(runs)
    ]
    return [SETTINGS, *pools, *tasks]


def _written(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def _fleet(chance, number):
    """The disk makes its requirement unlike any other fleet's."""
    sharing = chance.choices([{}, {"blocks": "auto"}, {"placement": "cluster"}], [4, 2, 1])[0]
    return _written(
        type="fleet",
        name=f"pool-{number}",
        nodes=f"0..{chance.randint(4, 28)}",
        regions=chance.choice(_CONTINENTS),
        spot_policy="auto",
        resources={"gpu": _MODELS[number % len(_MODELS)], "disk": f"{200 + number}GB.."},
        **sharing,
    )


def _sweep(chance, pools):
    def rarely(value, one_in):
        return value if chance.randrange(one_in) == 0 else None

    gpus = f"{chance.choice([*_MODELS, '24GB..', '80GB..'])}:{chance.choices([1, 2, 4, 8], [4, 1, 1, 1])[0]}"
    return _written(
        image="registry.example/fit:2",
        resources={"gpu": gpus, "memory": chance.choice(["12GB..", "30GB..", "60GB.."])},
        spot_policy=chance.choice(["auto", "spot", "on-demand"]),
        priority=rarely(80, one_in=4),
        max_price=rarely(chance.choice([3, 30]), one_in=6),
        nodes=rarely(chance.randint(2, 4), one_in=20),
        fleets=rarely([pool["name"] for pool in chance.choices(pools, k=5)], one_in=10),
    )
