"""A small team's first week, as the manual leads them through it."""

import json
import sys

import pytest

from tests.end_to_end.week import REPOSITORY, lab
from tests.hosts.jobs import files_holding
from tests.testbed.disks import fill
from tests.testbed.processes import eventually
from tests.testbed.rack import text_of

__all__ = ["lab"]

RATES = range(1, 9)
BEST = 3
SMALL = "cpu: 1.., memory: 64MB.., disk: 1MB.."

RACK = """\
type: fleet
name: rack
ssh_config:
  user: root
  identity_file: {key}
  hosts:
    - {{hostname: {hosts[0].hostname}, blocks: auto}}
    - {{hostname: {hosts[1].hostname}, blocks: auto}}
    - {{hostname: {hosts[2].hostname}, blocks: auto}}
"""
PREP = f"""\
type: task
name: prep
files: [prep.sh]
commands: [sh prep.sh]
outputs: [data]
resources: {{{SMALL}}}
"""
SHARED = """
state: {lab.state}
backends: {{aws: {aws}}}
notify: ${{{{ secrets.CHAT_URL }}}}
"""
# A member notes each start in its checkpoint, and in a ledger that no host's fate can touch.
TRAIN = """\
echo start >>checkpoint
echo $1 >>{lab.folder}/ledger
until [ -e {gate} ]; do sleep 0.5; done
miss=$(($1 - $(cat inputs/prep/data/best)))
echo "rate $1" >model
echo "{{\\"loss\\": $((miss * miss)), \\"starts\\": $(wc -l <checkpoint)}}" >metrics.json
"""
PIPELINE = f"""\
type: fleet
name: pool
nodes: 0..1
idle_duration: 1h
spot_policy: on-demand
resources: {{gpu: L4}}
---
type: task
name: tune
matrix:
  rate: {[*RATES]}
inputs: [prep]
files: [train.sh]
commands:
  - sh train.sh ${{{{ matrix.rate }}}}
outputs: [model, metrics.json, checkpoint]
preemptible: true
resources: {{gpu: 1, {SMALL}}}
---
type: task
name: best
inputs: [tune]
commands:
  - cp "$(dirname "$(grep -l '"loss". 0,' inputs/tune/*/metrics.json)")/model" .
outputs: [model]
resources: {{{SMALL}}}
"""
URGENT = f"""\
type: task
name: urgent
priority: 90
commands:
  - echo "GPUs $CUDA_VISIBLE_DEVICES"
resources: {{gpu: 2, {SMALL}}}
"""
SERVICE = f"""\
type: gateway
name: front
fleet: rack
port: 8080
tokens: ["${{{{ secrets.TOKEN }}}}"]
---
type: service
name: model
fleets: [rack]
inputs: [best]
commands:
  - echo "v1 $(cat inputs/best/model)" >index.html
  - exec {sys.executable} -IS -m http.server $PORT
port: 8000
probes: [{{type: http, url: /, interval: 1s, timeout: 2m}}]
resources: {{gpu: 1, {SMALL}}}
"""


@pytest.mark.needs("Network", "Booted", "Gitea", "minio", "haproxy", "two-cpus")
@pytest.mark.timeout(900)
def test_a_weeks_work(lab):
    ann = lab.person("ann")
    start_beside_dstack_files(lab, ann)
    try_a_script_until_it_works(ann)
    share_the_state(lab, ann)
    review_and_merge_a_sweep(lab, ann)

    bob, timer = lab.person("bob"), lab.person("timer")
    leave_it_to_the_timer(lab, timer)
    lost = fill_one_disk_and_kill_another_host(lab, ann, timer)
    preempted = send_an_urgent_job(lab, bob, timer)
    mend_the_rack(lab, ann, timer, lost)
    compare_and_get_the_best(lab, ann, lost, preempted)

    url = serve_the_best(lab, ann, timer)
    with lab.load_on(url) as answers:
        update_the_service(ann, timer, answers)
        cordon_a_host_and_revert(lab, bob, timer, url)
    assert answers.keys() == {f"v1 rate {BEST}", f"v2 rate {BEST}"}

    read_the_accounts(ann)
    destroy_everything(lab, ann, timer, url)


def start_beside_dstack_files(lab, ann):
    ann.write_text("rack.dstack.yml", RACK.format(key=lab.key, hosts=lab.hosts))
    ann.write_text("prep/.dstack.yml", PREP)
    ann.write_text("prep/prep.sh", f"mkdri data && echo {BEST} >data/best && echo prepared")
    ann.save("What we had for dstack")
    assert "2 dstack files" in ann.run("init", "--name", "acme").stderr

    findings = ann.json("doctor", "--worktree", code=1)["findings"]
    failed = {(one["target"], one["check"]) for one in findings if one["verdict"] == "failed"}
    assert failed == {(f"host/{host.hostname}", "containers") for host in lab.hosts}
    ann.edit("desired/settings.yml", "dstack_defaults: true", "")  # these hosts have no Docker


def try_a_script_until_it_works(ann):
    assert "mkdri" in ann.run("try", "prep", code=127).stdout
    ann.edit("prep/prep.sh", "mkdri", "mkdir")
    assert ann.run("try", "prep").stdout == "prepared\n"


def share_the_state(lab, ann):
    """The tries have made a state on her own machine, and she does not know that."""
    with (ann.repo / "desired/settings.yml").open("a") as settings:
        settings.write(SHARED.format(lab=lab, aws=json.dumps(lab.booted.settings())))
    ann.save("Set up reconciler")
    ann.publish()
    ann.follow_advice(ann.apply(code=4).stderr, "move-state")
    ann.run("doctor")
    ann.settle()
    assert lab.heard() == []


def review_and_merge_a_sweep(lab, ann):
    ann.write_text("desired/train.sh", TRAIN.format(lab=lab, gate=lab.gate("tune")))
    ann.write_text("desired/pipeline.yml", PIPELINE)
    ann.save("Tune the rate")
    ann.publish("tune")
    number = lab.forge.open_pull_request(REPOSITORY, "tune")

    ci, logins = lab.person("ci", has_secrets=False), [host.logins() for host in lab.hosts]
    ci.git("checkout", "--quiet", "tune")
    comment = ci.run("plan", "--no-refresh", "--state-from", "origin/main", "--format", "markdown").stdout
    assert "+\\$0.80/h" in comment and "run/tune: 8 members" in comment and "g6.xlarge" in comment
    assert ([host.logins() for host in lab.hosts], lab.cloud.machines) == (logins, [])
    lab.forge.merge(REPOSITORY, number)


def leave_it_to_the_timer(lab, timer):
    """Six members fill the rack, one rents a machine, and the last is lined up."""
    runs = tick_until(timer, lambda runs: len(members(runs, "running")) == 7)
    text_of(lab.folder / "ledger", lines=7)
    [waiting] = members(runs, "submitted")
    assert waiting["standby"] and waiting["owner"] == "ann"
    assert len(lab.cloud.live_machines) == 1
    assert (timer.run("reconcile").stdout, lab.heard()) == ("", [])


def fill_one_disk_and_kill_another_host(lab, ann, timer):
    """Returns the members that went with it."""
    fill(lab.disks[2])
    lab.hosts[1].crash()
    timer.run("reconcile")
    timer.run("reconcile")
    dead, full = lab.heard()
    assert dead.startswith("unhealthy instance/rack-1: it is unreachable")
    assert full.startswith("unhealthy instance/rack-2: disk-full")

    ann.catch_up()
    ann.follow_advice(ann.run("status").stdout, "destroy", "--yes")
    lost = members(ann.look()[1], "unknown")
    assert len(lost) == 2
    assert [line.split(":")[0] for line in lab.heard() if line.startswith("failed")] == [
        f"failed run/{member['name']}" for member in lost
    ]
    return lost


def send_an_urgent_job(lab, bob, timer):
    """Returns the members that make way for it, which are those of the one host that is well."""
    bob.write_text("desired/urgent.yml", URGENT)
    bob.save("The release cannot wait")
    named = {one["run"] for one in bob.json("plan")["preempted"]}
    bob.publish()
    runs = tick_until(timer, lambda runs: runs["urgent"]["status"] == "done")

    preempted = [runs[name] for name in named]
    assert [(run["sweep"], run["preempted"] or run["attempts"] == 2) for run in preempted] == [("tune", True)] * 2
    assert (runs["urgent"]["owner"], bob.run("logs", "urgent").stdout) == ("bob", "GPUs 0,1\n")
    assert not [line for line in lab.heard() if line.startswith("failed")]
    return preempted


def mend_the_rack(lab, ann, timer, lost):
    (lab.disks[2] / "ballast").unlink()
    lab.hosts[1].start()
    lab.gate("tune").touch()
    ann.run("rerun", "tune", "--failed")
    tick_until(timer, lambda runs: runs["best"]["status"] == "done")
    recovered = ["instance/rack-1", "instance/rack-2", *(f"run/{member['name']}" for member in lost)]
    assert [line.split(":")[0] for line in lab.heard() if line.startswith("resolved")] == [
        f"resolved {target}" for target in recovered
    ]


def compare_and_get_the_best(lab, ann, lost, preempted):
    rows = ann.json("results", "tune", "--sort", "loss")["rows"]
    assert [row["metrics"]["loss"] for row in rows] == sorted((rate - BEST) ** 2 for rate in RATES)
    # Only those that were lost or pre-empted began twice, and only the latter had a checkpoint to go on from.
    assert {row["run"] for row in rows if row["metrics"]["starts"] == 2} == {run["name"] for run in preempted}
    twice = [run["matrix"]["rate"] for run in (*lost, *preempted)]
    assert sorted((lab.folder / "ledger").read_text().split()) == sorted([*map(str, RATES), *twice])

    ann.run("get", "best")
    assert (ann.repo / "best-outputs/model").read_text() == f"rate {BEST}\n"
    assert ann.git("status", "--short") == ""


def serve_the_best(lab, ann, timer):
    ann.catch_up()
    ann.write_text("desired/serve.yml", SERVICE)
    ann.save("Serve the best model")
    ann.publish()
    url = tick_until(timer, is_served)["model"]["url"]
    assert lab.ask(url) == f"v1 rate {BEST}"
    assert "401" in lab.ask(url, token="guessed")
    return url


def update_the_service(ann, timer, answers):
    ann.edit("desired/serve.yml", "v1", "v2")
    ann.save("Serve v2")
    ann.publish()
    tick_until(timer, lambda runs: answers[f"v2 rate {BEST}"] and is_served(runs))


def cordon_a_host_and_revert(lab, bob, timer, url):
    """The first host has the gateway, and would have had the next replica."""
    bob.catch_up()
    bob.git("revert", "--no-edit", "HEAD")
    bob.edit("rack.dstack.yml", f"{lab.hosts[0].hostname},", f"{lab.hosts[0].hostname}, cordon: new fans,")
    bob.save("Take a host out")
    warned = {(one["target"], one["code"]) for one in bob.json("plan", "--no-refresh")["notices"]}
    assert ("gateway/front", "cordoned") in warned
    bob.publish()
    tick_until(timer, lambda runs: lab.ask(url).startswith("v1") and is_served(runs))

    machines, runs = bob.look()
    assert (machines["rack-0"]["cordon"], machines["rack-0"]["busy_blocks"]) == ("new fans", 0)
    assert (runs["model"]["url"], lab.heard()) == (url, [])


def read_the_accounts(ann):
    by_owner, by_fleet = ann.json("usage"), ann.json("usage", "--by", "fleet")
    assert [row["key"] for row in by_owner["rows"] if row["gpu_hours"] > 0] == ["ann", "bob"]
    assert {row["key"]: row["cost"] > 0 for row in by_fleet["rows"]} == {"pool": True, "rack": False}
    page = ann.run("report", "--out", "-").stdout
    assert [word for word in ("new fans", "bob", "tune", "loss", "pool-0") if word not in page] == []


def destroy_everything(lab, ann, timer, url):
    assert len(lab.cloud.live_machines) == 1
    ann.run("destroy", "--yes")
    assert timer.run("reconcile").stdout == ""

    assert (lab.cloud.live_machines, lab.cloud.leftovers(), len(lab.cloud.machines)) == ([], [], 1)
    assert "refused" in lab.ask(url)
    eventually(lambda: not any(host.programs() for host in lab.hosts), lambda: [one.programs() for one in lab.hosts])
    assert [path for disk in lab.disks for path in disk.rglob("haproxy.cfg")] == []
    assert not any(host.crontab.read_text() for host in lab.hosts if host.crontab.exists())
    assert (timer.look()[0], lab.heard()) == ({}, [])

    said = "".join(text for person in lab.people for text in person.said)
    folders = [*lab.disks, *(person.repo.parent for person in lab.people)]
    for secret in (lab.token, lab.secrets["CHAT_URL"]):
        assert secret not in said and [path for folder in folders for path in files_holding(secret, folder)] == []


def tick_until(timer, condition):
    """Makes passes as cron would. Returns the runs, once the condition holds of them."""

    def tick():
        timer.run("reconcile")
        return condition(runs := timer.look()[1]) and runs

    return eventually(tick, "the timer's passes to get there", 300)


def members(runs, status):
    return [run for run in runs.values() if run["sweep"] == "tune" and run["status"] == status]


def is_served(runs):
    """By its one replica, with no other coming or going."""
    model = runs["model"]
    return [job["ended_at"] for job in model["jobs"]].count(None) == model["served"]["reached"] == 1
