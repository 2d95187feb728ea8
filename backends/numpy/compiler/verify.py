"""Checks on a schedule. `PLUGRAD_VERIFY=1` runs them."""

from __future__ import annotations

from plugrad.backends.numpy.compiler.kernel import stored_dtype
from plugrad.backends.numpy.compiler.schedule import Schedule


def verify_schedule(schedule: Schedule) -> None:
    stages = [stage for phase in schedule.phases for stage in phase]
    for argument in (a for s in stages for k in (*s.setup, *s.kernels) for a in k.arguments):
        if argument.element != stored_dtype(argument.buffer):
            raise AssertionError(
                f"a kernel takes {stored_dtype(argument.buffer)} for {argument.element}"
            )
