"""Nothing is sent twice, only what certainly was not sent is refused, and the key goes nowhere else."""

import socket
from http.server import BaseHTTPRequestHandler

import pytest

from reconciler.backends.failures import CallFailed
from reconciler.backends.http_api import HttpApi
from reconciler.core.model.outcomes import Refused, Unknown
from tests.testbed.web import RawServer

KEY = "dummy-key-0123456789"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        self.server.answer(self)

    do_GET = do_POST


def raw(text):
    return lambda handler: handler.wfile.write(text.encode())


def reply(status, body="", headers=""):
    return raw(f"HTTP/1.0 {status} Status\r\nContent-Length: {len(body)}\r\n{headers}\r\n{body}")


@pytest.fixture
def server(monkeypatch):
    server = RawServer(Handler, reply(200, "{}"))
    server.seen = []
    monkeypatch.setenv("BOXES_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("RECONCILER_BOXES_URL", f"{server.url}/v1/")
    yield server
    server.stop()


def post(**options):
    api = HttpApi("boxes", "http://127.0.0.1", lambda reply: Refused("invalid", reply.text))
    return api.json("POST", "/boxes", **options)


def failure(**options):
    with pytest.raises(CallFailed) as raised:
        post(**options)
    assert KEY[:12] not in str(raised.value) and raised.value.__cause__ is None
    return raised.value.outcome


def test_the_key_is_sent_even_if_netrc_has_a_login(server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert post() == {}
    assert server.seen == [("/v1/boxes", f"Bearer {KEY}")]


def test_a_reply_with_no_body_is_none(server):
    server.answer = reply(204)
    assert post() is None


UNCLEAR = {
    "hung up": raw(""),
    "cut short": raw("HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{"),
    "not HTTP": raw(f"{KEY}\r\n"),
    "not JSON": reply(200, f"<p>{KEY}"),
    "see other": reply(303, headers="Location: /elsewhere\r\n"),
    "send again": reply(307, headers="Location: /elsewhere\r\n"),
}


@pytest.mark.parametrize("answer", UNCLEAR)
def test_a_request_with_no_clear_answer_is_unknown_and_was_sent_once(server, answer):
    server.answer = UNCLEAR[answer]
    assert isinstance(failure(), Unknown) and len(server.seen) == 1


def test_a_silent_server_may_have_the_request(server):
    server.answer = lambda handler: handler.rfile.read()
    assert isinstance(failure(timeout=0.05), Unknown)


def test_a_refused_connection_certainly_had_no_effect(server, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RECONCILER_BOXES_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert failure().kind == "unavailable"


@pytest.mark.parametrize("status", [400, 429, 503])
def test_an_error_is_explained_in_one_line_without_the_key_and_not_tried_again(server, status):
    server.answer = reply(status, f"no such key:\n {KEY}", "Retry-After: 0\r\n")
    assert failure() == Refused("invalid", "no such key: ***") and len(server.seen) == 1


def test_a_long_message_is_not_cut_inside_the_key(server):
    server.answer = reply(400, "x" * 485 + KEY + "x" * 999)
    assert len(failure().message) == 500


@pytest.mark.parametrize("key", ["", f"{KEY}\nmore", f"{KEY}\u2026"])
def test_a_missing_or_mangled_key_is_named_and_nothing_is_sent(server, monkeypatch, key):
    monkeypatch.setenv("BOXES_API_KEY", key)
    assert failure() == Refused("denied", "set BOXES_API_KEY to your API key") and not server.seen


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "ftp://127.0.0.1:{}", "http://someone@127.0.0.1:{}"])
def test_an_endpoint_that_is_neither_https_nor_plainly_loopback_gets_nothing(server, monkeypatch, form):
    monkeypatch.setenv("RECONCILER_BOXES_URL", form.format(server.server_port))
    assert "RECONCILER_BOXES_URL must be" in failure().message and not server.seen
