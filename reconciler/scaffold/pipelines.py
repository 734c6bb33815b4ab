"""CI pipelines: plan on a pull request, apply on a merge, reconcile on a schedule."""

import json
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Literal

from reconciler.errors import ReconcilerError
from reconciler.scaffold.files import GeneratedFile, one_line, render, variable_name
from reconciler.scaffold.install_source import requirement
from reconciler.spec.settings import Settings, section_of

_FIRST_FILE = {"github": ".github/workflows/reconciler-apply.yml", "gitlab": ".gitlab-ci.yml"}
_GITLAB_COMMENT = ".gitlab/reconciler_comment.py"
_EXTRAS = ("azure", "kubernetes", "nebius")
_API_KEYS = {"lambda": "LAMBDA_API_KEY", "runpod": "RUNPOD_API_KEY"}


def pipeline_files(
    system: Literal["github", "gitlab"],
    *,
    install_from: str,
    branch: str,
    folder: str,
    settings: Settings,
    secrets: Sequence[str],
    read: Callable[[str], str] = lambda path: "",
) -> list[GeneratedFile]:
    """`secrets` names the variables that runs and receivers read from the environment of `apply`.

    `read` gives the text of a file of the repository, or none.
    """
    prefix = f"reconciler-{settings.name}" if _serves_another(read(_FIRST_FILE[system]), folder) else "reconciler"
    extras = [name for name in _EXTRAS if section_of(settings, name)]
    keys = [variable for name, variable in _API_KEYS.items() if section_of(settings, name)]
    store = _store(settings)
    aws, gcp = settings.backends.aws, settings.backends.gcp
    values = {
        "prefix": prefix,
        "name": settings.name,
        "requirement": _literal("the source to install from", requirement(install_from, extras)),
        "branch": _branch(branch),
        "folder": _literal("the folder", folder),
        "store": store,
        "state_chosen": settings.state is not None,
        "aws": aws is not None or store == "s3",
        "aws_region": _literal("the AWS region", aws.regions[0] if aws and aws.regions else "us-east-1"),
        "gcp": gcp is not None or store == "gs",
        **{name: name in extras for name in _EXTRAS},
        "sops": bool(settings.secrets),
        "secrets": _secrets([*secrets, *keys]),
    }
    if system == "github":
        return [
            GeneratedFile(f".github/workflows/{prefix}-{job}.yml", render(f"github/{job}.yml", **values))
            for job in ("plan", "apply")
        ]
    comment = files("reconciler.scaffold").joinpath("templates/gitlab/comment.py").read_text(encoding="utf-8")
    path = _FIRST_FILE[system] if prefix == "reconciler" else f".gitlab/{prefix}.yml"
    return [
        GeneratedFile(path, render("gitlab/pipeline.yml", comment_script=_GITLAB_COMMENT, **values)),
        GeneratedFile(_GITLAB_COMMENT, comment),
    ]


def _serves_another(pipeline: str, folder: str) -> bool:
    """The plain names stay with the deployment that had them first."""
    line = re.search(r"^ +RECONCILER_PATH: (.*)", pipeline, re.MULTILINE)
    return line is not None and line[1].strip() not in (folder, json.dumps(folder, ensure_ascii=False))


def _store(settings: Settings) -> str:
    """With no state chosen the pipeline asks for git, where `apply` refuses until someone creates it on purpose."""
    store = (settings.state or "git").partition("://")[0]
    if store not in ("git", "s3", "gs"):
        raise ReconcilerError(
            "a pipeline cannot keep its state on a runner that is thrown away, as every task would run again; "
            "set `state` in the settings to git, s3://bucket/key or gs://bucket/key"
        )
    return store


def _literal(what: str, value: str) -> str:
    if "$" in value:
        raise ReconcilerError(f"{what} holds a `$`, which the CI system would expand; choose one without")
    return one_line(what, value)


def _branch(branch: str) -> str:
    branch = branch.removeprefix("refs/heads/")
    if not re.fullmatch(r"\w[\w./@-]*", branch):
        raise ReconcilerError(
            f"a pipeline would read the branch name {branch!r} as a pattern; use letters, digits and any of . / @ _ -"
        )
    return branch


def _secrets(names: Sequence[str]) -> dict[str, str]:
    """Each variable, and the name to store it under: GitHub keeps the prefix GITHUB_ for itself."""
    variables = dict.fromkeys(["RECONCILER_SSH_KEY", *sorted(map(variable_name, names))])
    return {name: f"RUN_{name}" if name.upper().startswith("GITHUB_") else name for name in variables}
