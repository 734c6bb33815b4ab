"""The file that `plan --out` writes and `apply FILE` reads. It holds no request, and so no secret."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from reconciler.core.admission.review import Review
from reconciler.errors import ReconcilerError
from reconciler.spec.fields.base import first_fault

FORMAT_VERSION = 1


def saved_text(review: Review, shown: dict[str, object]) -> str:
    document = {**shown, "format_version": FORMAT_VERSION, "review": asdict(review)}
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


def read_plan(path: Path) -> Review:
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise ReconcilerError(f"{path} was saved by a newer release (format {version}); upgrade, or plan again")
        return TypeAdapter(Review).validate_python(document["review"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ReconcilerError(
            f"{path} is not a plan saved by `plan --out` ({first_fault(error)}). "
            "To apply YAML, commit it and run `apply` with no file"
        ) from None
