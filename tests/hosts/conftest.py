from tests.hosts.jobs import rig, rigs

__all__ = ["rig", "rigs"]
