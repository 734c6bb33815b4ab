"""What a run's jobs need from git."""

from dataclasses import replace

from reconciler.core.derived.job_specs import checkout_of
from reconciler.core.derived.memo import once_per_commit
from reconciler.core.model.records import RunRecord
from reconciler.core.model.requests import Checkout, Code, FileSet
from reconciler.spec.desired import Desired
from reconciler.spec.runs import Run


@once_per_commit
def file_set_of(desired: Desired, name: str) -> FileSet | None:
    target = f"run/{name}"
    if target not in desired.files:
        return None
    from reconciler.spec.checks.files import repository_path  # a commit from the cache needs none of the checks

    file = desired.origins[target].file
    entries = tuple((repository_path(file, one.local_path), one.path) for one in desired.runs[name].files)
    return FileSet(desired.trials[name].commit if name in desired.trials else desired.commit, entries)


def wherever_placed(checkout: Checkout) -> Checkout:
    """Runs that put one clone in different places share it."""
    return replace(checkout, path=".", if_exists="error")


def code_of(desired: Desired, run: Run, record: RunRecord) -> list[Code]:
    """Less whatever has no commit yet."""
    checkout = checkout_of(run, record)
    both = (file_set_of(desired, run.name), checkout and wherever_placed(checkout))
    return [code for code in both if code and code.commit]
