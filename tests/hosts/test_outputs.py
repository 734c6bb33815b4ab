"""What a job leaves gets into the store, whatever the host has and however the job ended."""

import os
import shutil

import pytest

from reconciler.core.model.outcomes import Done, Refused
from reconciler.core.model.requests import Limits
from reconciler.hosts.protocol import Payload
from tests.hosts.transfers import WITH_PYTHON, WITHOUT_PYTHON, Pass, task, under
from tests.programs import program
from tests.testbed.memory_artifacts import keep
from tests.testbed.processes import eventually, run

LONG = "n" * 120
ODD_THINGS = f"""
mkdir -p data/empty data/{LONG} && cd data
printf 1 >'a b' && printf 2 >'line
end' && printf 3 >./-rf && printf 4 >{LONG}/{LONG} && printf 5 >run && chmod 700 run && ln run again
ln -s {LONG}/{LONG} inside && ln -s ../run {LONG}/up && ln -s /etc/passwd absolute && ln -s ../.. out && mkfifo pipe
cd .. && printf 6 >'-m 9.pt' && ln -s './-m 9.pt' latest && ln -s nowhere dangling && mkdir hollow
echo '{{"loss": 0.5, "curve": [1]}}' >metrics.json
"""
ODD_PATHS = ("data", "latest", "-m 9.pt", "dangling", "hollow", "absent", "metrics.json")
ODD_TREE = {
    "data/empty": None,
    "data/a b": "1",
    "data/line\nend": "2",
    "data/-rf": "3",
    f"data/{LONG}/{LONG}": "4",
    "data/run": "5*",
    "data/again": "5*",
    "data/inside": f"-> {LONG}/{LONG}",
    f"data/{LONG}/up": "-> ../run",
    "latest": "6",
    "-m 9.pt": "6",
    "hollow": None,
    "metrics.json": '{"loss": 0.5, "curve": [1]}\n',
}


@pytest.fixture
def here(rigs, tmp_path):
    return Pass(rigs(**WITH_PYTHON).host, tmp_path)


@pytest.fixture
def bare(rigs, tmp_path, monkeypatch):
    """Call it for a host with no Python, and with either this machine's programs or busybox alone."""

    def make(busybox):
        if busybox:
            (tmp_path / "bin").mkdir()
            for name in set(run(program("busybox"), "--list").split()) - {"halt", "poweroff", "reboot"}:
                (tmp_path / "bin" / name).symlink_to(program("busybox"))
            monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        return Pass(rigs(**WITHOUT_PYTHON).host, tmp_path)

    return make


@pytest.mark.needs("busybox")
def test_the_same_content_has_one_digest_and_one_object_whatever_packs_it(here, bare):
    first = here.made_by(task(ODD_THINGS, *ODD_PATHS))
    assert here.fetched(first) == ODD_TREE
    assert first.metrics == {"loss": 0.5}
    assert first.warnings[0].startswith("not stored: 'data/absolute', 'data/out', 'data/pipe';")
    assert len(here.artifacts.list_objects()) == 4

    def passed_on(place):
        stored = place.made_by(task("mv inputs/made out", "out", placed=under("inputs/made", *first.outputs)))
        return {name.removeprefix("out/"): text for name, text in here.fetched(stored).items()}

    assert passed_on(here) == ODD_TREE
    objects = here.artifacts.list_objects()
    for place in map(bare, (False, True)):
        assert place.made_by(task(f"umask 077; {ODD_THINGS} touch -t 200101010000 data/run", *ODD_PATHS)) == first
        assert passed_on(place) == ODD_TREE
    assert here.artifacts.list_objects() == objects


def test_a_stopped_job_keeps_what_it_had_and_one_that_never_began_leaves_nothing(rigs, here, tmp_path):
    spec = task("echo 3 >epoch; echo up; exec sleep 600", "epoch", limits=Limits(stop_grace=0))
    here.start(spec)
    rigs().await_log(spec, "up")
    here.host.stop(spec.label.id)
    assert here.ended(spec).ending == "stopped"
    assert here.fetched(here.store(spec)) == {"epoch": "3\n"}

    (tmp_path / "epoch").write_text("somebody else's")
    assert here.made_by(task("true", "epoch", working_dir=str(tmp_path), user="no-such-user")).outputs == ()


def test_a_job_that_died_unseen_keeps_what_it_had(rigs, here):
    spec = task("echo 3 >epoch; echo up; exec sleep 600", "epoch")
    here.start(spec)
    rigs().await_log(spec, "up")
    rigs().kill(spec, "watcher", "supervisor", "job")
    assert here.ended(spec).ending == "lost"
    assert here.fetched(here.store(spec)) == {"epoch": "3\n"}


def test_jobs_with_one_working_folder_do_not_get_each_others_later_bytes(rigs, here, tmp_path):
    first = task("echo 1 >model", "model", "late", working_dir=str(tmp_path / "shared"))
    second = task("echo 2 >model; echo 2 >late", "model", "late", working_dir=str(tmp_path / "shared"))
    rigs(**WITH_PYTHON).line_up(second, after=[first])
    here.start(first)
    here.ended(second)
    assert here.fetched(here.store(first)) == {"model": "1\n"}
    assert here.fetched(here.store(second)) == {"model": "2\n", "late": "2\n"}


def test_a_store_that_fails_loses_nothing_and_a_deleted_folder_is_gone(rigs, here, tmp_path):
    here.run(spec := task("echo 1 >model", "model"))
    (tmp_path / "store").mkdir()
    (tmp_path / "store/objects").write_text("in the way")
    outcome = here.settle(spec)
    assert isinstance(outcome, Refused)
    assert f"in the artifact store {tmp_path}/store: Not a directory; check its" in outcome.message
    assert isinstance(here.look(spec), Refused)
    (tmp_path / "store/objects").unlink()
    assert here.look(spec).result.cause == "gone"
    stored = here.store(spec)

    here.host.collect(spec.label.id)
    shutil.rmtree(tmp_path / "store")
    assert here.store(spec) == stored
    shutil.rmtree(rigs().folder(spec) / "spec")
    assert here.store(spec) == stored
    assert here.look(spec) == Done(stored)
    shutil.rmtree(tmp_path / "store")
    assert here.store(spec).message == "its folder was deleted on here"


def test_a_file_that_changes_after_it_was_packed_is_packed_again(rigs, here):
    here.run(spec := task("echo 1 >model", "model"))
    eventually((rigs().folder(spec) / "outputs/manifest").exists)
    (rigs().folder(spec) / "work/model").write_text("2\n")
    assert "is packed again" in here.settle(spec).message
    assert here.artifacts.list_objects() == []
    assert here.fetched(here.store(spec)) == {"model": "2\n"}


def test_a_job_waits_for_its_inputs_which_a_host_fetches_once_and_drops_when_unused(rigs, here, monkeypatch):
    data = keep(here.artifacts, "data", {"a": b"1", "b": b"1"})
    placed = under("inputs/prep", data, keep(here.artifacts, "data/b", b"2"))
    downloads, download = [], here.artifacts.objects.download
    monkeypatch.setattr(
        here.artifacts.objects, "download", lambda key, *rest: downloads.append(key) or download(key, *rest)
    )
    first, second = (task("cd inputs/prep/data; cat a b; echo spoilt >a", placed=placed) for _ in "12")
    assert here.host.start(first, Payload()).result.lacks_inputs
    assert here.ended(first).exit_code == 0
    assert (rigs().log(first), here.output(second), len(downloads)) == ("12", "12", 2)

    here.host.collect(first.label.id)
    here.host.close()
    assert len(list(rigs().root.glob("inputs/*.tar"))) == 2
    here.host.collect(second.label.id)
    here.host.close()
    assert not (rigs().root / "inputs").exists()


def test_a_standby_gets_its_inputs_when_it_is_lined_up(rigs, here, tmp_path):
    ahead = task("true")
    spec = task("cat model", placed=under("", keep(here.artifacts, "model", b"1")), job_folder=str(tmp_path / "fast"))
    rigs(**WITH_PYTHON).line_up(spec, after=[ahead])
    assert here.supply(spec) == Done()
    (copy,) = tmp_path.glob("fast/*/*.tar")
    shutil.rmtree(tmp_path / "store")
    here.start(ahead)
    assert (rigs().ended(spec).exit_code, rigs().log(spec)) == (0, "1")

    copy.chmod(0o600)
    copy.write_bytes(copy.read_bytes().replace(b"\x001\x00", b"\x002\x00"))
    again = task("cat model", placed=under("", keep(here.artifacts, "model", b"1")), job_folder=str(tmp_path / "fast"))
    assert here.output(again) == "1"


def test_a_damaged_input_fails_the_job_and_a_store_out_of_reach_does_not(here, tmp_path):
    spec = task("cat inputs/prep/data", placed=under("inputs/prep", keep(here.artifacts, "data", b"good")))
    (tmp_path / "store").rename(tmp_path / "away")
    assert here.start(spec).lacks_inputs
    assert "in the artifact store" in here.supply(spec).message
    (tmp_path / "away").rename(tmp_path / "store")
    (stored,) = (tmp_path / "store/objects").iterdir()
    stored.write_bytes(stored.read_bytes().replace(b"good", b"evil"))
    report = here.ended(spec)
    assert report.ending == "setup-failed"
    assert "for inputs/prep, 'data' is damaged (its checksum is wrong)" in report.message
    assert "`reconciler rerun`" in report.message

    here.made_by(task("printf good >data", "data"))
    assert here.output(task("cat inputs/prep/data", placed=spec.placed)) == "good"


def test_a_job_gives_up_on_inputs_that_never_come(rigs, here, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sleep").write_text(
        f"#!/bin/sh\ncase $1 in 0.05) exit 1 ;; esac; exec {shutil.which('sleep')} 0.01"
    )
    (tmp_path / "bin/sleep").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    report = rigs(input_patience=10).run(task("true", placed=under("", keep(here.artifacts, "model", b"1"))))
    assert (report.ending, report.message) == (
        "setup-failed",
        "it cannot have its inputs: none of them has come for 10 seconds",
    )


@pytest.mark.needs("busybox")
def test_a_later_output_is_not_unpacked_through_a_link_that_an_earlier_one_left(here, bare):
    first = here.made_by(task("mkdir -p out/a/b; ln -s ../.. out/a/b/c", "out"))
    second = here.made_by(task("mkdir -p out/a/b/c; ln -s ../../.. out/a/b/c/up", "out"))
    layers = under("", *first.outputs, *second.outputs)
    assert here.output(task("find out -type l", placed=layers)) == "out/a/b/c/up\n"
    assert bare(busybox=True).output(task("find out -type l", placed=layers)) == "out/a/b/c/up\n"
