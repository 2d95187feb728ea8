"""Python runs this at start-up, so that a process which a test starts has the simulator too."""

from tests.backends.cupy import simulator

simulator.install()
