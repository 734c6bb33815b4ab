"""Kills a pass at every effect and every write in turn. The end must be that of an undisturbed run."""

from collections import Counter
from typing import get_args

import pytest

from property_tests.simulation import process
from property_tests.simulation.fates import Crash
from property_tests.simulation.script import Script, cluster, fleet, hosts, service, task, volume
from property_tests.simulation.world import MINUTE, RESERVATION
from reconciler.backends.marks import VOLUME_LABEL
from reconciler.core.model.plans import Kind
from reconciler.loop import planning
from tests import sampling

RETRY = {"on_events": ["interruption"], "duration": "1d"}


def a_task_with_a_volume(play):
    play.commit(fleet(), volume(), task(volumes=["data:/data"])).step().step()
    play.finish("fit").step()
    play.wait(10 * MINUTE).commit(fleet(), volume("corpus", renamed_from="data", size=200)).step()
    play.step(process.destroy, "volume/corpus")


def a_multi_node_task_in_a_reservation(play):
    pool = fleet(placement="cluster", reservation=RESERVATION)
    play.commit(pool, task(nodes=2, resources={"gpu": 1})).step().step()
    play.finish("fit").step(process.destroy, None)


def a_fleet_that_is_renamed_and_removed_under_its_task(play):
    play.commit(fleet(size=(1, 1)), task(), task("tune")).step().step()
    play.commit(fleet("gpus", (1, 1), renamed_from="pool"), task(max_duration="2h")).step()
    play.commit(task(max_duration="2h")).step()
    play.finish("fit").step()


def a_stock_out_and_an_interruption(play):
    play.world.aws.faults.stocked_out_zones.add("us-east-1a")
    play.commit(fleet(spot_policy="spot"), task(spot_policy="spot", retry=RETRY)).step().step()
    play.world.aws.interrupt(play.world.machines[0].id)
    play.step().step().step().finish("fit")


def a_cluster_that_loses_its_nat_instance(play):
    play.world.aws.shares_addresses = True
    play.commit(fleet(placement="cluster"), task(), task("tune")).step().step()
    [nat] = play.world.aws.nat_instances.values()
    play.finish("fit").finish("tune").world.aws.delete_by_hand(nat.id)
    play.wait(10 * MINUTE).step().step(process.destroy, None)


def a_service_that_is_updated_on_a_host(play):
    lab, gpu = hosts("node-1", blocks=2), {"gpu": 1}
    play.commit(lab, service(resources=gpu)).step()
    play.commit(lab, service(resources=gpu, commands=["two"])).step()
    play.commit().step()


def a_task_that_is_rerun_on_an_engine(play):
    claim = {"type": "volume", "name": "claim", "backend": "kubernetes", "size": 100}
    play.commit(cluster(), claim, task(volumes=["claim:/data"]), service()).step()
    play.finish("fit").step(process.rerun, "fit")
    play.finish("fit").commit(cluster(), claim).step()


def a_line_that_is_reordered_and_edited_and_then_moves_on(play):
    lab, after_fit = hosts("node-1"), task("tune", depends_on=["fit"])
    play.commit(lab, task(), after_fit, task("unwanted")).step()
    play.commit(lab, task(), after_fit | {"commands": ["two"]}, task("urgent", priority=9)).step()
    play.finish("fit").finish("urgent").step().finish("tune")


def outputs_that_are_stored_and_handed_on_before_their_machine_goes(play):
    """The first two hosts move them by themselves, slowly, and the last output goes through the pass."""
    play.world.set_transfers(3 * MINUTE, reaches_store=True)
    prep = task("prep", outputs=["model", "log"])
    play.commit(fleet(), prep).step().step().finish("prep").step()
    play.wait(10 * MINUTE).commit(hosts("node-1"), prep, task(inputs=["prep"], outputs=["model"])).step()
    play.wait(3 * MINUTE).world.set_transfers(0, reaches_store=False)
    play.finish("fit").step()


def a_gateway_with_its_own_machine_and_a_tunnel_through_an_update_and_removal(play):
    front = {"type": "gateway", "name": "front", "backend": "aws", "region": "us-east-1"}
    documents, gpu = (hosts("node-1", blocks=2), front | {"tokens": ["${{ secrets.TOKEN }}"]}), {"gpu": 1}
    play.commit(*documents, service(resources=gpu)).step().step()
    [proxy] = play.world.proxies
    [old] = proxy.reached("web")
    proxy.requests[old] = ("web", play.world.now() + 5 * MINUTE)
    play.commit(*documents, service(resources=gpu, commands=["two"])).step()
    play.wait(5 * MINUTE).step()
    play.commit(documents[0]).step()


SCENARIOS = [
    a_gateway_with_its_own_machine_and_a_tunnel_through_an_update_and_removal,
    outputs_that_are_stored_and_handed_on_before_their_machine_goes,
    a_line_that_is_reordered_and_edited_and_then_moves_on,
    a_task_with_a_volume,
    a_multi_node_task_in_a_reservation,
    a_fleet_that_is_renamed_and_removed_under_its_task,
    a_stock_out_and_an_interruption,
    a_cluster_that_loses_its_nat_instance,
    a_service_that_is_updated_on_a_host,
    a_task_that_is_rerun_on_an_engine,
]


class Crashing(Script):
    """Dies just before the call or write of this number, which is also just after the one before it."""

    def __init__(self, number=None):
        super().__init__()
        self.crash = Crash(-1 if number is None else 2 * number)

    def step(self, command=process.reconcile, *args):
        stored = self.world.store.stored
        super().step(command, *args, fate=self.crash)
        if self.last.dead and self.world.store.stored is stored:
            return super().step(command, *args)  # nothing was stored, so the operator has to ask again
        return super().step()


def end_of(scenario, play):
    scenario(play)
    world, records = play.step().world, play.last.result.world.records
    jobs = [job for place in (*world.hosts.values(), world.cluster) for job in place.jobs.values() if job.spec]
    return {
        "left to do": play.last.result.plan.actions,
        "machines made, and whether each is left": sorted(
            (one.marks.fleet, one.marks.number, one.instance_type, one.zone, one.reservation, one.exists)
            for one in world.aws.machines
        ),
        "disks made": [
            (one.labels.get(VOLUME_LABEL), one.size, bool(one.attached_to), one.exists) for one in world.aws.disks
        ],
        "claims": [(one.name, one.size) for one in world.cluster.claims.values()],
        "jobs run": Counter((job.label.run, job.label.rank, job.ending, job.collected) for job in jobs),
        "outputs stored, and how often": Counter(world.artifacts.objects.uploads),
        "proxies and grants": [(host.proxies, host.grants) for host in world.places if host is not world.cluster],
        "leftovers": world.aws.leftovers(),
        "runs": {name: (run.phase, run.attempts) for name, run in records.runs.items()},
    }


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_crash_at_any_boundary_changes_nothing_in_the_end(scenario, record_property):
    undisturbed = end_of(scenario, Crashing())
    assert undisturbed["jobs run"] and not undisturbed["left to do"]
    for number in sampling.some_of(range(1000)):
        play = Crashing(number)
        assert end_of(scenario, play) == undisturbed, play.tell()
        if not play.crash.struck:
            break
    record_property("boundaries", number)
    print(f"{scenario.__name__}: {number} boundaries")
    assert 10 < number < 990


def test_the_scenarios_use_every_kind_of_action(monkeypatch):
    kinds, plan = set(), planning.plan

    def noting_kinds(*inputs):
        made = plan(*inputs)
        kinds.update(action.kind for action in made.actions)
        return made

    monkeypatch.setattr(planning, "plan", noting_kinds)
    for scenario in SCENARIOS:
        end_of(scenario, Crashing())
    assert kinds == set(get_args(Kind))
