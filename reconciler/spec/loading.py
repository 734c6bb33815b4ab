"""The YAML files of a commit to what it asks for, or to everything that is wrong with it."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from reconciler.errors import ReconcilerError
from reconciler.spec.checks import gateways, links, rules
from reconciler.spec.checks.alone import check_alone
from reconciler.spec.checks.credentials import check_credentials, may_hold_credentials
from reconciler.spec.checks.files import Tree, resolve_files
from reconciler.spec.checks.hints import empty_cordons, thousands_points
from reconciler.spec.checks.named_files import check_named_files
from reconciler.spec.checks.processes import check_process
from reconciler.spec.checks.quotas import check_quota
from reconciler.spec.checks.setup_scripts import check_setup
from reconciler.spec.checks.unsupported import field_name, unsupported
from reconciler.spec.checks.variables import check_variables
from reconciler.spec.default_profile import default_profile, with_profile
from reconciler.spec.desired import Blob, Desired, JobFile, Problem
from reconciler.spec.facts import BackendFacts, FindFacts
from reconciler.spec.fields.base import did_you_mean, shown
from reconciler.spec.fleets import Fleet
from reconciler.spec.gateways import Gateway
from reconciler.spec.includes import included_by, matching
from reconciler.spec.loaded import Loaded
from reconciler.spec.parse.classify import TYPES, claims_a_type, guessed, is_ours, type_of, why_skipped
from reconciler.spec.parse.documents import MODELS, UNSUPPORTED_TYPES, Document, Finding, Source, validate, warning
from reconciler.spec.parse.together import read_together
from reconciler.spec.parse.yaml import MAX_DOCUMENTS, File
from reconciler.spec.profiles import LaunchFields, Profile
from reconciler.spec.runs import Run, Task
from reconciler.spec.secret_files import find_secret_file, named_by, problems_of, read_secret_file
from reconciler.spec.settings import Settings, section_of, settings_model
from reconciler.spec.snapshot import load_snapshot
from reconciler.spec.sweeps.commit import find_sweeps, is_sweep
from reconciler.spec.sweeps.members import Expansion
from reconciler.spec.volumes import Volume

__all__ = ["Loaded", "document_paths", "linked_folder", "load", "load_snapshot"]

# Names are unique within a kind.
_KINDS = {kind: "run" if kind in ("task", "service", "dev-environment") else kind for kind in MODELS}


def document_paths(paths: Iterable[str], folder: str) -> list[str]:
    folder = posixpath.normpath(folder)
    prefix = "" if folder == "." else folder + "/"
    return sorted(path for path in paths if path.startswith(prefix) and path.lower().endswith((".yml", ".yaml")))


def linked_folder(path: str) -> Problem:
    message = "skipped, as it is a link to a folder; move the YAML files here, or link each one"
    return Problem(path, 1, "warning", "skipped", message)


def load(
    contents: Mapping[str, bytes],
    tree: Mapping[str, Blob],
    folder: str,
    commit: str = "",
    *,
    find_facts: FindFacts,
    need_settings: bool = True,
    read_more: Callable[[list[str]], Mapping[str, bytes]] = lambda paths: {},
    is_ignored: Callable[[str], bool] = lambda path: False,
    state: str | None = None,
    despite_errors: bool = False,
) -> Loaded:
    """`contents` holds the files that `document_paths` chose, and `tree` lists every file in the repository.

    `read_more` gives those that the settings include. `state` is a location chosen in place of the settings' own.
    With `despite_errors`, `desired` has whatever could be read, and it is for the caller to judge the problems.
    """
    files = read_together(contents)
    included = included_by(files.values(), tree)
    secret_paths = [path for one in named_by(files.values()) if (path := find_secret_file(one, folder, tree))]
    secret_files = {path: contents[path] for path in secret_paths if path in contents}
    secret_files |= read_more(secret_paths) if secret_paths and not secret_files else {}
    files = {path: file for path, file in files.items() if path not in secret_files or named_by([file])}
    more = [path for path in included if path not in files and path not in secret_files]
    files |= read_together(read_more(more)) if more else {}
    loader = _Loader(posixpath.normpath(folder), Tree(tree, is_ignored), find_facts, frozenset(included))
    loader.add_files([files[path] for path in sorted(files)], need_settings)
    loader.check_against_settings(state)
    loader.check_secret_file(secret_files)
    for sweep in loader.sweeps.values():
        loader.problems += map(sweep.source.problem, sweep.findings())
    problems = tuple(sorted(set(loader.problems)))
    settings = loader.settings()
    valid = despite_errors or not any(problem.severity == "error" for problem in problems)
    desired = loader.desired(settings, commit) if valid and settings else None
    return Loaded(desired, problems, tuple(loader.skipped), settings, (*included, *secret_files))


class _Loader:
    def __init__(self, folder: str, tree: Tree, find_facts: FindFacts, included: frozenset[str]) -> None:
        self.folder, self.tree, self.find_facts, self.included = folder, tree, find_facts, included
        self.problems: list[Problem] = []
        self.skipped: list[str] = []
        # By kind, then name. Broken documents are named too, so that references to them stand.
        self.names: dict[str, set[str]] = {kind: set() for kind in _KINDS.values()}
        self.sources: dict[str, dict[str, Source]] = {kind: {} for kind in _KINDS.values()}
        self.documents: dict[str, dict[str, Document[Any]]] = {kind: {} for kind in _KINDS.values()}
        self.backends = find_facts((), ())
        self.profile: Profile | None = None
        self.unsupported: dict[str, tuple[str, ...]] = {}
        self.files: dict[str, tuple[JobFile, ...]] = {}
        # A sweep is one document, whose model holds what its members share.
        self.sweeps: dict[str, Expansion] = {}
        self.sweep_of: dict[str, str] = {}
        self.members: dict[str, list[Task]] = {}

    def add_files(self, files: list[File], need_settings: bool) -> None:
        if sum(len(file.documents) for file in files) > MAX_DOCUMENTS:
            self._fail(self.folder, "limit", f"more than {MAX_DOCUMENTS:,} documents; split the deployment")
            return
        profiles: list[File] = []
        ours: list[File] = []
        others: list[File] = []
        for file in files:
            if is_ours(file):
                ours.append(file)
            elif self._is_profiles(file):
                profiles.append(file)
            else:
                others.append(file)
        sources = [source for file in ours for source in self._sources_in(file)]
        for source in sources:
            self._declare(source)
        self.sweeps, self.sweep_of, problems = find_sweeps(self.sources["run"], len(sources))
        self.problems += problems
        self.names["member"] = set(self.sweep_of)
        self.profile, problems = default_profile(profiles, self.backends)
        self.problems += problems
        for source in sorted(sources, key=lambda one: one.kind != "gateway"):  # services need them
            self._add(source)
        for file in others:
            self._add_other(file)
        self._check_links()
        self._check_presence(ours, need_settings)

    def check_against_settings(self, state: str | None) -> None:
        """Hints that depend on what the settings say, so none are given while those are broken."""
        settings = self.settings()
        if settings is None and self.names["settings"]:
            return
        for each in self.documents["settings"].values():
            for index, pattern in enumerate(each.model.include):
                if not matching(pattern, self.included):
                    message = f"{shown(pattern)} names no file; commit it, or correct the path"
                    self._report(each.source, [warning(("include", index), message, "unknown-reference")])
            self.problems += links.check_artifacts(each, state, self.documents["run"].values())
        in_use = self._in_use(settings, state)
        for each in self.documents["fleet"].values():
            self._report(each.source, check_variables(each.model.env, in_use))
        for name, each in self.documents["run"].items():
            if name not in self.members:
                self._report(each.source, self._check_job(each.model, each.source, settings, in_use))
            for task in self.members.get(name, ()):
                self.sweeps[name].note(task.name, self._check_job(task, each.source, settings, in_use))

    def check_secret_file(self, contents: Mapping[str, bytes]) -> None:
        for each in self.documents["settings"].values():
            if each.model.secrets and not contents:
                message = f"{shown(each.model.secrets)} names no file; commit it, or correct the path"
                self._report(each.source, [Finding(("secrets",), message, "unknown-reference")])
        for path, content in contents.items():
            self.problems += problems_of(read_secret_file(path, content))

    def _check_job(
        self, run: Run, source: Source, settings: Settings | None, in_use: list[BackendFacts]
    ) -> Iterator[Finding]:
        if run.env:
            yield from check_variables(run.env, in_use)
        yield from check_named_files(run, source.file, self.tree, self.files.get(f"run/{run.name}", ()), settings)
        yield from check_process(run, settings)
        if run.owner:
            yield from check_quota(run, settings)

    def _in_use(self, settings: Settings | None, state: str | None) -> list[BackendFacts]:
        """For machines or for the state. An engine needs no section in the settings."""
        named = {name for each in self.documents["fleet"].values() for name in each.model.backends or ()}
        named |= {each.model.backend for kind in ("volume", "gateway") for each in self.documents[kind].values()}
        named |= {
            name for name in self.backends if settings and (section_of(settings, name) or name in settings.plugins)
        }
        scheme = (state or (settings and settings.state) or "").partition("://")[0]
        return [facts for name, facts in self.backends.items() if name in named or facts.state_scheme == scheme]

    def settings(self) -> Settings | None:
        """None unless exactly one was written, without fault, as a pass must not guess which state is its own."""
        documents = list(self.documents["settings"].values())
        return documents[0].model if len(documents) == len(self.names["settings"]) == 1 else None

    def desired(self, settings: Settings, commit: str) -> Desired:
        documents = {kind: sorted(self._expanded(kind).items()) for kind in ("fleet", "run", "volume")}
        fleets, runs, volumes = ({name: each.model for name, each in items} for items in documents.values())
        origins = {f"{kind}/{name}": each.source.origin() for kind, items in documents.items() for name, each in items}
        sweeps = {name: self.sweeps[name].sweep() for name in sorted(self.sweeps)}
        for name, each in self.documents["gateway"].items():
            origins[f"gateway/{name}"] = each.source.origin()
            if each.model.backend and each.model.fleet_name not in fleets:
                fleets[each.model.fleet_name] = each.model.own_fleet()
                origins[f"fleet/{each.model.fleet_name}"] = each.source.origin()
        details = origins, self.unsupported, self.files, commit, self.backends, sweeps
        return Desired(settings, fleets, runs, volumes, *details, gateways=self._gateways())

    def _gateways(self) -> dict[str, Gateway]:
        """An only one is the default."""
        found = sorted(self.documents["gateway"].items())
        return {name: each.model.model_copy(update={} if found[1:] else {"default": True}) for name, each in found}

    def _expanded(self, kind: str) -> dict[str, Document[Any]]:
        """With each sweep's members in its place."""
        documents = dict(self.documents[kind])
        for name, tasks in self.members.items() if kind == "run" else ():
            source = documents.pop(name).source
            documents |= {task.name: Document(source, task) for task in tasks}
        return documents

    def _fail(self, file: str, code: str, message: str, line: int = 1) -> None:
        self.problems.append(Problem(file, line, "error", code, message))

    def _report(self, source: Source, findings: Iterable[Finding]) -> None:
        self.problems += map(source.problem, findings)

    def _is_profiles(self, file: File) -> bool:
        folder, name = posixpath.split(file.path)
        is_in_place = (folder or ".") == self.folder or file.path in self.included
        return is_in_place and name.lower() in ("profiles.yml", "profiles.yaml")

    def _sources_in(self, file: File) -> Iterator[Source]:
        self.problems += file.problems
        for name in guessed(file, "name"):
            for names in (self.names["fleet"], self.names["run"], self.names["volume"]):
                names.add(name)
        for value, line, faulty in file.documents:
            if not claims_a_type(value):
                message = "this document has no `type`; add one, or remove the `---` above it"
                self._fail(file.path, "missing-field", message, line)
                continue
            source = Source(file.path, line, value, faulty, kind := type_of(value))
            if kind in UNSUPPORTED_TYPES:
                message = f"a {kind} is not supported, so this document is not applied; remove it"
                self._report(source, [warning(("type",), message, "unsupported")])
            elif kind == "gateway" and "tokens" not in value:
                self._report(source, [gateways.without_tokens(value)])
            elif kind in TYPES:
                yield source
            else:
                advice = did_you_mean(kind, MODELS, f"use one of {', '.join(MODELS)}")
                self._report(source, [Finding(("type",), f"{shown(value['type'])} is not a type; {advice}")])

    def _declare(self, source: Source) -> None:
        """Notes what other documents may refer to, before any is checked."""
        kind, name = _KINDS[source.kind], source.fields.get("name")
        if kind == "settings":
            self.names[kind].add(f"{source.file}:{source.line}")
            self._find_backends(source)
        elif isinstance(name, str):
            self.names[kind].add(name)
        else:
            return
        first = self.sources[kind].setdefault("" if kind == "settings" else str(name), source)
        if first is not source and kind == "settings":
            self._report(source, [Finding((), f"the settings are already at {first.origin()}; keep one", "duplicate")])
        elif first is not source:
            message = f"a {kind} named {shown(name)} is already defined at {first.origin()}; rename or remove one"
            self._report(source, [Finding(("name",), message, "duplicate")])

    def _find_backends(self, source: Source) -> None:
        sections = (source.fields.get(section) for section in ("backends", "plugins"))
        configured, listed = ([*map(str.lower, one)] if isinstance(one, dict) else [] for one in sections)
        try:
            self.backends = {**self.backends, **self.find_facts(configured, listed)}
        except ReconcilerError as error:
            self._report(source, [Finding(("backends",), str(error))])

    def _model_of(self, kind: str) -> type[Settings | Fleet | Run | Volume | Gateway]:
        return settings_model(self.backends) if kind == "settings" else MODELS[kind]

    def _add(self, source: Source) -> None:
        kind = source.kind
        if is_sweep(source):
            self._add_sweep(source)
            return
        model, findings = validate(self._model_of(kind), source.fields)
        for field in ("name", "renamed_from"):
            if isinstance(name := source.fields.get(field), str):
                findings += rules.check_name(name, field)
        if model is not None:
            sound = not findings and not source.faulty
            findings += check_alone(model, self.backends)
            if may_hold_credentials(source.fields):
                findings += check_credentials(model)
            if self.profile and isinstance(model, LaunchFields) and not getattr(model, "ssh_config", None):
                model = with_profile(model, source.fields, self.profile)
            findings += self._check_in_context(model, source)
            if sound or kind != "settings":
                self.documents[_KINDS[kind]].setdefault(model.name, Document(source, model))
        self._report(source, findings)

    def _add_sweep(self, source: Source) -> None:
        name = source.fields["name"]
        self._report(source, rules.check_name(name, "name"))
        if (sweep := self.sweeps.get(name)) is None or sweep.source is not source or not (shared := sweep.shared()):
            return
        if self.profile:
            shared = with_profile(shared, source.fields, self.profile)
        self.documents["run"][name] = Document(source, shared)
        tasks = self.members[name] = list(sweep.tasks(shared))
        files, about_files = resolve_files(shared, source.file, self.tree)
        self._report(source, [*about_files, *links.check_references(tasks[0] if tasks else shared, self.names)])
        has_signs = may_hold_credentials(source.fields)
        for task in tasks:
            found = [*check_alone(task, self.backends), *unsupported(task, self.backends)]
            sweep.note(task.name, [*found, *(check_credentials(task) if has_signs else ())])
            self._note_needs(f"run/{task.name}", files, about_files + found)

    def _check_in_context(self, model: Any, source: Source) -> list[Finding]:
        findings = list(unsupported(model, self.backends))
        files: tuple[JobFile, ...] = ()
        if isinstance(model, Fleet):
            findings += [*rules.check_sole_backend(model), *check_setup(model, self.backends)]
            findings += empty_cordons(source.fields)
        elif isinstance(model, Settings):
            findings += thousands_points(source.fields)
        elif isinstance(model, Run):
            files, about_files = resolve_files(model, source.file, self.tree)
            findings += [*about_files, *links.check_references(model, self.names)]
            findings += gateways.needs_a_gateway(model, self._gateways()) if model.type == "service" else ()
        if files or findings:
            self._note_needs(f"{_KINDS[model.type]}/{model.name}", files, findings)
        return findings

    def _note_needs(self, target: str, files: tuple[JobFile, ...], findings: list[Finding]) -> None:
        if files:
            self.files[target] = files
        if fields := {field_name(one) for one in findings if one.code in ("unsupported", gateways.NO_GATEWAY)}:
            self.unsupported[target] = tuple(sorted(fields))

    def _add_other(self, file: File) -> None:
        """A file that defines nothing we know is a run's data, sops's own settings, a stray, or a broken document."""
        if file.path in self.tree.carried or posixpath.basename(file.path) == ".sops.yaml":
            self.skipped.append(file.path)
        elif not file.complete or any(claims_a_type(document.value) for document in file.documents):
            for source in self._sources_in(file):
                self._add(source)
        else:
            self.skipped.append(file.path)
            self.problems.append(Problem(file.path, 1, "warning", "skipped", f"skipped, as {why_skipped(file)}"))

    def _check_links(self) -> None:
        self.problems += links.check_dependencies(self.documents["run"], self.sweep_of)
        for kind in ("fleet", "volume"):
            self.problems += links.check_renames(self.documents[kind])
            self.problems += links.check_claims(self.documents[kind])
        fleets, names = self.documents["fleet"], self.names["fleet"]
        self.problems += gateways.check_gateways(self.documents["gateway"], fleets, names, self.backends)
        self.problems += gateways.check_routes(self.documents["run"], self._gateways())

    def _check_presence(self, ours: list[File], need_settings: bool) -> None:
        has_settings = self.names["settings"] or any("settings" in guessed(file, "type") for file in ours)
        if not ours and not any(problem.severity == "error" for problem in self.problems):
            message = "there are no documents here; check the path, commit the files, or run `reconciler init`"
            self._fail(self.folder, "no-documents", message)
        elif need_settings and ours and not has_settings:
            message = "there is no settings document; add a file with `type: settings` and a `name`"
            self._fail(self.folder, "no-settings", message)
