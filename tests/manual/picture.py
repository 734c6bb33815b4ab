"""Draws the README's picture again: `python -m tests.manual.picture`. It needs Debian's chromium.

The real loop applies real commits to hosts in memory, and the picture is the top of the report that results.
Only the workload and the GPUs' readings are made up.
"""

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from reconciler.core.admission.guards import Overrides
from reconciler.core.model.machines import Hardware
from reconciler.loop.apply import Writer
from reconciler.loop.inspect import deployed, state_address_of
from reconciler.loop.workspace import Workspace
from reconciler.report.html import overview_html
from tests.report.test_html import OFFLINE
from tests.testbed.memory_adapters import MemoryAdapters
from tests.testbed.memory_host import MemoryHost
from tests.testbed.project import ROOT, Project

PICTURE = ROOT / "docs/report.png"
HOUR = 3600
HOSTS = [f"node-{number}" for number in range(4)]
OWNERS = ["vision", "language", "speech"]
GPU_USE = {"transcribe": 7, "chat": 64}
SETTINGS = {"type": "settings", "name": "acme-ml", "state": "local", "quotas": {"*": {"gpus": 16}}}
RACK = {"type": "fleet", "name": "rack", "blocks": 8, "price": 20, "ssh_config": {"user": "ops", "hosts": HOSTS}}


class SampledHost(MemoryHost):
    def survey(self, *arguments, **options):
        report = super().survey(*arguments, **options)
        return replace(report, jobs=tuple(sampled(job) if job.phase == "running" else job for job in report.jobs))


def sampled(job):
    return replace(job, gpu_use=GPU_USE.get(job.label.run) or Random(job.label.run).uniform(84, 99))


@dataclass(frozen=True)
class InMemory(Workspace):
    adapters: MemoryAdapters | None = None

    def connect(self, desired, address):
        return self.adapters


def task(name, owner, gpus, hours, **fields):
    work = {"commands": ["python train.py"], "resources": {"gpu": gpus}, "max_duration": f"{hours}h"}
    return {"type": "task", "name": name, "owner": owner, **work, **fields}


class Team:
    def __init__(self, folder):
        self.project, self.adapters = Project(folder), MemoryAdapters(deployment=SETTINGS["name"])
        for name in HOSTS:
            hardware = Hardware(192, 2048, "x86", 8, "H100", 80, "nvidia", 8000)
            self.adapters.hosts[name] = SampledHost(hardware, name, self.adapters.now)
        self.project.write(SETTINGS, RACK)

    def workspace(self):
        return InMemory(str(self.project.repo), adapters=self.adapters)

    def push(self, *documents, hours):
        """Then a pass comes every hour, and a task succeeds in the last hour before its time limit."""
        self.project.commit(*documents)
        workspace = self.workspace()
        proposal = workspace.propose(workspace.read(workspace.repository.resolve("HEAD")), Overrides(), revive=True)
        writer = Writer(workspace, state_address_of(workspace), "apply")
        writer.apply(proposal)
        for _ in range(hours):
            self.adapters.wait(HOUR)
            for host in self.adapters.hosts.values():
                for job in host.live_jobs:
                    if (limit := job.limits.max_duration) and self.adapters.now() + HOUR >= job.started_at + limit:
                        host.finish(job.id)
            writer.apply(proposal)


def report(folder, days):
    """RECONCILER_HOME gets the state."""
    team, random = Team(folder), Random(1)
    for day in range(days):
        sizes = random.choices([4, 8], k=7)
        work = [task(f"fit-{day}-{n}", OWNERS[n % 3], gpus, random.randint(10, 20)) for n, gpus in enumerate(sizes)]
        team.push(*work, hours=24)
    chat = {"type": "service", "name": "chat", "owner": "language", "port": 8000, "commands": ["vllm serve"]}
    team.push(task("finetune", "language", 8, 9), chat | {"resources": {"gpu": 2}}, hours=2)
    tune = task("tune", "vision", 1, 9, matrix={"lr": ["1e-4", "3e-4", "1e-3"], "seed": list(range(8))})
    team.push(task("transcribe", "speech", 6, 12), tune, hours=3)
    team.push(task("vocoder", "speech", 8, 10, priority=50), hours=1)
    with deployed(team.workspace()) as here:
        return overview_html(here.overview(refresh=True))


def main():
    from playwright.sync_api import sync_playwright

    author = {"NAME": "ml", "EMAIL": "ml@example.com"}
    os.environ.update({f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in author.items()})
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.environ["RECONCILER_HOME"] = f"{folder}/home"
        content = report(Path(folder), days=13)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1100, "height": 2000})
        page.set_content(content)
        last = page.locator("#running").bounding_box()
        page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": 1100, "height": last["y"] + last["height"] + 20})


if __name__ == "__main__":
    main()
