"""Commands that name a file of the repository which their job is not given.

A false alarm cannot be turned off, so this says nothing wherever the file could come from somewhere else.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from reconciler.spec.checks.files import Tree, repository_path
from reconciler.spec.checks.placeholders import commands_of, script_of
from reconciler.spec.checks.processes import image_for
from reconciler.spec.checks.shell import Call, calls_in, has_only_written_words
from reconciler.spec.desired import JobFile
from reconciler.spec.fields.base import Where
from reconciler.spec.parse.documents import Finding, warning
from reconciler.spec.runs import Run
from reconciler.spec.settings import Settings

# Public images, which were not built from anyone's own repository.
_STOCK_IMAGE = re.compile(
    r"(docker\.io/)?(library/)?((python|ubuntu|debian|alpine|busybox|node)([:@]|$)"
    r"|(pytorch|nvidia|nvcr\.io/nvidia|rocm|tensorflow|dstackai|vllm|lmsysorg|huggingface|rayproject|axolotlai"
    r"|continuumio|ghcr\.io/(huggingface|astral-sh))/)"
)
# Programs whose arguments are not files that have to be in the working folder.
_NOT_READING = frozenset(
    {
        *("echo", "printf", "export", "touch", "mkdir", "rm", "tee", "git", "curl", "wget", "ssh", "scp", "rsync"),
        *("test", "[", "[[", "for", "case", "docker", "podman", "kubectl", "hf", "huggingface-cli", "gsutil"),
        *("gcloud", "rclone", "ln", "apt", "apt-get", "find", "dd"),
    }
)
_COPYING = frozenset({"cp", "mv", "ln", "scp", "rsync", "wget", "hf", "huggingface-cli", "gsutil", "gcloud", "rclone"})
_OUTPUT_OPTION = re.compile(r"-[oO]|--?[\w-]*(out|save|log|dest|write|export|result|report|target|pid)[\w-]*")
_WORKING_FOLDER = re.compile(r"^(/workflow|\$\{?(DSTACK_REPO_DIR|DSTACK_WORKING_DIR|PWD)\}?)/")
_PATH = re.compile(r"\w[\w.@+/-]*|\.[\w.@+/-]*")
_BETWEEN_NAMES = re.compile(r"[/?=:]")
_NAME = re.compile(r"[\w.@+-]+")
# With these, a command can need what it does not write as a path.
_IMPLYING = frozenset({"cd", "pushd", "sync", "make", "install", "-m"})
_MOST_LISTED = 5


def check_named_files(
    run: Run, file: str, tree: Tree, given: Sequence[JobFile], settings: Settings | None
) -> Iterator[Finding]:
    if not _may_name_a_file(script_of(run), tree):
        return
    start, inside = _start_of(run.working_dir or ".")
    is_elsewhere = inside.startswith(("..", "~")) or any(f"{start}/".startswith(f"{one.path}/") for one in run.volumes)
    clone = posixpath.normpath(run.repos[0].path) if run.repos else None
    # The image may start in a clone that has an absolute path, and nothing is known of another repository's files.
    if is_elsewhere or run.entrypoint or (clone and (clone[0] in "/~" or (clone == "." and run.repos[0].url))):
        return
    missing: dict[str, tuple[Where, str]] = {}
    for _, commands in groupby(commands_of(run), key=lambda command: command[0][:2] if "groups" in command[0] else ()):
        for where, name, is_folder in _needed(list(commands)):
            if not tree.may_hold(name) or (clone == "." and _first_held((name,), is_folder, tree)):
                continue
            if _is_input_or_output(posixpath.normpath(f"{inside}/{name}"), name, run):
                continue
            # At the top of the repository, in its folder of the working folder's name, or beside the YAML file.
            places = (name, posixpath.normpath(f"{inside}/{name}"), repository_path(file, name))
            source = _first_held(places, is_folder, tree)
            is_cloned = clone != "." and name.partition("/")[0] == (clone or "").partition("/")[0]
            if source and not is_cloned and not _is_given(name, given):
                missing.setdefault(name, (where, source))
    images = (image_for(run, settings, group) for group in getattr(run, "groups", None) or (None,))
    image = next(filter(None, images), None)
    if missing and not (image and _may_hold_the_code(image, run, tree)):
        name, (where, _) = next(iter(missing.items()))
        advice = _advice(run, file, {name: source for name, (_, source) in missing.items()})
        unless = ", unless its image has it" if image else ""
        yield warning(where, f"`{name}` is in the repository, but the job does not get it there{unless}; {advice}")


def _may_name_a_file(script: str, tree: Tree) -> bool:
    names = _NAME.findall(script)
    if not (_IMPLYING.isdisjoint(names) and has_only_written_words(script)):
        return True
    return ("." in script or "/" in script) and tree.has_any_name(names)


def _is_input_or_output(path: str, name: str, run: Run) -> bool:
    kept = (*(f"inputs/{one}" for one in run.inputs), *getattr(run, "outputs", ()))
    # A folder that leads to one counts too.
    return any(f"{a}/".startswith(f"{b}/") or b.startswith(f"{a}/") for a in (path, name) for b in kept)


@lru_cache(maxsize=256)
def _start_of(working_dir: str) -> tuple[str, str]:
    """Where commands start: as an absolute path, and from the working folder."""
    start = posixpath.normpath(posixpath.join("/workflow", working_dir))
    return start, posixpath.relpath(start, "/workflow")


def _needed(commands: Sequence[tuple[Where, str]]) -> Iterator[tuple[Where, str, bool]]:
    """Each path that is read, and whether it is a folder, until the working folder could hold anything."""
    mentioned: set[str] = set()  # by what may have made them
    for where, call in ((where, call) for where, command in commands for call in calls_in(command)):
        mentioned.update(part for word in call.outputs for part in _parts(word))
        if call.program in ("cd", "pushd"):
            if (folder := _relative(call.words[-1])) == ".":
                continue
            if folder and folder.partition("/")[0] not in mentioned and not call.may_fail:
                yield where, folder, True
            return
        if _fills_the_folder(call):
            return
        read = {} if call.may_fail else dict.fromkeys(_read_by(call))
        for name in filter(None, map(_relative, read)):
            if name.partition("/")[0] not in mentioned:
                yield where, name, False
        mentioned.update(part for word in call.words[1:] if word not in read for part in _parts(word))


@lru_cache(maxsize=4096)
def _parts(word: str) -> tuple[str, ...]:
    """The names that a download of this URL, or a write to this path, could bring about."""
    return tuple(part.removesuffix(".git") for part in _BETWEEN_NAMES.split(word))


def _fills_the_folder(call: Call) -> bool:
    arguments = [word.rstrip("/") for word in call.words[1:]]
    if call.program == "git":
        return "." in arguments or bool({"pull", "checkout", "reset", "switch"}.intersection(arguments))
    copies = call.program in _COPYING or _is_to_a_bucket(call)
    here = {".", "$PWD", "/workflow", "--local-dir=."}
    return call.program in ("tar", "unzip", "7z", "dvc") or (copies and not here.isdisjoint(arguments))


def _is_to_a_bucket(call: Call) -> bool:
    return "s3" in call.words[1:4]


def _read_by(call: Call) -> Iterator[str]:
    if not call.words or call.program in _NOT_READING or _is_to_a_bucket(call):
        return
    if "/" in call.words[0]:
        yield call.words[0]
    words = call.words[:-1] if call.program in ("cp", "mv") else call.words
    if words[:2] == ("uv", "sync"):
        yield "pyproject.toml"
    if call.program == "make" and not any(word.startswith(("-C", "-f", "--")) for word in words):
        yield "Makefile"
    installs = "install" in words
    for before, word in pairwise(words):
        option, equals, value = word.partition("=")
        option, value = (option, value) if equals else (before, word)
        if _OUTPUT_OPTION.fullmatch(option if option.startswith("-") else f"--{option}" if equals else ""):
            continue
        if option == "-m" and call.program.startswith(("python", "torchrun", "accelerate")):
            yield from (f"{value.replace('.', '/')}{ending}" for ending in (".py", "/__main__.py"))
        elif installs and re.fullmatch(r"\./?(\[.*\])?", value):
            yield from ("pyproject.toml", "setup.py")
        elif "." in value or "/" in value:
            yield value


@lru_cache(maxsize=4096)
def _relative(word: str) -> str | None:
    path = posixpath.normpath(_WORKING_FOLDER.sub("./", f"{word}/"))
    return path if _PATH.fullmatch(path) and not path.startswith("..") else None


def _first_held(paths: Sequence[str], is_folder: bool, tree: Tree) -> str | None:
    held = (path for path in dict.fromkeys(paths) if (tree.under(path) if is_folder else path in tree.blobs))
    return next((path for path in held if not tree.is_ignored(path)), None)


def _is_given(name: str, given: Sequence[JobFile]) -> bool:
    """An absolute destination counts too, as it may be where the image starts."""
    places = (posixpath.normpath(one.path) for one in given)
    return any(
        f"/{name}/" in f"{place}/" if place.startswith(("/", "~")) else f"{place}/".startswith(f"{name}/")
        for place in places
    ) or any(one.blob.kind == "submodule" for one in given)


def _may_hold_the_code(image: str, run: Run, tree: Tree) -> bool:
    if _STOCK_IMAGE.match(image):
        return False
    recipes = (path for path in tree.blobs if re.search(r"(docker|container)file[^/]*$", path, re.IGNORECASE))
    return run.registry_auth is not None or any(recipes)


def _advice(run: Run, file: str, sources: dict[str, str]) -> str:
    def from_file(path: str) -> str:
        return posixpath.relpath(f"/{path}", f"/{posixpath.dirname(file)}")

    entries = [name if from_file(path) == name else f"{from_file(path)}:{name}" for name, path in sources.items()]
    listed = ", ".join(entries[:_MOST_LISTED])
    files = f"`{listed}` to `files`" if run.files else f"`files: [{listed}]`"
    if not run.repos and all(name == path for name, path in sources.items()):
        return f"add `repos: [{from_file('.')}]` for the whole repository, or {files}"
    return f"add {files}"
