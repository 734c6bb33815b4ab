"""Faults put into experiments and sharing one at a time, to show that the simulation catches them."""

import pytest

from property_tests.simulation import experiments, moves, sharing
from property_tests.simulation.__main__ import STREAM_EVERY, play
from property_tests.simulation.search import Trap, check_that_it_is_caught
from property_tests.simulation.streams import Stream
from property_tests.simulation.world import MINUTE
from reconciler.artifacts import storing
from reconciler.core.fleets import release
from reconciler.core.runs import advance, attempts, caps, quotas
from reconciler.core.scheduler import capacity, preempt
from reconciler.core.scheduler.holds import Holds
from reconciler.core.scheduler.room import RoomMaker
from reconciler.core.scheduler.tenants import Tenants
from reconciler.state import accounts

BEGIN = experiments.begin_experiment


def a_transfer_taken_for_done_once_it_has_begun(patch):
    patch.setattr(storing, "_move", lambda *_: None)


def a_machine_not_kept_for_its_outputs(patch):
    patch.setattr(release, "holds_machine", lambda *_: False)


def a_machine_kept_for_them_for_ever(patch):
    patch.setattr(release, "holds_machine", lambda draft, instance, job: job.is_storing)


def checkpoints_forgotten(patch):
    patch.setattr(attempts, "newest_of_each", lambda earlier, later: ())


def new_inputs_ignored(patch):
    patch.setattr(advance, "_why_again", advance._why_edited)


def a_stop_lifted_by_any_pass(patch):
    patch.setattr(advance, "document_digest", lambda *_: "")


def a_try_taken_for_a_removed_task(patch):
    patch.setattr(advance, "is_other_trial", lambda *_: False)


def caps_ignored(patch):
    patch.setattr(caps, "_caps", lambda *_: ())


def a_cordon_ignored(patch):
    why = capacity.why_out_of_use
    patch.setattr(capacity, "why_out_of_use", lambda instance: None if instance.cordon else why(instance))


def any_task_let_in_as_backfill(patch):
    patch.setattr(Holds, "_is_backfill", lambda *_: True)


def nothing_held(patch):
    patch.setattr(RoomMaker, "_hold", lambda *_: None)


def too_little_preempted(patch):
    lacking = preempt._lacking
    patch.setattr(preempt, "_lacking", lambda *args: lacking(*args) - 1)


def any_task_preempted(patch):
    of_run = Tenants.of_run
    patch.setattr(Tenants, "of_run", lambda self, run, blocks: of_run(self, run, blocks)._replace(yields_above=0))


def a_monthly_limit_ignored(patch):
    patch.setattr(quotas, "why_past_budget", lambda draft: None)


def ended_jobs_left_out_of_the_accounts(patch):
    patch.setattr(accounts, "_enter", lambda db, entries: None)


def a_victim_not_put_back(patch):
    patch.setattr(attempts, "preemption_of", lambda job: None)


FAULTS = {
    a_transfer_taken_for_done_once_it_has_begun: Trap([BEGIN], ("the only copy", "a task is done without")),
    a_machine_not_kept_for_its_outputs: Trap([experiments.strand_outputs], "the only copy", first_seed=14),
    a_machine_kept_for_them_for_ever: Trap([experiments.strand_outputs], "a machine was kept too long", first_seed=373),
    checkpoints_forgotten: Trap([BEGIN], "a job started without the newest checkpoint", first_seed=4),
    new_inputs_ignored: Trap([BEGIN, experiments.make_again], "it did not converge", settles=True, first_seed=1),
    a_stop_lifted_by_any_pass: Trap([moves.reconcile, experiments.stop], "a stopped run did not stay", first_seed=7),
    a_try_taken_for_a_removed_task: Trap(
        [moves.reconcile, experiments.try_a_task, moves.reconcile], "another pass", first_seed=4
    ),
    caps_ignored: Trap([sharing.set_limits, sharing.contend], "a start passed a quota", first_seed=7),
    a_cordon_ignored: Trap([sharing.cordon, moves.reconcile], "a job was sent to a cordoned host", first_seed=30),
    any_task_preempted: Trap([sharing.contend], "a task was pre-empted against its terms", first_seed=16),
    a_monthly_limit_ignored: Trap(
        [moves.reconcile, sharing.set_limits, moves.wait, moves.reconcile, sharing.contend], "a start passed a monthly"
    ),
    ended_jobs_left_out_of_the_accounts: Trap([sharing.contend], "usage is not", settles=True),
    a_victim_not_put_back: Trap([sharing.contend], "a pre-emption ended its victim", first_seed=2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_catches(fault):
    check_that_it_is_caught(fault, FAULTS[fault])


ON_A_RACK = {
    any_task_let_in_as_backfill: ({}, "a run that machines are held for is late"),
    too_little_preempted: ({"preemptible": True, "takes": 90 * MINUTE}, "work was pre-empted for nothing"),
}


@pytest.mark.parametrize("fault", ON_A_RACK)
def test_a_stream_of_small_work_shows(fault, monkeypatch):
    traits, rule = ON_A_RACK[fault]
    small = {"owner": "bo", "gpus": 1, "below": 1, "is_limited": True, "preemptible": False} | traits
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=f"^{rule}"):
        Stream([{"takes": takes * MINUTE} | small for takes in (40, 90, 90)], {"owner": "ann", "nodes": 1}).play()


def test_the_long_run_shows_a_large_run_that_starves(monkeypatch):
    first = 30  # one that caught it last time. Any will do, but the search then takes longer
    nothing_held(monkeypatch)
    assert "the large run starves" in map(play, range(first, first + 1000, STREAM_EVERY))
