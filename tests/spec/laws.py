"""What holds of loading any files at all."""

from reconciler.backends.registry import BUILT_IN, find_facts
from reconciler.spec.checks.credentials import without_credentials
from reconciler.spec.parsed import dump_parsed, load_parsed
from reconciler.spec.snapshot import load_snapshot
from tests.spec.helpers import load_files


def checked(files):
    """Every problem has a place, and a result comes back the same from the state and from the cache."""
    loaded = load_files(files)
    for problem in loaded.problems:
        assert problem.file.startswith("desired") and problem.line >= 1
        assert problem.message.isprintable(), problem
    assert (loaded.desired is None) == any(problem.severity == "error" for problem in loaded.problems)
    if desired := loaded.desired:
        restored = load_snapshot(loaded.snapshot(), find_facts)
        cached = load_parsed(dump_parsed(loaded, desired), BUILT_IN).desired
        assert (restored.settings, cached.settings) == (without_credentials(desired.settings), desired.settings)
        for kind in ("fleets", "runs", "volumes", "gateways"):
            models = getattr(desired, kind)
            assert getattr(restored, kind) == {name: without_credentials(model) for name, model in models.items()}
            assert getattr(cached, kind) == models
    return loaded
