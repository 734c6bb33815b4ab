"""Compute Engine's conventions: errors, bodies, filters and HTTP."""

import json
import re
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from google.protobuf.json_format import ParseError

LINK = "https://www.googleapis.com/compute/v1/"
NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"


class ApiError(Exception):
    """`reason` is spelt `quotaExceeded` in an answer, and `QUOTA_EXCEEDED` in an operation."""

    def __init__(self, status, reason, message):
        super().__init__(message)
        self.status, self.reason, self.message = status, reason, message

    def answer(self):
        errors = [{"domain": "global", "reason": self.reason, "message": self.message}]
        return {"error": {"code": self.status, "message": self.message, "errors": errors}}


@dataclass
class Call:
    project: str
    scope: str  # `global`, `zones/Z`, `regions/R` or `aggregated`
    collection: str
    name: str | None
    query: dict
    body: dict

    @property
    def place(self):
        return leaf(self.scope)

    @property
    def folder(self):
        return f"projects/{self.project}/{self.scope}/{self.collection}"

    @property
    def path(self):
        return f"{self.folder}/{self.name or self.body.get('name')}"


def leaf(link):
    return link.rpartition("/")[2]


def require(condition, message):
    if not condition:
        raise ApiError(400, "invalid", message)


def not_found(path):
    return ApiError(404, "notFound", f"The resource '{path}' was not found")


def check_labels(labels):
    require(len(labels) <= 64, "Invalid value for field 'labels': more than 64")
    for key, value in labels.items():
        valid = re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) and re.fullmatch(r"[a-z0-9_-]{0,63}", value)
        require(valid, f"Invalid value for field 'labels': label '{key}' violates format constraints")


def check_message(kind, body):
    """Against the SDK's own type, which holds an enum's value as text and lists the choices beside it."""
    try:
        _check_enums(kind.from_json(json.dumps(body), ignore_unknown_fields=False))
    except ParseError as error:
        raise ApiError(400, "parseError", str(error)) from None


def _check_enums(message):
    kind = type(message)
    for name, field in kind.meta.fields.items():
        if name not in message:
            continue
        value = getattr(message, name)
        choices = getattr(kind, name.title().replace("_", ""), None)
        if isinstance(value, str) and hasattr(choices, "__members__"):
            require(value in choices.__members__, f"Invalid value for field '{name}': '{value}'")
        for item in value if field.repeated else [value]:
            if hasattr(type(item), "meta"):
                _check_enums(item)


def matches(resource, condition):
    """One comparison: `field = "text"` or `field eq "regular expression"`."""
    if not condition:
        return True
    parts = re.fullmatch(r'([\w.-]+) (=|eq) "([^"]*)"', condition)
    require(parts, f"Invalid value for field 'filter': '{condition}'. Invalid list filter expression.")
    value = resource
    for key in parts[1].split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value is not None and (value == parts[3] if parts[2] == "=" else re.fullmatch(parts[3], value))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            status, answer = 200, self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), body)
        except ApiError as error:
            status, answer = error.status, json.dumps(error.answer())
        except ConnectionAbortedError:
            self.close_connection = True
            return
        data = answer.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *arguments):
        pass
