import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from uuid import UUID

import pytest
import yaml
from google.auth import identity_pool

from reconciler.errors import ReconcilerError
from reconciler.scaffold.files import GeneratedFile
from reconciler.scaffold.pipelines import pipeline_files
from reconciler.spec.settings import Backends, Settings
from tests.programs import program
from tests.scaffold.tools import Recorder, write

SOURCE = "git+https://example.invalid/reconciler.git@v1"
EVERY_BACKEND = Backends.model_validate(
    {"gcp": {"project": "acme"}, "azure": {"subscription_id": str(UUID(int=0))}}
    | {name: {} for name in ("aws", "kubernetes", "lambda", "nebius", "runpod")}
)
SETTINGS = {
    "unchosen": Settings(name="acme"),
    "git": Settings(name="acme", state="git"),
    "s3": Settings(name="acme", state="s3://bucket/key"),
    "gs": Settings(name="acme", state="gs://bucket/key"),
    "everything": Settings(name="acme", state="git", backends=EVERY_BACKEND),
    "sops": Settings(name="acme", state="git", secrets="secrets.yaml"),
}
CLOUDS = ["AWS", "GCP", "AZURE"]
SYSTEMS = ("github", "gitlab")


def generate(system, variant="git", **changes):
    arguments = {"install_from": SOURCE, "branch": "main", "folder": "my: fleet", "settings": SETTINGS[variant]}
    return pipeline_files(system, **arguments | {"secrets": ["HF_TOKEN", "GITHUB_PAT"]} | changes)


def jobs(system, variant="git"):
    """The plan job and the apply job, each with the variables of its file."""
    documents = [yaml.safe_load(file.content) for file in generate(system, variant) if file.path.endswith(".yml")]
    if system == "github":
        return [next(iter(each["jobs"].values())) | {"variables": each["env"]} for each in documents]
    [pipeline] = documents
    return [pipeline[f"reconciler-{job}"] | {"variables": pipeline["variables"]} for job in ("plan", "apply")]


def step(job, name):
    return next(each for each in job["steps"] if each.get("name") == name)


@pytest.fixture
def run(tmp_path):
    """Runs a job's script with git and reconciler stood in for, and returns reconciler's calls."""
    recorder = Recorder(tmp_path / "bin")
    Recorder(tmp_path / "bin", "git")

    def run(script, **variables):
        path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        environment = {"PATH": path, "TMPDIR": str(tmp_path), "RUNNER_TEMP": str(tmp_path), **variables}
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], env=environment, cwd=tmp_path, check=True)
        return recorder.calls

    return run


@pytest.mark.needs("actionlint", "shellcheck")
@pytest.mark.parametrize("variant", SETTINGS)
def test_actionlint_accepts_the_github_workflows(variant, tmp_path):
    paths = write(tmp_path, generate("github", variant))
    subprocess.run([program("actionlint"), "-shellcheck", program("shellcheck"), *paths], check=True, cwd=tmp_path)


@pytest.mark.needs("shellcheck")
@pytest.mark.parametrize("variant", ["s3", "everything", "sops"])
def test_shellcheck_accepts_the_gitlab_scripts(variant):
    script = "\n".join(line for job in jobs("gitlab", variant) for line in job["script"])
    subprocess.run([program("shellcheck"), "--shell=sh", "-"], input=script, text=True, check=True)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("variant", SETTINGS)
def test_a_pull_request_gets_no_secret_and_reads_the_state_of_its_base(system, variant):
    plan, apply = jobs(system, variant)
    assert "plan --no-refresh --format markdown --state-from" in str(plan)
    for forbidden in ("secrets.", "SSH_KEY", "HF_TOKEN", "reconciler apply", "vars.AWS_ROLE", "GCP_SERVICE_ACCOUNT"):
        assert forbidden not in str(plan)
    assert ("environment" in plan, apply["environment"]) == (False, "reconciler")
    for file in generate(system, variant):
        assert "--create-state" not in file.content and "pull_request_target" not in file.content


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("variant", "planning", "applying"),
    [("git", [], []), ("s3", ["AWS"], ["AWS"]), ("gs", ["GCP"], ["GCP"]), ("everything", [], CLOUDS)],
)
def test_a_job_signs_in_only_to_the_clouds_it_needs(system, variant, planning, applying):
    for job, clouds in zip(jobs(system, variant), (planning, applying), strict=True):
        assert [cloud for cloud in CLOUDS if f"{cloud}_" in str(job)] == clouds
        assert ("id_tokens" in job or "id-token" in job.get("permissions", {})) == bool(clouds)


def test_only_a_state_in_git_lets_github_write_to_the_repository():
    assert [job["permissions"]["contents"] for job in jobs("github", "git")] == ["read", "write"]
    assert [job["permissions"]["contents"] for job in jobs("github", "s3")] == ["read", "read"]


def test_the_pass_is_left_to_fetch_submodules_and_large_files_and_has_the_means(run, tmp_path):
    checkout = jobs("github")[1]["steps"][0]["with"]
    assert checkout["persist-credentials"] and not {"lfs", "submodules"} & checkout.keys()
    installer = Recorder(tmp_path / "bin", "apt-get")
    (tmp_path / "bin/git").write_text('#!/bin/sh\n[ "$1" != lfs ]\n')
    assert run("\n".join(jobs("gitlab")[1]["script"]), CI_PIPELINE_SOURCE="schedule")
    assert "git-lfs" in str(installer.calls)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("download", ["right", "wrong", "fails"])
def test_sops_is_installed_only_with_its_checksum_and_the_pass_is_made_either_way(system, download, run, tmp_path):
    plan, apply = jobs(system, "sops")
    assert "sops" not in str([plan, jobs(system)])
    curl = f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\nprintf {download} >"$2"\n[ {download} != fails ]\n'
    write(tmp_path, [GeneratedFile("bin/curl", curl, executable=True)])
    if system == "github":
        between = 'PATH=$(cat "$GITHUB_PATH"):$PATH'
        script = [step(apply, "Install sops")["run"], between, step(apply, "Apply")["run"]]
    else:
        script = apply["script"]
    text = re.sub("[0-9a-f]{64}", hashlib.sha256(b"right").hexdigest(), "\n".join(script))
    [call] = run(text, GITHUB_PATH=str(tmp_path / "path"))
    found = shutil.which("sops", path=call["environment"]["PATH"])
    assert (found and Path(found).read_text()) == ("right" if download == "right" else None)


def test_the_whole_history_is_fetched():
    assert [job["steps"][0]["with"]["fetch-depth"] for job in jobs("github")] == [0, 0]
    assert jobs("gitlab")[0]["variables"]["GIT_DEPTH"] == "0"


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_variables_follow_the_settings(system):
    plain, everything, unchosen = (jobs(system, each)[1]["variables"] for each in ("git", "everything", "unchosen"))
    assert (plain["INSTALL_FROM"], plain["RECONCILER_PATH"]) == (f"gpu-reconciler @ {SOURCE}", "my: fleet")
    assert everything["INSTALL_FROM"] == f"gpu-reconciler[azure,kubernetes,nebius] @ {SOURCE}"
    assert (plain.get("RECONCILER_STATE"), unchosen["RECONCILER_STATE"]) == (None, "git")


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        ("push", ["apply", "--yes", "--lock-timeout", "10m", "--linger", "20m", "--follow-branch"]),
        ("schedule", ["reconcile", "--linger", "20m"]),
    ],
)
def test_a_merge_applies_and_the_schedule_reconciles(run, system, event, arguments):
    _, apply = jobs(system)
    script = step(apply, "Apply")["run"] if system == "github" else "\n".join(apply["script"])
    [call] = run(script, GITHUB_EVENT_NAME=event, CI_PIPELINE_SOURCE=event)
    assert call["arguments"] == arguments


def test_a_secret_that_github_does_not_have_is_missing_rather_than_empty(run):
    apply = step(jobs("github")[1], "Apply")
    assert apply["env"]["GITHUB_PAT"] == "${{ secrets.RUN_GITHUB_PAT }}"
    [call] = run(apply["run"], HF_TOKEN="", RECONCILER_SSH_KEY="", GITHUB_PAT="set")
    assert call["environment"].keys() & apply["env"].keys() == {"GITHUB_PAT"}


@pytest.mark.needs("jq")
@pytest.mark.parametrize(
    ("author", "request_made"),
    [("github-actions[bot]", "PATCH repos/a/b/issues/comments/5"), ("visitor", "POST repos/a/b/issues/7/comments")],
)
def test_github_updates_its_own_comment_and_nobody_elses(run, tmp_path, author, request_made):
    (tmp_path / "plan.md").write_text("<!-- marker -->\nnew\n")
    comments = [
        {"id": 5, "user": {"login": author}, "body": "<!-- marker -->\nold"},
        {"id": 6, "user": {"login": "github-actions[bot]"}, "body": "coverage"},
    ]
    gh = f'gh() {{ if [ "$2" = --paginate ]; then echo "$COMMENTS" | {program("jq")} "$5"; else reconciler "$@"; fi; }}'
    script = f"{gh}\n{step(jobs('github')[0], 'Comment')['run']}"
    [call] = run(script, COMMENTS=json.dumps(comments), GITHUB_REPOSITORY="a/b", NUMBER="7")
    assert " ".join(call["arguments"]) == f"api --silent --method {request_made} --field body=@{tmp_path}/plan.md"


def test_github_gives_the_keys_of_the_clouds_that_take_one_to_the_apply_job(run, tmp_path):
    apply = jobs("github", "everything")[1]
    assert {"LAMBDA_API_KEY", "RUNPOD_API_KEY"} <= step(apply, "Apply")["env"].keys()
    run(step(apply, "Configure Nebius")["run"], CREDENTIALS='{"a": "$b"}', GITHUB_ENV=str(tmp_path / "env"))
    name, _, path = (tmp_path / "env").read_text().strip().partition("=")
    assert (name, Path(path).read_text()) == ("NEBIUS_CREDENTIALS_FILE", '{"a": "$b"}\n')


def test_gitlab_leaves_credentials_where_the_sdks_look(run):
    [call] = run(
        "\n".join(jobs("gitlab", "everything")[1]["script"]),
        AWS_ID_TOKEN="for-aws",
        AWS_ROLE_ARN="role",
        AZURE_ID_TOKEN="for-azure",
        AZURE_CLIENT_ID="client",
        AZURE_TENANT_ID="tenant",
        GCP_ID_TOKEN="for-gcp",
        GCP_IDENTITY_PROVIDER="projects/1/locations/global/workloadIdentityPools/ci/providers/gitlab",
        GCP_SERVICE_ACCOUNT="apply@example.invalid",
    )
    assert Path(call["environment"]["AWS_WEB_IDENTITY_TOKEN_FILE"]).read_text() == "for-aws"
    assert Path(call["environment"]["AZURE_FEDERATED_TOKEN_FILE"]).read_text() == "for-azure"
    google = identity_pool.Credentials.from_file(call["environment"]["GOOGLE_APPLICATION_CREDENTIALS"])
    assert (google.retrieve_subject_token(None), google.service_account_email) == ("for-gcp", "apply@example.invalid")


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"install_from": "reconciler"}, "package name"),
        ({"settings": Settings(name="acme", state="local")}, "every task would run again"),
        ({"folder": "${{ github.token }}"}, "would expand"),
        ({"folder": "a\nb"}, "line break"),
        ({"branch": "release/*"}, "as a pattern"),
        ({"secrets": ["A; B"]}, "cannot name an environment variable"),
    ],
)
def test_what_would_make_an_unsafe_pipeline_is_refused(system, change, message):
    with pytest.raises(ReconcilerError, match=message):
        generate(system, **change)


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_second_deployment_shares_no_file_job_or_group_with_the_first(system):
    first = {file.path: file.content for file in generate(system)}
    assert generate(system, read=first.get) == generate(system)
    other = Settings(name="prod", state="git")
    second = {file.path: file.content for file in generate(system, folder="prod", settings=other, read=first.get)}
    assert all(path.endswith(".py") for path in first.keys() & second.keys())
    ours, theirs = ([yaml.safe_load(each[path]) for path in each if path.endswith(".yml")] for each in (first, second))
    if system == "github":
        assert len({workflow["concurrency"]["group"] for workflow in (*ours, *theirs)}) == 4
    else:
        assert not ours[0].keys() & theirs[0].keys()
        assert theirs[0][theirs[0]["reconciler-prod-apply"]["extends"]]["variables"]["RECONCILER_PATH"] == "prod"
