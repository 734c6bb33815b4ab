"""The watcher samples what its job uses, and only that."""

import os
import subprocess
import sys

import pytest

from reconciler.core.model.metrics import Sample, mean_use, peak_memory
from reconciler.core.model.requests import Share
from reconciler.hosts.samples import read_samples
from reconciler.hosts.scripts import assemble, assignments
from tests.hosts.jobs import FOREVER, job, start_as_released
from tests.testbed.containers import IMAGE
from tests.testbed.gpus import amd_smi, install, nvidia_smi, rocm_smi
from tests.testbed.processes import eventually


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:{os.environ['PATH']}")
    return tmp_path / "tools"


def sampled(rig, spec, condition):
    def samples():
        found = read_samples(rig.host.read_metrics(spec.label.id) or b"")
        return condition(found) and found

    return eventually(samples, "such samples")


def sample_by_hand(folder, script, **variables):
    settings = assignments(job=folder, began=0, page_size=4096, **variables)
    subprocess.run(
        ["sh", "-c", assemble("base", "state", "amd", "gpu_figures", "samples") + settings + script], check=False
    )
    return read_samples((folder / "metrics").read_bytes())


@pytest.mark.needs("linux")
def test_a_job_has_samples_of_its_own_gpus_and_of_all_its_processes(rig, tools):
    gpus = nvidia_smi(tools, 3)
    gpus.load(5, 90, 40)
    hog = f"""{sys.executable} -Sc 'import time; held = b"x" * (64 << 20); time.sleep(600)'"""
    busy, idle = job(f"(setsid {hog} &); {FOREVER}", gpus=gpus.ids[1:]), job(FOREVER)
    rig.start(busy)
    rig.start(idle)
    samples = sampled(rig, busy, lambda found: found.gpus and (peak_memory(found.processes) or 0) > 64)
    assert {number: series[0][2:] for number, series in samples.gpus.items()} == {
        1: (90, 9000, 9000, 81559),
        2: (40, 4000, 4000, 81559),
    }
    assert mean_use(samples.processes) > 0
    assert rig.until(busy, lambda report: report.gpu_use is not None).gpu_use == 65
    other = sampled(rig, idle, lambda found: found.processes)
    assert (other.gpus, peak_memory(other.processes) < 64, rig.report(idle).gpu_use) == ({}, True, None)


@pytest.mark.parametrize(("tool", "total"), [(amd_smi, 196592), (rocm_smi, 65520)])
def test_amds_tools_are_read_by_their_headings(tmp_path, tools, tool, total):
    tool(tools).load(10, 70)
    samples = sample_by_hand(tmp_path, "now=3; take_sample", gpus="1", gpu_vendor="amd")
    assert samples.gpus == {1: (Sample(3, 3, 70, 7000, 7000, total),)}


def test_rocm_smi_is_asked_where_amd_smi_fails(tmp_path, tools):
    amd_smi(tools).fail()
    rocm_smi(tools).load(10, 70)
    assert sample_by_hand(tmp_path, "now=3; take_sample", gpus="1", gpu_vendor="amd").gpus[1][0].use == 70


def test_an_order_of_the_cards_that_a_full_disk_lost_is_asked_for_again(tmp_path, tools):
    amd_smi(tools).load(10, 70)
    (tmp_path / "gpu-order-amd-smi").touch()
    script = "amd_order() { printf '0 1\\n1 0\\n'; }; now=3; take_sample"
    assert sample_by_hand(tmp_path, script, gpus="1", gpu_vendor="amd").gpus[1][0].use == 10


def test_a_gpu_in_mig_mode_has_memory_and_no_use(tmp_path, tools):
    samples = sample_by_hand(tmp_path, "now=3; take_sample", gpus=nvidia_smi(tools, mig=[0]).ids[0])
    assert (samples.gpus[0][0][2:4], (tmp_path / "gpu-use").read_text()) == ((None, 0), "")


def test_a_tool_that_hangs_is_asked_ever_more_rarely(tmp_path, tools):
    install(tools, "nvidia-smi", f"echo >>{tmp_path}/calls; exit 124")
    sample_by_hand(tmp_path, "for now in 1 30 60 61 200 241 600; do take_sample; done", gpus="0")
    assert (tmp_path / "calls").read_text().count("\n") == 3


def test_a_tool_that_hangs_keeps_neither_the_other_samples_nor_a_stop_waiting(rig, tools):
    install(tools, "nvidia-smi", 'case "$*" in *memory.used*) exec sleep 20 ;; esac; exit 1')
    spec = job(FOREVER, gpus=("0",))
    rig.start(spec)
    assert sampled(rig, spec, lambda found: found.processes).gpus == {}
    rig.host.stop(spec.label.id)
    assert rig.ended(spec).ending == "stopped"


def test_months_of_samples_stay_few_and_keep_their_mean_and_their_peak(tmp_path):
    day = 86400
    for month in range(3):
        times = range(month * 30 * day + 600, (month + 1) * 30 * day + 1, 600)
        lines = [f"0 {at} 600 {30 * month} 10 {999 if at == 6000 else 10} 80\n" for at in times]
        with (tmp_path / "metrics").open("a") as file:
            file.writelines([*lines, "0 12 6 cut short\n"])
        thinned = sample_by_hand(tmp_path, f"elapsed={times[-1]}; thin_samples").gpus[0]
        assert 64 <= len(thinned) <= 128
    assert sum(one.seconds for one in thinned) == thinned[-1].at == 90 * day
    assert (round(mean_use(thinned)), peak_memory(thinned), thinned[0].use, thinned[-1].use) == (30, 999, 0, 60)


def test_the_sampler_thins_its_own_file(tmp_path):
    (tmp_path / "metrics").write_text("".join(f"cpu {at} 1 5 1 1 -\n" for at in range(1, 500)))
    (tmp_path / "sampled").write_text("255 499 0 0 - 0 0 end\n")
    assert len(sample_by_hand(tmp_path, "now=500; take_sample").processes) == 125


def test_a_job_of_the_first_release_has_no_file(rig):
    spec = job("true")
    start_as_released(rig, spec)
    assert (rig.ended(spec).gpu_use, rig.host.read_metrics(spec.label.id)) == (None, None)


def test_a_containers_processes_are_sampled(engine, rig):
    script = "held=$(head -c 40000000 /dev/zero | tr '\\0' x); echo up; sleep 600; echo ${#held}"
    spec = job(script, image=IMAGE, share=Share(1, 1, whole=True))
    rig.start(spec)
    assert sampled(rig, spec, lambda found: (peak_memory(found.processes) or 0) > 35).gpus == {}
