"""One function at many sizes, which `jit` serves from one trace. NumPy says what to expect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.comparison import expect
from plugrad.backends.conformance.rules import Rules, Wrap, noting
from plugrad.backends.conformance.table import Draw

CHECKS = Rules()
# The second length frees the axis. Later ones cross a compiler's buckets, and one comes back.
LENGTHS = (4, 6, 1, 70, 0, 3, 6)
_traces: list[None] = []  # not in a closure, which `jit` would guard


def at_each_length(
    wrap: Wrap,
    function: Callable[..., Sequence[pg.Tensor]],
    reference: Callable[..., Sequence[Any]],
    shapes: Callable[[int], Sequence[tuple[int, ...]]],
) -> None:
    """Operands are small integers, so that float32 is exact in any order."""

    def counted(*operands: pg.Tensor) -> Sequence[pg.Tensor]:
        pg.while_tracing(_traces.append, None)
        return function(*operands)

    run, draw = wrap(counted), Draw()
    for call, length in enumerate(LENGTHS):
        arrays = [draw.integers(-3, 4, *shape).astype("float32") for shape in shapes(length)]
        _traces.clear()
        with noting("lengths", LENGTHS[: call + 1]):
            results = run(*map(pg.tensor, arrays))
            for result, expected in zip(results, reference(*arrays), strict=True):
                expect(result, expected, "float32")
            if run is not counted and call > 1 and length > 1 and _traces:
                raise AssertionError("it was traced again: something took a free size as an int")


@CHECKS.both_ways
def free_sizes(wrap: Wrap) -> None:
    """Two axes may change. A size may be a shape, a slice's end, a range's end or an operand."""

    def program(xp: Any, x: Any, y: Any) -> list[Any]:
        rows, columns = x.shape[0], y.shape[0]
        table = x @ y.T + xp.arange(rows, dtype=x.dtype)[:, None]
        joined = xp.concat([y[1:], x[::-1]])
        return [
            table.T.reshape(rows * columns) * rows,
            table.max(1),
            joined.sum(0),
            y[xp.arange(rows) + 1] + y[columns - 2 :].sum(),
        ]

    at_each_length(
        wrap,
        lambda x, y: program(pg, x, y),
        lambda x, y: program(np, x, y),
        lambda n: [(n, 2), (2 * n + 3, 2)],
    )


@CHECKS.both_ways
def free_sizes_in_gradients(wrap: Wrap) -> None:
    """A gradient sums over an axis of any length, and has the length of its own operand."""

    def loss(x: pg.Tensor, w: pg.Tensor, bias: pg.Tensor) -> pg.Tensor:
        return pg.square(x @ w + bias).sum() / 2 + x[::-1, 0].sum()

    def by_hand(x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        y = x @ w + bias
        return [y @ w.T + [1, 0], x.T @ y, y.sum(0)]

    at_each_length(wrap, pg.grad(loss, (0, 1, 2)), by_hand, lambda n: [(n, 2), (2, 5), (5,)])


@CHECKS.both_ways
def free_sizes_in_loops(wrap: Wrap) -> None:
    """A `scan` takes as many steps as its operand has rows."""

    def running_totals(x: pg.Tensor) -> Sequence[pg.Tensor]:
        return pg.scan(lambda total, row: (total + row, total), pg.zeros(2, "float32"), x)

    at_each_length(wrap, running_totals, lambda x: [x.sum(0), x.cumsum(0) - x], lambda n: [(n, 2)])
