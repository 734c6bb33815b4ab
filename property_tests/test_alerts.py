"""What receivers are told, pass by pass, with the real loop and state."""

import pytest

from property_tests.listening import FAILED, LAB, NIGHTLY, NOBODY, RECOVERED, Listening, Refuse
from property_tests.simulation import process
from property_tests.simulation.receivers import CHAT, MAIL, NOTIFY
from property_tests.simulation.script import cluster, fleet, hosts, service, settings, task
from property_tests.simulation.world import DAY, HOUR, MINUTE
from reconciler.core.model.health import Unhealthy


def test_a_failure_is_told_once_and_so_is_its_recovery():
    play = Listening(LAB, task()).step().finish("fit", 3)
    assert play.heard(5) == [FAILED]
    assert play.receivers.alerts(CHAT)[0].command == "reconciler logs fit"
    assert play.wait(DAY).writes_nothing()
    play.step(process.rerun, "fit").finish("fit")
    assert play.heard(3) == [RECOVERED]
    assert [one.label for one in play.receivers.alerts(MAIL)] == ["failed", "resolved"]


def test_a_dev_environment_has_recovered_once_it_runs_again():
    play = Listening(LAB, {"type": "dev-environment", "name": "fit", "ide": "vscode"}).step().finish("fit", 3)
    assert play.heard(2) == [FAILED]
    assert play.step(process.rerun, "fit").heard(3) == ["resolved run/fit: it has recovered, and is running"]


@pytest.mark.parametrize(("run", "label"), [(task(), "failed"), (service(), "unhealthy")], ids=["task", "service"])
def test_a_run_that_cannot_be_started_is_told_of_once_and_is_not_called_resolved(run, label):
    play = Listening(cluster(), run)
    for _ in range(6):
        play.step(fate=Refuse("submit", "invalid"))
    [alert] = play.receivers.alerts(CHAT)
    assert alert.label == label and alert.text.endswith("could not be started: not here")


def test_a_host_that_refuses_every_start_is_told_of_though_the_fault_lapses_between_passes():
    play = Listening(LAB, task())
    for _ in range(8):
        play.wait(10 * MINUTE).step(fate=Refuse("start", "no-room"))
        assert [one.kind for one in play.last.events].count("unhealthy") == 1
    alerts = play.receivers.alerts(CHAT)
    assert (alerts[0].text, len(alerts)) == ("start-refused: not here", 5)
    assert "it keeps coming back" in alerts[-1].text
    assert play.wait(HOUR).about() + play.wait(HOUR).about() == ["resolved instance/lab-0"]


def test_success_is_told_only_on_request_and_one_message_holds_it_all():
    play = Listening(LAB, task(), task("tune")).step().finish("fit", 3).finish("tune")
    assert play.about(2, MAIL) == ["failed run/fit", "done run/tune"]
    assert [len(play.receivers.messages[name]) for name in (CHAT, MAIL)] == [1, 1]
    assert len(play.receivers.alerts(CHAT)) == 1


def test_each_firing_that_fails_is_told_and_shows_in_the_metrics_until_one_succeeds():
    play, failing = Listening(LAB, NIGHTLY).step(), ['failed_scheduled_runs{run="fit"} 1']
    assert play.metrics("failed_scheduled") == []
    for _ in range(2):
        assert play.wait(DAY).step().finish("fit", 3).heard(3) == [FAILED]
        assert play.metrics("failed_scheduled") == failing
    assert play.wait(DAY).step().metrics("failed_scheduled") == failing
    assert play.finish("fit").heard(2) == [RECOVERED]
    assert play.metrics("failed_scheduled") == []


def test_a_task_that_is_tried_again_is_told_of_only_once_it_keeps_failing():
    play = Listening(LAB, task(retry={"on_events": ["error"], "duration": "1d"})).step()
    said = [play.wait(HOUR).finish("fit", 3).heard(2) for _ in range(5)]
    third = "failed run/fit: 3 attempts have failed, and it is tried again: it exited with code 3"
    assert said == [[], [], [third], [], []]
    assert play.finish("fit").heard() == [RECOVERED]


def test_interruptions_under_retry_are_no_news():
    retry = {"on_events": ["interruption"], "duration": "1d"}
    play = Listening(fleet(spot_policy="spot"), task(spot_policy="spot", retry=retry))
    for _ in range(4):
        play.wait(2 * HOUR).step().step().step().world.aws.interrupt(play.world.machines[-1].id)
        play.step()
    assert play.last.result.world.records.runs["fit"].attempts >= 4
    assert play.receivers.alerts(CHAT) == []


def test_the_rank_to_blame_is_the_one_whose_log_is_named():
    play = Listening(hosts("node-1", "node-2", placement="cluster"), task(nodes=2)).step()
    [(place, job)] = [(place, job) for place, job in play.world.live_jobs if job.label.rank == 1]
    place.finish(job.id, 3)
    assert play.heard(3) == ["failed run/fit: rank 1 exited with code 3"]
    assert play.receivers.alerts(CHAT)[0].command == "reconciler logs fit --rank 1"


def test_a_task_that_we_stop_is_no_failure_but_one_that_someone_else_stops_is():
    play = Listening(LAB, task(), task("tune")).step().commit(LAB, task("tune"))
    assert play.heard(2) == []
    play.host.end(play.host.live_jobs[0], "stopped")
    assert play.about(2) == ["failed run/tune"]


def test_an_unknown_outcome_is_told():
    play = Listening(LAB, task()).step()
    play.host.jobs.clear()
    [line] = play.heard(3)
    assert line.startswith("failed run/fit: its outcome is unknown: it left no result")
    assert play.receivers.alerts(CHAT)[-1].command == "reconciler rerun fit"


def test_a_lost_state_is_told_with_the_tasks_that_it_leaves_in_doubt():
    play = Listening(LAB, task(resources={"gpu": 8})).step()
    play.world.store.stored = None
    play.ledger.state_lost()
    assert play.about(3) == ["unhealthy state", "failed run/fit"]


def test_an_unreachable_host_and_its_service_are_printed_once_each_way_with_no_receiver():
    play = Listening(NOBODY, LAB, service()).step().step()
    play.host.reachable = False
    assert play.printed() == ["unhealthy instance/lab-0", "unhealthy run/web"]
    assert play.metrics("unhealthy_instances", "unready_services") == [
        'unhealthy_instances{fleet="lab",instance="lab-0",code="unreachable"} 1',
        'unready_services{run="web"} 1',
    ]
    assert play.wait(HOUR).writes_nothing() and play.last.events == []
    play.host.reachable = True
    assert play.printed() == ["resolved instance/lab-0", "resolved run/web"]
    assert play.metrics("unhealthy_instances", "unready_services") == []
    assert play.wait(HOUR).writes_nothing() and play.receivers.messages == {}


def test_a_machine_is_told_of_for_each_new_cause_and_is_not_well_while_it_is_silent():
    play = Listening(LAB).step()
    play.host.faults = (Unhealthy("disk-full", "3 MB are free"),)
    assert play.heard() == ["unhealthy instance/lab-0: disk-full: 3 MB are free"]
    play.host.faults = (Unhealthy("disk-full", "2 MB are free"),)
    assert play.heard() == []
    assert play.metrics("unhealthy_") == ['unhealthy_instances{fleet="lab",instance="lab-0",code="disk-full"} 1']
    play.host.reachable = False
    assert play.about(2) == ["unhealthy instance/lab-0"]
    play.host.reachable = True
    assert play.heard() == []
    play.host.faults = ()
    assert play.heard(2) == ["resolved instance/lab-0: it has recovered, and is healthy again"]


def test_a_cloud_machine_that_is_let_go_as_soon_as_it_is_seen_unhealthy_is_told_of():
    play = Listening(fleet(size=(1, 1), resources={"gpu": 1})).step().step()
    play.world.hosts[play.world.machines[0].address].lost_gpus = 1
    assert play.heard(5) == [
        "unhealthy instance/pool-0: gpus-missing: it shows 0 of its 1 GPUs",
        "resolved instance/pool-0: it is no longer in use",
    ]


def test_a_health_fault_is_printed_once_each_way():
    play = Listening(NOBODY, LAB).step()
    play.host.faults = (Unhealthy("disk-full", "3 MB are free"),)
    assert play.printed() + play.printed() == ["unhealthy instance/lab-0"]
    play.host.faults = ()
    assert len(play.printed() + play.printed()) == 1


def test_a_host_that_comes_and_goes_is_soon_left_unmentioned_until_it_stays():
    play, said = Listening(LAB).step(), []
    for _ in range(20):
        play.host.reachable ^= True
        said += play.heard()
    assert [line.split()[0] for line in said] == ["unhealthy", "resolved", "unhealthy", "resolved", "unhealthy"]
    assert "it keeps coming back" in said[-1]
    assert play.wait(20 * MINUTE).heard() == []
    assert play.wait(10 * MINUTE).about(2) == ["resolved instance/lab-0"]
    play.host.reachable = False
    [line] = play.heard()
    assert "keeps coming back" not in line


@pytest.mark.parametrize("place", [LAB, cluster()], ids=["host", "engine"])
def test_a_service_that_stops_being_ready_is_told_of_and_an_update_is_not(place):
    play = Listening(place, service()).step().step().wait(DAY).commit(place, service(commands=["two"]))
    assert play.heard(4) == []
    [(_, job)] = play.world.live_jobs
    job.healthy = False
    [line] = play.heard(3)
    assert line.startswith("unhealthy run/web: replica") and "is no longer ready" in line
    job.healthy = True
    assert play.about(2) == ["resolved run/web"]


def test_a_service_that_never_becomes_ready_is_given_time_first():
    play = Listening(LAB, service())
    play.world.on_start = lambda place, job: setattr(job, "healthy", False)
    assert play.heard(4) == []
    [line] = play.wait(30 * MINUTE).heard(3)
    assert "has not become ready within 30m" in line


def test_a_service_that_crashes_in_a_loop_is_told_of_once():
    play, said = Listening(LAB, service()).step(), []
    for _ in range(12):
        for place, job in play.world.live_jobs:
            place.finish(job.id, 1)
        said += play.heard()
    assert said == ["unhealthy run/web: replica 0 exited with code 1"]
    assert play.wait(HOUR).about(1) + play.wait(HOUR).about(1) == ["resolved run/web"]


def test_a_backend_that_cannot_be_read_is_told_of_once():
    play = Listening(fleet(size=(1, 1)), cluster()).step().step()
    play.world.aws.faults.broken_listings |= set(play.world.aws.regions)
    play.world.cluster.reachable = False
    assert play.about(3) == ["unhealthy backend/aws", "unhealthy backend/kubernetes"]
    assert play.metrics("unreadable_") == [f'unreadable_backends{{backend="{one}"}} 1' for one in ("aws", "kubernetes")]
    play.world.mend()
    assert play.about(2) == ["resolved backend/aws", "resolved backend/kubernetes"]


def test_a_machine_that_cannot_be_terminated_is_told_of():
    play = Listening(fleet(size=(1, 1))).step().step().commit(fleet(size=(0, 0)))
    play.world.aws.faults.failing_terminate = True
    assert play.heard() == []
    [line] = play.heard(4)
    assert line.startswith("unhealthy instance/pool-0: `terminate` gets no answer")
    play.world.mend()
    assert play.about(2) == ["resolved instance/pool-0"]


def test_a_tripped_breaker_is_told_once():
    play, said = Listening(fleet(size=(1, 1), boot_timeout="5m")), []
    play.world.boot_seconds = DAY
    for _ in range(16):
        said += play.wait(31 * MINUTE).heard()
    [line] = said
    assert line.startswith("unhealthy fleet/pool: launches have stopped after 5 machines in a row failed")
    play.world.mend()
    play.step(process.rerun, "fleet/pool")
    assert play.receivers.alerts(CHAT)[-1].label == "resolved"


def test_a_refused_commit_is_told_under_the_last_good_settings():
    play = Listening(LAB, task()).step()
    good = play.repository.head.documents
    play.push(good | {"settings": NOBODY, "fit": "type: task\nnmae: fit"})
    [line] = play.heard(3)
    assert line.startswith("refused commit: 00000003 was not applied: desired/fit.yml:")
    play.push(good | {"settings": NOBODY | {"name": "other"}})
    assert play.about(3) == ["refused commit"]
    play.push(good)
    assert play.heard(3) == ["resolved commit: 00000005 is applied"]


def test_waits_and_the_budget_are_told_to_those_who_ask():
    big, dear = task(resources={"gpu": 64}), task("tune", resources={"gpu": 4})
    play = Listening(settings(2), fleet(), big, dear, task("later", depends_on=["fit"]), task("off", suspend=True))
    assert play.about(3, MAIL) == ["waiting run/fit", "budget run/tune"]
    assert play.writes_nothing() and play.receivers.alerts(CHAT) == []
    play.commit(settings(20), fleet(), task(resources={"gpu": 1}), dear)
    assert play.about(3, MAIL) == ["resolved run/fit", "resolved run/tune"]


def test_a_run_that_waited_for_two_causes_is_resolved_once_for_each_receiver():
    only_budget = {"url": "${{ secrets.CHAT }}", "on": ["budget"]}
    limited = settings(2) | {"notify": [only_budget, NOTIFY[1]]}
    play = Listening(limited, fleet(), task(resources={"gpu": 64})).step()
    play.commit(limited, fleet(), task(resources={"gpu": 4})).step()
    play.commit(limited, fleet(), task(resources={"gpu": 1})).step().step()
    assert [one.label for one in play.receivers.alerts(MAIL)] == ["waiting", "budget", "resolved"]
    assert [one.label for one in play.receivers.alerts(CHAT)] == ["budget", "resolved"]


def test_a_queue_that_moves_is_no_news():
    assert Listening(hosts("node-1"), task(), task("tune")).heard(3, MAIL) == []


def test_a_new_receiver_hears_of_what_is_still_wrong_and_not_of_past_failures():
    play = Listening(NOBODY, LAB, task()).step().finish("fit", 3).step()
    play.host.reachable = False
    assert play.step().commit(LAB, task()).about(3) == ["unhealthy instance/lab-0"]
