"""The generated script, against a stand-in for GitLab's notes API."""

import json
import subprocess
import sys

import pytest
from werkzeug.wrappers import Response

from tests.scaffold.test_pipelines import generate
from tests.scaffold.tools import write
from tests.testbed.web import WebServer

NOTES = "/projects/3/merge_requests/7/notes"
PLAN = "<!-- marker -->\nnew é\n"
US, SOMEONE = {"id": 1}, {"id": 2}


class GitLab(WebServer):
    """Serves one note to a page."""

    def answer(self, request):
        if request.headers["PRIVATE-TOKEN"] != "token":
            return Response(status=401)
        if self.is_write(request):
            self.posted.append((request.method, request.path, request.json["body"]))
            return Response("{}")
        page = int(request.args.get("page", 1))
        return Response(json.dumps(US if request.path == "/user" else self.notes[page - 1 : page]))


@pytest.fixture
def comment(tmp_path):
    _, script = write(tmp_path, generate("gitlab"))

    def comment(notes, token="token", plan=PLAN):
        server.notes, server.posted = notes, []
        (tmp_path / "plan.md").write_text(plan, encoding="utf-8")
        environment = {
            "CI_API_V4_URL": server.url,
            "CI_MERGE_REQUEST_PROJECT_ID": "3",
            "CI_MERGE_REQUEST_IID": "7",
            "PLAN_COMMENT_TOKEN": token,
        }
        subprocess.run([sys.executable, "-IS", script, tmp_path / "plan.md"], env=environment, check=True)
        return server.posted

    with GitLab() as server:
        yield comment


def test_the_plan_is_posted_once_and_then_updated(comment):
    others = [{"id": 4, "author": SOMEONE, "body": PLAN}, {"id": 5, "author": US, "body": "coverage"}]
    assert comment(others) == [("POST", NOTES, PLAN)]
    assert comment([*others, {"id": 6, "author": US, "body": "<!-- marker -->\nold"}]) == [("PUT", f"{NOTES}/6", PLAN)]


def test_nothing_is_posted_without_a_token_or_a_plan(comment):
    assert comment([], token="") == comment([], plan="") == []
