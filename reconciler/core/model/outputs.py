"""What a task made, and where it is kept. See docs/reference/outputs.md."""

from collections.abc import Mapping
from dataclasses import field

from reconciler.core.model.frozen import immutable

Metric = bool | int | float | str | None
# By the name in `inputs`, a digest of the content.
InputDigests = tuple[tuple[str, str], ...]


@immutable
class Output:
    """One file or folder in the artifact store."""

    path: str  # as in `outputs`
    digest: str  # of its names, kinds and bytes, and of no time or owner
    size: int  # bytes
    store: str  # where it was put, which a later edit of `artifacts` does not change
    rank: int = 0
    archive_size: int = 0  # bytes in the store


@immutable
class Placed:
    """An output to be put at `folder`/`output.path`, over whatever is there by then."""

    folder: str  # relative; empty for none
    output: Output


@immutable
class InputSet:
    """What one name in `inputs` stood for. It is kept for as long as a run may start a job with it."""

    placed: tuple[Placed, ...]


@immutable
class Provenance:
    """What made an output."""

    run: str
    attempt: int  # counted over all of the run's submissions
    commit: str
    sweep: str | None = None
    matrix: Mapping[str, str] = field(default_factory=dict)
    inputs: InputDigests = ()
    # Shows `prune` which state had it stored, and how far that had got. Two may share a store and a name.
    token: str = field(default="", compare=False)


@immutable
class Stored:
    """All that one job left is whole in the store. A path that it did not leave has no `Output`."""

    provenance: Provenance
    outputs: tuple[Output, ...] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # the top-level scalars of its `metrics.json`
    metrics_error: str | None = None
    warnings: tuple[str, ...] = ()  # of what was left out


@immutable
class Moving:
    """A transfer goes on by itself."""

    progress: int  # any count that grows while it does, such as bytes packed and sent


@immutable
class Transfer:
    """How far the storing of a job's outputs has come."""

    moved_at: float  # when it began, or was last seen to have come further
    progress: int = 0
    stalled_at: float | None = None  # the last try since then
    error: str | None = None  # of that try


@immutable
class StoreRequest:
    """Its outcome is `Done` with a `Stored`, with a `Moving`, or with an `Unreadable` if no copy is left."""

    paths: tuple[str, ...]
    provenance: Provenance
    only_look: bool = False  # its machine is out of reach, so only what the store has already can count
