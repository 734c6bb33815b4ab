import os
import shutil

import pytest

from reconciler.core.model.machines import Hardware
from reconciler.hosts.hardware import gpu_model, read_hardware
from tests.testbed.gpus import amd_smi, nvidia_smi, rocm_smi

BASICS = {"cpus": ["8"], "memory_kb": ["  16777216 kB"], "arch": ["arm64"]}


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    return tmp_path / "tools"


def test_this_machine_is_measured(rig, tmp_path):
    report = rig.survey()
    assert 1 <= report.hardware.cpus <= os.cpu_count()
    assert report.hardware.memory == pytest.approx(
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 0.01
    )
    assert report.hardware.disk == pytest.approx(shutil.disk_usage(tmp_path).total / 2**30, 0.01)
    assert report.addresses[-1].startswith("127.")


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        (nvidia_smi, (4, "H100", 80, "nvidia")),
        (amd_smi, (4, "MI300X", 192, "amd")),
        (rocm_smi, (4, "MI210", 64, "amd")),
    ],
)
def test_gpus_are_named_and_sized_as_the_catalog_has_them(rig, tools, tool, expected):
    gpus = tool(tools, 4)
    report = rig.survey()
    assert (report.hardware[3:7], report.gpu_ids, report.gpu_error) == (expected, gpus.ids, None)


@pytest.mark.parametrize(("fault", "words"), [("hang", "did not answer in time"), ("fail", "version mismatch")])
def test_a_broken_gpu_tool_is_an_error_and_the_rest_is_still_reported(rigs, tools, fault, words):
    gpus = nvidia_smi(tools)
    getattr(gpus, fault)()
    report = rigs(gpu_tool_timeout=1 if fault == "hang" else 60).survey()
    gpus.mend()
    assert words in report.gpu_error
    assert report.hardware.cpus > 0


@pytest.mark.parametrize(
    "lines",
    [[""], ["0, GPU-a, NVIDIA L4, 23034", "Unable to determine the device handle"], ["0, [N/A], [Unknown Error], 1"]],
)
def test_an_answer_that_cannot_be_read_is_not_taken_for_fewer_gpus(lines):
    report = read_hardware(BASICS | {"nvidia-smi.status": ["0"], "nvidia-smi": lines})
    assert report.gpu_error and report.gpu_ids == ()


def test_a_display_card_is_left_out_and_an_unknown_size_is_rounded():
    lines = ["0, GPU-a, NVIDIA T400, 2048", "1, GPU-b, NVIDIA A100, 61000", "2, GPU-c, NVIDIA A100, 61000"]
    report = read_hardware(BASICS | {"nvidia-smi.status": ["0"], "nvidia-smi": lines})
    assert (report.gpu_ids, report.hardware.gpu_memory) == (("GPU-b", "GPU-c"), 60)


def test_a_mac_is_read_from_its_own_tools():
    net = ["\tinet 127.0.0.1 netmask 0xff000000", "\tinet6 ::1", "\tinet 192.168.1.4 netmask 0xffffff00"]
    df = [
        "Filesystem 1024-blocks Used Available Capacity Mounted on",
        "map auto 2 524288000 1 2 1% /System/Volumes/Data",
    ]
    report = read_hardware(BASICS | {"net": net, "df": df})
    assert (report.hardware, report.addresses) == (Hardware(8, 16, "arm", disk=500), ("192.168.1.4", "127.0.0.1"))


@pytest.mark.parametrize(
    ("raw", "model"),
    list(
        {
            "NVIDIA-H100-80GB-HBM3": "H100",
            "h100": "H100",
            "nvidia-h100-mega-80gb": "H100",
            "NVIDIA H100 NVL": "H100NVL",
            "NVIDIA A100-SXM4-40GB": "A100",
            "nvidia_a10g": "A10G",
            "Tesla V100-PCIE-32GB": "V100",
            "NVIDIA GeForce RTX 4090": "RTX4090",
            "NVIDIA GeForce RTX 4070 Ti SUPER": "RTX4070TiSUPER",
            "NVIDIA RTX A6000": "A6000",
            "NVIDIA RTX 6000 Ada Generation": "RTX6000Ada",
            "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTXPRO6000",
            "NVIDIA GH200 480GB": "GH200",
            "NVIDIA RTX A1000": "RTXA1000",
            "AMD_Instinct_MI300X_OAM": "MI300X",
            "Aqua Vanjaram [Instinct MI300X VF]": "MI300X",
            "k80": "K80",
        }.items()
    ),
)
def test_a_model_has_one_name_however_it_is_spelt(raw, model):
    assert gpu_model(raw) == model
