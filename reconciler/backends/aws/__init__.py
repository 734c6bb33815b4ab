"""Machines and volumes on Amazon EC2."""

from reconciler.backends.aws.cloud import AwsCloud
from reconciler.backends.protocol import BackendContext, Cloud


def create(context: BackendContext) -> Cloud:
    return AwsCloud(context)
