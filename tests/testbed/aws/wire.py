"""Turns AWS's HTTP requests into the dictionaries that boto3 was given, and answers back again."""

import functools
import json
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from moto.core.parse import EC2QueryParser
from moto.core.utils import get_service_model


class AwsError(Exception):
    def __init__(self, code, message="", status=400):
        super().__init__(message or code)
        self.code, self.status = code, status


class RawAnswer(Exception):
    """Raised to answer with this status and body, or with no body to hang up."""

    def __init__(self, status=200, body=None):
        self.status, self.body = status, body


@functools.cache
def operation(action):
    return get_service_model("ec2").operation_model(action)


def xml(name, shape, value):
    if shape.type_name == "structure":
        members = ((key, shape.members[key]) for key in value if key in shape.members and value[key] is not None)
        inner = "".join(xml(member.serialization.get("name", key), member, value[key]) for key, member in members)
    elif shape.type_name == "list":
        inner = "".join(xml(shape.member.serialization.get("name", "member"), shape.member, each) for each in value)
    elif isinstance(value, datetime):
        inner = value.isoformat()
    else:
        inner = str(value).lower() if isinstance(value, bool) else escape(str(value))
    return f"<{name}>{inner}</{name}>"


def decode(service, headers, body):
    if target := headers.get("X-Amz-Target"):
        return target.split(".")[-1], json.loads(body)
    form = dict(parse_qsl(body, keep_blank_values=True))
    return form["Action"], EC2QueryParser(operation(form["Action"])).parse({"values": form}) if service == "ec2" else {}


def encode(service, action, result):
    if service == "sts":
        fields = "".join(f"<{key}>{value}</{key}>" for key, value in result.items())
        return f"<{action}Response><{action}Result>{fields}</{action}Result></{action}Response>"
    if service != "ec2":
        return json.dumps(result)
    shape = operation(action).output_shape
    return xml(f"{action}Response", shape, result) if shape else f"<{action}Response/>"


def encode_error(service, error):
    detail = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if service == "sts":
        return f"<ErrorResponse>{detail}</ErrorResponse>"
    if service == "ec2":
        return f"<Response><Errors>{detail}</Errors><RequestID>0</RequestID></Response>"
    return json.dumps({"__type": error.code, "message": str(error)})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        _, _, region, service, *_ = self.headers["Authorization"].split(",")[0].split("/")
        action, params = decode(service, self.headers, body)
        try:
            status, text = 200, encode(service, action, self.server.answer(service, region, action, params))
        except AwsError as error:
            status, text = error.status, encode_error(service, error)
        except RawAnswer as raw:
            status, text = raw.status, raw.body
        if text is None:
            self.close_connection = True
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        """Requests are in the harness's ledger."""
