import functools
import math

import pytest

import plugrad as pg
from plugrad.backends.conformance.table import rows_of, sample_families
from tests.fuzz.programs import OPERATIONS, SHAPE, TRANSFORMS, drawn
from tests.fuzz.run import check, check_slope

pytestmark = pytest.mark.extended

# These appear only as a graph is built for a backend, move data between cells and devices, or
# matter only to derivatives at a kink or a tie.
# The last takes an array of many thousand rows; the compiler's fuzzer has those. An adaptive
# solver's finite differences are only as good as its tolerance.
PLUMBING = {
    "ode_gradient",
    "ode_solution",
    "furthest",
    "size",
    "call",
    "run_branch",
    "run_loop",
    "straight_through",
    "tangent_at_kink",
    "tilt",
    "transfer",
    "long_sum",
}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_backends_and_jit_agree(seed, backend):
    check(seed, [backend])


@pytest.mark.parametrize("seed", range(3, 40))
def test_derivatives_agree_with_finite_differences(seed):
    check(seed)


@pytest.mark.parametrize("steepness", [1, 1e6])
def test_finite_differences_catch_a_wrong_slope(steepness):
    def along(step):
        return math.sin(steepness * step)

    check_slope(steepness, along)
    with pytest.raises(AssertionError, match="finite differences give"):
        check_slope(1.001 * steepness, along)


def test_a_jump_is_a_failure_and_not_too_steep():
    with pytest.raises(AssertionError, match="finite differences give"):
        check_slope(1.0, lambda step: step + (step > 0))


def ops_in(graph):
    for equation in graph.walk():
        yield equation.op.name
        if equation.op.decomposition and not equation.plan.subgraphs:
            yield from ops_in(equation.plan.decomposition)


def test_the_programs_draw_on_every_op():
    families = set(sample_families()) - {"plugins", "distributed"}
    unused = {row.op for family in families for row in rows_of(family)}
    for step in [*OPERATIONS, drawn, *(functools.partial(t, pg.sin) for t in TRANSFORMS)]:
        both = pg.value_and_grad(lambda x, step=step: step(x, 2 * x).sum())
        unused -= set(ops_in(pg.jit(both).graph(pg.ones(SHAPE))))
    # What rounds has no finite differences. The layers' fuzzer has those ops.
    assert {op for op in unused if not op.startswith(("round_to", "rounded_", "half_"))} == PLUMBING
