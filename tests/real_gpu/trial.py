"""Tries the installed `reconciler` on this machine's one NVIDIA GPU, which has to be idle.

    python tests/real_gpu/trial.py [STEP...]

The `python3` on PATH needs PyTorch. Each step has a repository and a home folder of its own, which it destroys.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request
from itertools import pairwise
from pathlib import Path

WORK = Path(__file__).with_name("work.py").resolve()
SMALL = {"cpu": "1..", "memory": "1GB..", "disk": "1GB.."}
STEPS = {}


def step(function):
    STEPS[function.__name__] = function
    return function


def smi(field):
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True).strip()


def is_free():
    return int(smi("memory.used")) < 100


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in a minute"
        time.sleep(0.2)


class Deployment:
    def __init__(self, home, name):
        self.home, self.repo = home, home.with_name(name)
        self.repo.mkdir()
        self.git("init", "--quiet")
        self.run("init", "--name", name, quiet=True)
        (self.repo / "desired/hello.yml").unlink()
        shutil.copy(WORK, self.repo / "desired")
        self.commit()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run("destroy", "--yes", quiet=True)

    def git(self, *arguments):
        author = ["-c", "user.name=trial", "-c", "user.email=trial@example.invalid"]
        subprocess.run(["git", *author, *arguments], cwd=self.repo, check=True)

    def commit(self):
        self.git("add", "desired")
        self.git("commit", "--quiet", "--message", "Try")

    def write(self, name, *commands, gpu=1, **fields):
        run = {"type": "task", "name": name, "files": ["work.py"], "commands": commands}
        (self.repo / f"desired/{name}.yml").write_text(json.dumps(run | {"resources": SMALL | {"gpu": gpu}} | fields))

    def add(self, *arguments, **fields):
        self.write(*arguments, **fields)
        self.commit()

    def run(self, *arguments, code=0, quiet=False):
        env = os.environ | {"RECONCILER_HOME": str(self.home)}
        done = subprocess.run(["reconciler", *arguments], cwd=self.repo, env=env, capture_output=True, text=True)
        if not quiet or done.returncode != code:
            print(f"$ reconciler {' '.join(arguments)}\n{done.stdout}{done.stderr}", flush=True)
        assert done.returncode == code, f"it exited with {done.returncode}"
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json", quiet=True))

    def apply(self):
        return self.run("apply", "--yes")

    def wait(self, code=0):
        return self.run("apply", "--yes", "--wait", "--timeout", "90s", code=code)

    def status(self, name):
        return next(run for run in self.json("status")["runs"] if run["name"] == name)

    def await_line(self, name, line):
        eventually(lambda: line in self.run("logs", name, quiet=True))

    def is_healthy(self):
        return not self.json("status")["instances"][0]["unhealthy"]

    def processes(self):
        """Those whose command line or environment names the home folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if any(bytes(self.home) in (process / part).read_bytes() for part in ("cmdline", "environ")):
                    found.append(process.name)
        return found


@step
def hardware(lab):
    assert f"with driver {smi('driver_version')}" in " ".join(lab.run("doctor").split())
    lab.apply()
    name, size = re.search(r"1x(\S+) (\d+)GB", lab.run("status")).groups()
    assert name[:3] in smi("name") and 0.9 < int(smi("memory.total")) / 1024 / int(size) <= 1
    fitting = {"by-name": name, "by-size": f"{size}GB..", "by-vendor": "nvidia:1"}
    for run, gpu in (fitting | {"two": 2, "larger": f"{int(size) + 1}GB..", "other": "MI300X"}).items():
        lab.add(run, 'test "$CUDA_VISIBLE_DEVICES" = 0', gpu=gpu)
    lab.wait(code=5)
    assert {run["name"] for run in lab.json("status")["runs"] if run["status"] == "done"} == set(fitting)
    waits = {wait["target"]: wait["code"] for wait in lab.json("plan")["waiting"]}
    assert waits == dict.fromkeys(("run/two", "run/larger", "run/other"), "no-fit")
    lab.run("explain", "larger")
    assert lab.is_healthy()


@step
def training(lab):
    lab.add("train", "python work.py train", outputs=["model.pt", "metrics.json"])
    lab.wait()
    assert "'gpus': 1" in lab.run("logs", "train")
    lab.run("results", "train")
    metrics = lab.json("results", "train")["rows"][0]["metrics"]
    assert metrics["name"] == smi("name") and metrics["loss"] < metrics["first_loss"] / 10
    lab.run("get", "train")
    assert (lab.repo / "train-outputs/model.pt").stat().st_size > 4 * 64 * 512
    lab.run("usage")
    assert 0 < lab.json("usage")["total"]["gpu_hours"] < 90 / 3600


@step
def visibility(lab):
    """A task that asks for no GPU gets that of its block, unless another deployment holds it."""
    lab.apply()
    lab.write("count", "python work.py count", resources=SMALL)
    assert "1 GPUs, of '0'" in lab.run("try", "count")
    with Deployment(lab.home, "other") as other:
        other.add("holder", "sleep 600")
        other.apply()
        assert "0 GPUs, of ''" in lab.run("try", "count")


@step
def sweep(lab):
    times = lab.repo / "times"
    note = f"date +%s.%N >> {times}"
    commands = note, "python work.py multiply 3 # ${{ matrix.seed }}", note
    lab.add("tune", *commands, matrix={"seed": list(range(6))}, outputs=["metrics.json"])
    lab.apply()
    for count in range(1, 13):
        eventually(lambda count=count: times.exists() and len(times.read_text().split()) >= count)
    lab.wait()
    assert "already holds" not in lab.run("logs", "tune", quiet=True)
    rows = lab.json("results", "tune")["rows"]
    assert [row["status"] for row in rows] == ["done"] * 6
    spans = sorted((row["metrics"]["busy_from"], row["metrics"]["busy_to"]) for row in rows)
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    moments = list(map(float, times.read_text().split()))
    gaps, whole = [later - earlier for earlier, later in pairwise(moments)][1::2], moments[-1] - moments[0]
    print(f"Of {whole:.1f} s, commands ran for {1 - sum(gaps) / whole:.1%}")
    print(f"and the GPU multiplied for {sum(end - start for start, end in spans) / whole:.1%}.")
    print(f"The gaps were {min(gaps):.2f} to {max(gaps):.2f} s, with a median of {statistics.median(gaps):.2f} s.")


@step
def metrics(lab):
    lab.add("busy", "python work.py multiply 600")
    lab.apply()
    lab.await_line("busy", "multiplying")
    time.sleep(8)
    use, memory = int(smi("utilization.gpu")), int(smi("memory.used"))
    lab.run("metrics", "busy")
    lab.run("status")
    (last,) = lab.json("metrics", "busy")["jobs"][0]["samples"][-1]["gpus"]
    print(f"nvidia-smi says {use}% and {memory} MiB, and the last sample is {last}.")
    assert use > 90 and abs(last["percent"] - use) < 10
    assert (last["memory_mib"], last["total_memory_mib"]) == (memory, int(smi("memory.total")))
    assert lab.is_healthy()


@step
def leftover(lab):
    daemon = '(setsid env -i "LD_LIBRARY_PATH=$LD_LIBRARY_PATH" "$(command -v python3)" work.py hold 0.8 600 &)'
    lab.add("leave", daemon, "until test -e held; do sleep 0.1; done", priority=1, max_duration="1m")
    lab.add("next", "nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits")
    lab.wait()
    assert "what they left running is ended" in lab.run("logs", "leave")
    assert int(lab.run("logs", "next")) < 100


@step
def out_of_memory(lab):
    lab.add("greedy", "python work.py hold 1.5 0")
    lab.wait(code=5)
    assert "CUDA out of memory" in lab.run("logs", "greedy", "--tail", "1")
    assert lab.status("greedy")["exit_code"] == 1 and lab.is_healthy() and is_free()


@step
def outsider(lab):
    with subprocess.Popen(["python3", WORK, "hold", "0.8", "600"], cwd=lab.repo, stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            lab.add("half", "python work.py hold 0.5 0")
            lab.run("doctor")
            lab.wait(code=5)
            lab.run("status")
            log = lab.run("logs", "half")
            assert f"already holds {smi('memory.used')} of" in log and "CUDA out of memory" in log
            assert other.poll() is None
        finally:
            other.kill()


@step
def checkpoints(lab):
    lab.add("long", "python work.py resume", outputs=["model.pt"], preemptible=True, stop_duration="30s")
    lab.apply()
    lab.await_line("long", "training")
    lab.add("urgent", "python work.py hold 0.9 0", priority=50)
    lab.wait()
    assert "saved" in lab.run("logs", "long", "--attempt", "1")
    assert float(re.search(r"resumed with loss (\S+)", lab.run("logs", "long"))[1]) < 0.1

    lab.add("stopped", "python work.py resume", outputs=["model.pt"], stop_duration="30s")
    lab.apply()
    lab.await_line("stopped", "training")
    lab.run("stop", "stopped")
    assert is_free() and "saved" in lab.run("logs", "stopped")
    lab.run("get", "stopped")
    assert (lab.repo / "stopped-outputs/model.pt").exists()


@step
def nccl(lab):
    nodes = "--nnodes=$DSTACK_NODES_NUM --node-rank=$DSTACK_NODE_RANK --master-addr=$DSTACK_MASTER_NODE_IP"
    lab.add("ring", f"torchrun {nodes} --nproc-per-node=$DSTACK_GPUS_PER_NODE work.py reduce")
    lab.wait()
    assert "reduced to 1024 by nccl" in lab.run("logs", "ring")


@step
def service(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    probes = [{"type": "http", "url": "/", "interval": "1s"}]
    lab.add("sum", "python work.py serve", type="service", port=port, probes=probes)
    lab.wait()
    lab.run("status")
    assert int(urllib.request.urlopen(f"http://127.0.0.1:{port}/").read()) == 2**28
    assert not is_free() and lab.processes()


@step
def utilization(lab):
    """Six minutes, as the shortest window is five."""
    policy = {"min_gpu_utilization": 50, "time_window": "5m"}
    lab.add("lazy", "python work.py multiply 30", "sleep 600", utilization_policy=policy, outputs=["metrics.json"])
    lab.apply()
    time.sleep(320)
    assert lab.status("lazy")["status"] == "running"
    eventually(lambda: lab.status("lazy")["status"] != "running")
    ended = time.time()
    assert "GPU 0 stayed below 50%" in " ".join(lab.wait(code=5).split())
    lab.run("metrics", "lazy")
    idle = ended - lab.json("results", "lazy")["rows"][0]["metrics"]["busy_to"]
    print(f"It was stopped after {idle:.0f} idle seconds.")
    assert idle >= 300


def passes(name):
    print(f"=== {name}", flush=True)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        try:
            with Deployment(Path(folder, "home"), "trial") as lab:
                STEPS[name](lab)
            eventually(lambda: not lab.processes() and is_free())
        except Exception:
            traceback.print_exc(file=sys.stdout)
            return False
        finally:
            print(f"{name} took {time.monotonic() - began:.0f} s", flush=True)
    return True


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= STEPS.keys():
        sys.exit(f"the steps are {', '.join(STEPS)}")
    if not shutil.which("nvidia-smi") or smi("count") != "1" or not is_free():
        sys.exit("this needs a machine with one NVIDIA GPU, on which nothing runs")
    failed = [name for name in sys.argv[1:] or STEPS if not passes(name)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else print("All passed."))
