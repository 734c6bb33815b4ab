"""What the first release left running on the other backends is left as it is, and then seen to its end."""

import pytest

from tests.end_to_end import test_kubernetes as on_kubernetes
from tests.end_to_end import test_slurm as on_slurm
from tests.testbed import kubernetes, slurm
from tests.testbed.booted import Booted
from tests.testbed.containers import IMAGE, Docker
from tests.testbed.gcp.harness import GcpHarness
from tests.testbed.processes import eventually
from tests.testbed.project import Project, task
from tests.testbed.rack import fleet, text_of, until_there_is
from tests.testbed.release import pass_until, release
from tests.testbed.team import pool, settings

pytestmark = [pytest.mark.needs("git-history"), pytest.mark.sampled]

__all__ = ["release"]

cluster, slurm_cluster = kubernetes.cluster, slurm.slurm_cluster


@pytest.mark.needs("Slurm")
def test_slurms_jobs_run_once_and_can_be_stopped(release, slurm_cluster, tmp_path):
    now = on_slurm.Team(tmp_path, slurm_cluster)
    now.commit(now.held("fit", "echo fitted"), now.held("stopped"))
    release.on(now).apply()
    now.await_starts(2)
    now.commit(now.held("queued"))
    pass_until(release.on(now), fit="running", stopped="running", queued="submitted")

    assert now.actions() == []
    now.run("stop", "stopped", "--yes")
    now.let_go("fit", "queued")
    pass_until(now, fit="done", queued="done", stopped="terminated")
    assert (now.starts(), len(slurm_cluster.jobs(now.name))) == (["fit", "queued", "stopped"], 3)
    assert now.run("logs", "fit").stdout == "fitted\n"


@pytest.mark.needs("Kubernetes")
@pytest.mark.parametrize("server", ["Kubernetes"])  # the id keeps it with the other tests of that control plane
def test_no_object_in_a_cluster_is_written_again(release, cluster, tmp_path, server):
    cluster.add_node("h100", gpus=2)
    now = Project(tmp_path)
    now.write_text("desired/note.txt", "a file")
    runs = (
        on_kubernetes.on_gpu("fit", files=["note.txt"]),
        on_kubernetes.web(env=["MODE=fast"], probes=[{"type": "http"}]),
    )
    now.commit(on_kubernetes.SETTINGS, on_kubernetes.FLEET, *runs)
    release.on(now).apply()
    [pod] = cluster.bound_pods("fit")
    on_kubernetes.roll_out(cluster, 1)
    pass_until(release.on(now), fit="running", web="running")

    before = on_kubernetes.versions(cluster)
    assert now.actions() == []
    now.commit()
    pass_until(now, fit="running", web="running")
    assert on_kubernetes.versions(cluster) == before
    cluster.write_log(pod, b"loss 0.1\n")
    cluster.finish(pod)
    pass_until(now, fit="done")
    assert now.run("logs", "fit").stdout == "loss 0.1\n"
    now.commit(remove=["web"])
    on_kubernetes.clear_away(now, cluster)


@pytest.mark.slow  # each command imports Google's SDK
@pytest.mark.needs("Booted")
def test_gcps_machine_disk_and_firewall_are_kept_and_then_removed(release, team):
    with GcpHarness() as fake, Booted(fake) as booted:
        booted.gpus, now = 0, team.dev
        team.use(fake.environment())
        volume = {"type": "volume", "name": "data", "backend": "gcp", "region": fake.regions[0], "size": 10}
        fit = team.task("fit", until_there_is(team.gate), volumes=["data:/mnt/data"])
        now.commit(settings(backends={"gcp": booted.settings()}), pool(instance_type="e2-standard-2"), volume, fit)
        pass_until(release.on(now), fit="running")

        calls, rules = len(fake.requests), fake.leftovers()
        now.commit()
        pass_until(now, fit="running")
        assert [one.action for one in fake.requests[calls:] if one.writes] == []
        team.gate.touch()
        now.commit(pool(nodes=2, instance_type="e2-standard-2"))
        pass_until(now, fit="done")
        assert (team.ran(), len(fake.live_machines), fake.leftovers()) == (["fit"], 2, rules)
        now.run("destroy", "--yes", "--timeout", "150s")
        now.run("destroy", "volume/data", "--yes", "--timeout", "150s")
        assert (fake.live_machines, [disk.exists for disk in fake.disks], fake.leftovers()) == ([], [False], [])


@pytest.mark.needs("sshd", "Docker")
def test_containers_end_or_are_stopped_and_none_is_left(release, rack, ssh_hosts, tmp_path):
    (out := tmp_path / "out").mkdir()
    commands = "echo $DSTACK_RUN_NAME >>/out/ledger", until_there_is("/out/gate"), "echo ended"
    with Docker() as engine:
        tasks = (task(name, *commands, image=IMAGE, volumes=[f"{out}:/out"]) for name in ("fit", "stopped"))
        rack.commit(fleet(ssh_hosts(env=engine.env), ssh_hosts(env=engine.env)), *tasks)
        pass_until(release.on(rack), fit="running", stopped="running")
        text_of(out / "ledger", lines=2)

        assert rack.actions() == []
        rack.run("stop", "stopped", "--yes")
        (out / "gate").touch()
        pass_until(rack, fit="done", stopped="terminated")
        assert (rack.logs("fit"), sorted(text_of(out / "ledger").split())) == ("ended\n", ["fit", "stopped"])
        eventually(lambda: not engine.containers())
