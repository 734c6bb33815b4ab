from tests.testbed.namespaces import network
from tests.testbed.rack import rack
from tests.testbed.sshd import ssh_hosts
from tests.testbed.team import aws, team

__all__ = ["aws", "network", "rack", "ssh_hosts", "team"]
