"""A fake AWS on loopback: moto's server, behind a layer that adds what moto lacks and refuses what EC2 refuses."""

from tests.testbed.aws.harness import AwsHarness

__all__ = ["AwsHarness"]
