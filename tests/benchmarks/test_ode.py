import numpy as np

from benchmarks import ode


def test_a_solver_gets_the_loosest_tolerance_that_is_accurate_enough():
    call, figures = ode.loosest(lambda rtol: lambda: [np.array([1 + 9 * rtol])], np.ones(1))
    assert figures["rtol"] == max(x for x in ode.TOLERANCES if 9 * x <= ode.ACCURACY)
    assert call()[0] == 1 + 9 * figures["rtol"]


def test_a_solver_that_stays_wrong_is_not_timed():
    assert ode.loosest(lambda rtol: lambda: [np.array([1.1])], np.ones(1))[0] is None
