"""Requests for the Kubernetes engine, and ways to watch it."""

import pytest

from reconciler.backends.kubernetes import create
from reconciler.backends.protocol import BackendContext
from reconciler.core.model.outcomes import Done
from reconciler.core.model.reports import EngineQuery, EngineReport
from reconciler.core.model.requests import JobLabel, JobSpec, Share, Workload
from reconciler.hosts.protocol import Payload
from reconciler.spec.settings import Backends, KubernetesSettings, Settings
from tests.testbed.kubernetes import cluster  # noqa: F401
from tests.testbed.processes import eventually

ONE_GPU = Share(1, 2, 1, "nvidia")


def engine_for(home, deployment="acme", **settings):
    backends = Backends(kubernetes=KubernetesSettings(**settings))
    return create(BackendContext(Settings(name=deployment, backends=backends), home, lambda: ""))


@pytest.fixture
def engine(cluster, tmp_path):  # noqa: F811
    engine = engine_for(tmp_path)
    yield engine
    engine.close()


def workload(run="fit", kind="task", blocks=1, fingerprint="v1", master_decides=False, tags=None, **job):
    """Its id is `<run>-1`."""
    label = JobLabel(f"{run}-1", run, kind, fingerprint, "cluster", 1000.0, blocks=blocks, volumes=(("a", "/a"),))
    defaults = {"share": Share(1, 2), "argv": ("/bin/sh", "-c", "train"), "image": "registry.example/train:1"}
    port = {"port": 8000} if kind == "service" else {}
    return Workload(JobSpec(label, **defaults | port | job), master_decides=master_decides, tags=tags or {})


def submit(engine, work, payload=None):
    outcome = engine.submit(work, payload or Payload())
    assert isinstance(outcome, Done), outcome
    return outcome.result


def survey(engine, **query):
    report = engine.survey(EngineQuery(**query))
    assert isinstance(report, EngineReport), report
    return report


def look(engine, job_id="fit-1"):
    return next((job for job in survey(engine, jobs=(job_id,)).jobs if job.id == job_id), None)


def until(engine, holds, job_id="fit-1", meanwhile=lambda: None):
    def seen():
        meanwhile()
        report = look(engine, job_id)
        return report if report and holds(report) else None

    return eventually(seen, lambda: f"{job_id}, which is {look(engine, job_id)}")


def ended(engine, job_id="fit-1", **options):
    return until(engine, lambda report: report.phase == "ended", job_id, **options)
