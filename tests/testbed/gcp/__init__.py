"""A small, strict Compute Engine on loopback, for Google's real client to talk to."""

from tests.testbed.gcp.harness import GcpHarness

__all__ = ["GcpHarness"]
