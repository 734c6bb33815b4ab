"""An account of its own on the one moto server that a test process runs."""

import functools
import itertools
import logging
import threading

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import ClientError
from moto.ec2.models import ec2_backends
from moto.server import ThreadedMotoServer

from tests.testbed.aws.wire import AwsError

_numbers = itertools.count(100000000001)
_lock = threading.Lock()
_calling = threading.local()


@functools.cache
def _server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return "http://{}:{}".format(*server.get_host_and_port()), boto3.Session("testing", "testing")


@functools.cache
def _client(region):
    url, session = _server()
    client = session.client("ec2", region, endpoint_url=url, config=Config(retries={"total_max_attempts": 1}))
    client.meta.events.register("before-sign", _name_account)
    return client


def _name_account(request, **_):
    request.headers["x-moto-account-id"] = _calling.account


class MotoAccount:
    def __init__(self):
        self.id = str(next(_numbers))

    def call(self, region, action, **params):
        with _lock:
            client = _client(region)
        _calling.account = self.id
        try:
            return getattr(client, xform_name(action))(**params)
        except ClientError as error:
            details, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise AwsError(details["Code"], details["Message"], status) from None

    def discard(self):
        ec2_backends.pop(self.id, None)
