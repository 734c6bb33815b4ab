"""Puts the files that `init` makes in their places, overwriting nothing unasked."""

import json
import os
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click

from reconciler.backends.registry import installed_facts
from reconciler.cli.output import report_problems, say
from reconciler.core.alerts.receivers import all_secrets
from reconciler.errors import ReconcilerError
from reconciler.git.command import Git
from reconciler.git.urls import is_url
from reconciler.loop.home import home_folder
from reconciler.loop.workspace import Workspace
from reconciler.report.wording import counted
from reconciler.scaffold import timer_environment, triggers
from reconciler.scaffold.dstack import find_dstack_files
from reconciler.scaffold.files import GeneratedFile
from reconciler.scaffold.pipelines import pipeline_files
from reconciler.scaffold.starter import checked_name, deployment_name, starter_files
from reconciler.spec.desired import Desired
from reconciler.spec.loaded import Loaded
from reconciler.spec.schema import json_schema


def schema_text() -> str:
    return json.dumps(json_schema(installed_facts()), indent=1, sort_keys=True) + "\n"


@dataclass(frozen=True)
class Project:
    repo: str
    ref: str
    path: str
    state: str | None
    branch: str | None
    force: bool

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self.repo, self.ref, self.path, self.state)

    @cached_property
    def _top(self) -> Path:
        """The top of the checkout, which is made one if it is not."""
        folder = Path(os.path.expanduser(self.repo))
        if is_url(self.repo):
            raise ReconcilerError("these files are written into a checkout; clone the repository first")
        folder.mkdir(parents=True, exist_ok=True)
        if Git(folder.absolute()).ask("rev-parse", "--git-dir") is None:
            Git(folder.absolute()).run("make a repository", "init", "--quiet", "--initial-branch=main")
            say(f"Made a git repository in {folder.absolute()}")
        if (top := self._workspace.repository.worktree) is None:
            raise ReconcilerError("these files are written into a checkout, and this one is bare; run this in a clone")
        return top

    @property
    def _branch(self) -> str:
        git = Git(self._workspace.repository.git_dir, self._workspace.repository.git_dir)
        named = None if self.ref == "HEAD" else self.ref
        return self.branch or named or (git.ask("symbolic-ref", "HEAD") or "main").removeprefix("refs/heads/")

    def _has_documents(self) -> bool:
        return any(file.suffix.lower() in (".yml", ".yaml") for file in (self._top / self.path).rglob("*"))

    def add_starter(self, name: str | None, state: str | None = None) -> None:
        """Beside documents that are already there, only the settings and the schema are added."""
        folder = self._top / self.path
        if self._has_documents() and self._workspace.read_working_tree().settings:
            raise ReconcilerError(f"{folder} has its settings already; `reconciler plan` shows what they would do")
        name = checked_name(name) if name else deployment_name(self._top.name, secrets.token_hex(2))
        state = self.state or state
        on_disk = self._workspace.repository.yaml_on_disk()
        dstack = find_dstack_files(on_disk, self._workspace.folder, lambda path: (self._top / path).read_bytes())
        examples = not (dstack or self._has_documents())
        files = starter_files(name, self._workspace.folder, schema_text(), state, examples=examples, dstack=dstack)
        _refuse_to_replace(files, self._top, "move it")  # even with --force: it may be the only copy of someone's YAML
        _write(files, self._top)
        if dstack:
            say(
                f"Found {counted(dstack.number, 'dstack file')}. Each needs a `name`; `reconciler validate` checks them"
            )
            say("To rent machines, turn on `backends` in the settings")
        create = "" if state in (None, "local") else " --create-state"
        say("Check it with `reconciler doctor --worktree`")
        say(f"Next: `git add {self.path}`, `git commit`, then `reconciler apply{create} --wait`")

    def add_pipeline(self, system: str, install_from: str | None, name: str | None) -> None:
        if install_from is None:
            raise click.UsageError("--ci needs --install-from: the git URL, wheel or folder to install reconciler from")
        if not self._has_documents():
            self.add_starter(name, state="git")
        desired = self._on_disk()
        files = pipeline_files(
            "github" if system == "github" else "gitlab",
            install_from=install_from,
            branch=self._branch,
            folder=self._workspace.folder,
            settings=desired.settings,
            secrets=sorted(all_secrets(desired) | ({"SOPS_AGE_KEY"} if desired.settings.secrets else set())),
            read=lambda path: (self._top / path).read_text(errors="replace") if (self._top / path).is_file() else "",
        )
        self._install(files, self._top)
        say("Next: do what the comments at the top of those files say, then commit them")

    def _on_disk(self) -> Desired:
        loaded = self._workspace.read_working_tree()
        report_problems(loaded.problems, uncommitted=True)
        assert loaded.desired is not None
        return loaded.desired

    def add_hook(self) -> None:
        """In this repository if it is bare, or else in its origin if that is a folder here."""
        repository = self._workspace.repository
        origin = repository.origin_url
        if is_url(self.repo) or (repository.worktree and not (origin and os.path.isdir(origin))):
            raise ReconcilerError("the hook goes into the repository that is pushed to: run this there, or pass --repo")
        target = Workspace(origin or "").repository if repository.worktree else repository
        command = _command() + (["--state", self.state] if self.state else [])
        hook = triggers.hook_file(command, branch=self._branch, folder=self._workspace.folder, home=str(home_folder()))
        self._install([hook], target.git_dir)
        say(f"A push to {self._branch} now applies it")

    def _location(self) -> str:
        repository = self._workspace.repository
        return self.repo if is_url(self.repo) else str(repository.worktree or repository.git_dir)

    def _environment(self) -> dict[str, str]:
        ours = {"RECONCILER_HOME": str(home_folder())} | ({"RECONCILER_STATE": self.state} if self.state else {})
        return timer_environment.carried(os.environ) | ours

    def _loaded(self) -> Loaded:
        workspace = self._workspace
        if workspace.repository.worktree:
            return workspace.read_working_tree()
        return workspace.read(workspace.repository.resolve(self._branch))

    def cron_line(self) -> str:
        folder, environment = self._workspace.folder, self._environment()
        line = triggers.cron_line(
            _command(), repo=self._location(), ref=self._branch, folder=folder, environment=environment
        )
        with suppress(ReconcilerError):  # the branch may have yet to be pushed
            _warn_of_secrets(self._loaded(), "export them in a FILE, and begin the command with `. FILE;`")
        return line

    def add_units(self) -> None:
        workspace, loaded = self._workspace, self._loaded()
        if loaded.settings is None:
            raise ReconcilerError(f"there are no valid settings in {self.path}; run `reconciler init` first")
        files = triggers.systemd_files(
            _command(),
            name=loaded.settings.name,
            repo=self._location(),
            ref=self._branch,
            folder=workspace.folder,
            environment=self._environment(),
        )
        self._install(files, Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user"))
        _warn_of_secrets(loaded, "put them in a FILE, and add `EnvironmentFile=FILE` to the service")
        say(f"Next: `systemctl --user enable --now {files[-1].path}`")
        say("Then `loginctl enable-linger`, or the passes stop when you log out")

    def _install(self, files: list[GeneratedFile], folder: Path) -> None:
        if not self.force:
            _refuse_to_replace(files, folder, "move it, or pass --force")
        _write(files, folder)


def _warn_of_secrets(loaded: Loaded, advice: str) -> None:
    needed = all_secrets(loaded.desired) if loaded.desired else set()
    if names := timer_environment.left_out(os.environ, needed, bool(loaded.settings and loaded.settings.secrets)):
        say(f"secrets are not written, so the timer lacks {', '.join(names)}; {advice}", "Warning")


def _command() -> list[str]:
    script = Path(sys.executable).with_name("reconciler")
    return [str(script)] if script.exists() else [sys.executable, "-m", "reconciler"]


def _refuse_to_replace(files: list[GeneratedFile], folder: Path, advice: str) -> None:
    contents = {folder / file.path: file.content.encode() for file in files}
    if taken := [str(path) for path, content in contents.items() if path.exists() and path.read_bytes() != content]:
        raise ReconcilerError(f"{', '.join(taken)} is there already, so nothing was written; {advice}")


def _write(files: list[GeneratedFile], folder: Path) -> None:
    for file in files:
        path = folder / file.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file.content, encoding="utf-8")
        if file.executable:
            path.chmod(0o755)
        say(f"Wrote {path}")
