"""Rules for the source that import-linter cannot state."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import reconciler
from reconciler.backends.registry import BUILT_IN
from reconciler.core.model.reasons import WAIT_CODES
from reconciler.spec.checks.dstack_backends import DSTACK_BACKENDS

SOURCE = Path(reconciler.__file__).parent
CORE = sorted((SOURCE / "core").rglob("*.py"))
ARCHITECTURE = (Path(__file__).parents[2] / "docs/contributing/architecture.md").read_text()


def nodes(file, kind):
    return [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, kind)]


def test_neither_the_core_nor_the_checks_name_a_backend():
    names = {*BUILT_IN, *DSTACK_BACKENDS} - {"dstack", "lambda"}  # these two are also a dialect and a keyword
    named = re.compile(rf"\b({'|'.join(names)}|hyperdisk)\b|[\"']lambda[\"']", re.IGNORECASE)
    files = [*CORE, *(SOURCE / "spec" / "checks").glob("*.py")]
    assert [file.name for file in files if named.search(file.read_text())] == ["dstack_backends.py"]


def test_the_core_has_at_most_three_loose_files():
    assert len(list((SOURCE / "core").glob("*.py"))) <= 3


def test_only_transitions_advance_a_record():
    advancing = {
        file.relative_to(SOURCE).as_posix()
        for file in SOURCE.rglob("*.py")
        if any(node.attr.startswith("advance_") for node in nodes(file, ast.Attribute))
    }
    assert advancing == {f"core/{package}/transitions.py" for package in ("fleets", "runs", "volumes")}


def test_the_wait_codes_are_those_that_the_core_gives():
    files = [file for file in CORE if file.name != "reasons.py"]
    position = {"wait": 1, "Waiting": 1, "Reason": 0}
    codes = (
        call.args[position[name]]
        for file in files
        for call in nodes(file, ast.Call)
        if (name := getattr(call.func, "attr", getattr(call.func, "id", ""))) in position and len(call.args) > 1
    )
    written = {node.value for file in files for node in nodes(file, ast.Constant)}
    assert {code.value for code in codes if isinstance(code, ast.Constant)} <= WAIT_CODES.keys() <= written


def test_what_a_plugin_may_import_is_there():
    public = [
        *(f"core.model.{name}" for name in ("machines", "outcomes", "reports", "requests")),
        *(f"backends.{name}" for name in ("protocol", "marks", "user_data", "failures")),
        *("hosts.protocol", "spec.settings", "spec.desired", "spec.facts", "errors"),
    ]
    for name in public:
        assert import_module(f"reconciler.{name}") and f"`{name}`" in ARCHITECTURE
    assert {"BackendContext", "BackendFacts", "Cloud", "Engine"} <= set(reconciler.__all__)
    assert [getattr(reconciler, name).__name__ for name in reconciler.__all__] == reconciler.__all__


def test_every_path_on_the_architecture_page_exists():
    paths = re.findall(r"`((?:core|loop|spec|backends|state)/[\w/]*(?:\.py)?)`", ARCHITECTURE)
    assert paths and [path for path in paths if not (SOURCE / path).exists()] == []


def test_reading_the_backends_facts_imports_no_sdk():
    sdks = {"boto3", "google.cloud.compute_v1", "kubernetes", "paramiko"}
    code = f"import sys, reconciler.backends.registry; print({sdks} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
