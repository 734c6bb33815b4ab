"""A project whose commands skip the slow imports, for tests that run many."""

from tests.testbed.project import Project
from tests.testbed.team import Command


class ForkedProject(Project):
    """Its `run` reaches loopback only. `start` still makes a whole new process."""

    def run(self, *arguments, code=0, env=None, stdin=""):
        return Command(self, arguments, env, stdin).finish(code)

    def apply_later(self, seconds, *arguments):
        """As if that much time had passed."""
        return Project.run(self, "apply", "--yes", *arguments, env={"TEST_CLOCK_AHEAD": str(seconds)})
