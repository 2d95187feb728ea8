"""Power series and continued fractions as loops, and how such loops are differentiated."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import plugrad as pg
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor

Formula = Callable[..., Tensor]

MAX_TERMS = 25_000
NEGLIGIBLE = 2.0**-60  # below rounding, as derivatives converge a little later than values


def power_series(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The sum of `coefficients[k] * x ** k`, by Horner's rule."""
    rows = pg.asarray(coefficients, x.dtype, device=x.device)
    return pg.scan(lambda total, c: (total * x + c, None), pg.zeros_like(x), rows, reverse=True)[0]


def continued_fraction(
    first: Tensor, terms: Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
) -> Tensor:
    """b₀ + c₁a₁ / (b₁ + c₂a₂ / (b₂ + ...)) by Steed's method, or NaN if it does not converge.

    `first` is b₀, and `terms(m)` gives (c, a, b). A factor c that is zero ends the fraction but
    not its derivatives, so the test for convergence counts each c as at least 1.
    """

    def is_unsettled(total: Tensor, bound: Tensor) -> Tensor:
        return bound > NEGLIGIBLE * pg.abs(total)

    def goes_on(state: tuple[Tensor, ...]) -> Tensor:
        m, total, bound, *_ = state
        return (m <= MAX_TERMS) & pg.any(is_unsettled(total, bound))

    def add_term(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        m, total, bound, change, ratio = state
        c, a, b = terms(m)
        next_ratio = 1 / (b + c * a * ratio)  # of one convergent's denominator to the next
        shrinkage = a * next_ratio * pg.where(m == 1, 1, -ratio)
        change = change * c * shrinkage
        bound = bound * pg.maximum(pg.abs(c), 1) * pg.abs(shrinkage)
        return m + 1, total + change, pg.stop_gradient(bound), change, next_ratio

    one, ones = pg.ones((), first.dtype, device=first.device), pg.ones_like(first)
    # The first term is always taken, however large b₀ is.
    start = add_term((one, first, ones, ones, pg.zeros_like(first)))
    _, total, bound, *_ = pg.while_loop(goes_on, add_term, start)
    return total * pg.where(is_unsettled(total, bound), math.nan, 1.0)


def one_graph_per_shape(formula: Formula) -> Formula:
    """Decorate a pure elementwise formula, so that calls with one shape share one graph.

    A loop that was traced afresh would also be compiled and differentiated afresh.
    """

    @functools.lru_cache(maxsize=64)
    def graph(*specs: Spec) -> Graph:
        return trace_pure(lambda *operands: [formula(*operands)], specs)

    @functools.wraps(formula)
    def apply(*operands: Tensor) -> Tensor:
        tensors = pg.broadcast_arrays(*operands)
        return evaluate(graph(*(x._spec for x in tensors)), tensors)[0]

    return apply


def looping(formula: Formula) -> Formula:
    """Decorate an elementwise formula that loops, so that no derivative has to keep its steps.

    The Jacobian of such a formula is diagonal: one forward pass gives a whole partial derivative.
    That is a looping formula in its turn, so both modes work to any order.
    """
    return one_graph_per_shape(functools.partial(_with_partials, formula))


@functools.cache
def partial_of(formula: Formula, position: int) -> Formula:
    """The derivative of an elementwise formula by one of its operands."""

    def partial(*operands: Tensor) -> Tensor:
        def moved(x: Tensor) -> Tensor:
            return formula(*operands[:position], x, *operands[position + 1 :])

        return pg.jvp(moved, (operands[position],), (pg.ones_like(operands[position]),))[1]

    return partial


@pg.custom_jvp(nondiff_argnums=0)
def _with_partials(formula: Formula, *operands: Tensor) -> Tensor:
    return formula(*operands)


@_with_partials.defjvp
def _push(
    formula: Formula, operands: Sequence[Tensor], tangents: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    first, *others = (
        tangent * _with_partials(partial_of(formula, position), *operands)
        for position, tangent in enumerate(tangents)
    )
    return _with_partials(formula, *operands), sum(others, first)
