"""Probes a service, on a host that has no better client. Hosts may have any Python 3."""

import http.client
import json
import socket
import sys


def connects(address: str, port: str, published: str) -> bool:
    with socket.create_connection((address, int(port)), timeout=5) as connection:
        if not published:
            return True
        connection.settimeout(0.5)
        try:
            return connection.recv(1) != b""
        except socket.timeout:  # noqa: UP041
            return True


def answers() -> bool:
    with open("request.json") as file:
        request = json.load(file)
    connection = http.client.HTTPConnection(request["address"], request["port"], timeout=request["timeout"])
    body = None if request["body"] is None else request["body"].encode()
    headers = {name: value.encode() for name, value in request["headers"]}
    connection.request(request["method"], request["path"], body, headers)
    return 200 <= connection.getresponse().status < 300


if __name__ == "__main__":
    sys.exit(not (connects(*sys.argv[2:]) if sys.argv[1] == "tcp" else answers()))
