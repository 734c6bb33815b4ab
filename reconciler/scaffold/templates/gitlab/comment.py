"""Keeps one comment on a merge request up to date with the plan. Written by `reconciler init --ci gitlab`.

A job's own token cannot comment, so this needs PLAN_COMMENT_TOKEN. Any branch can read that variable: make it a
project token with the `api` scope and the Reporter role, no more.
"""

import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen


def call(method: str, path: str, body: str | None = None) -> Any:
    request = Request(
        os.environ["CI_API_V4_URL"] + path,
        method=method,
        data=None if body is None else json.dumps({"body": body}).encode(),
        headers={"PRIVATE-TOKEN": os.environ["PLAN_COMMENT_TOKEN"], "Content-Type": "application/json"},
    )
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def comment(plan: str) -> None:
    marker = plan.partition("\n")[0]
    author = call("GET", "/user")["id"]
    notes = "/projects/{CI_MERGE_REQUEST_PROJECT_ID}/merge_requests/{CI_MERGE_REQUEST_IID}/notes".format_map(os.environ)
    pages = (call("GET", f"{notes}?per_page=100&page={page}") for page in itertools.count(1))
    for note in itertools.chain.from_iterable(itertools.takewhile(bool, pages)):
        if note["author"]["id"] == author and note["body"].startswith(marker):
            call("PUT", f"{notes}/{note['id']}", plan)
            return
    call("POST", notes, plan)


def main(path: Path) -> None:
    plan = path.read_text(encoding="utf-8") if path.exists() else ""
    print(plan or "There is no plan to show.")
    if not os.environ.get("PLAN_COMMENT_TOKEN"):
        print("Set PLAN_COMMENT_TOKEN to have the plan posted as a comment.")
    elif plan:
        comment(plan)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
