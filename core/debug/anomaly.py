"""`detect_anomaly`: stopping at the first NaN."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from plugrad.engine import context
from plugrad.engine.autodiff.forward import Tangent
from plugrad.engine.autodiff.node import Node, Output
from plugrad.engine.caller import users_line
from plugrad.engine.dispatch import bind
from plugrad.engine.graph.evaluate import run
from plugrad.engine.spec import NOWHERE

if TYPE_CHECKING:
    from plugrad.engine.graph.ir import Graph
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params
    from plugrad.engine.value import Value


class Watcher:
    """Stands in for `bind` and for each backward step, and looks at what they return.

    It looks at whole ops and whole rules, as these may make a NaN inside and then discard it.
    """

    def __init__(self) -> None:
        self._origins: dict[int, str] = {}  # the line that made each node, by rank

    def bind(self, op: Op, values: Sequence[Value], params: Params) -> list[Value]:
        with context.changed(watcher=None):
            results = bind(op, values, params)
        origin = users_line()
        line = f"{origin}\n    {origin.text}"
        for layer in (layer for value in results for layer in value.layers()):
            if isinstance(node := layer.node, Node):
                self._origins.setdefault((node.source if type(node) is Output else node).rank, line)
        if _has_nan(results) and not _has_nan(values):
            raise FloatingPointError(f"{op.name} made a NaN, at {line}")
        if _has_nan(_tangents(results)) and not _has_nan([*values, *_tangents(values)]):
            raise FloatingPointError(f"the derivative of {op.name} made a NaN, at {line}")
        return results

    def pull(
        self, node: Node, graph: Graph, cotangents: list[Value], saved: Sequence[Value]
    ) -> list[Value]:
        with context.changed(watcher=None):
            gradients = run(graph, [*cotangents, *saved])
        if _has_nan([*gradients, *_tangents(gradients)]) and not _has_nan(cotangents):
            assert node.pullback is not None
            line = self._origins.get(node.rank, "a line that ran outside detect_anomaly")
            name = node.pullback.plan.op.name
            raise FloatingPointError(f"the gradient of {name} made a NaN. That op ran at {line}")
        return gradients


def _tangents(values: Iterable[Value]) -> Iterator[Value]:
    for layer in (layer for value in values for layer in value.layers()):
        if isinstance(layer.node, Tangent):
            yield layer.node.value
            yield from _tangents([layer.node.value])


def _has_nan(values: Iterable[Value]) -> bool:
    for value in values:
        *_, bare = value.layers()
        if bare.spec.inexact:
            device = bare.spec.device
            data = bare.data if device is NOWHERE else device.backend.to_numpy(bare.data)
            if np.isnan(data).any():
                return True
    return False


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the first op or derivative that makes a NaN.

    The error names the op and your line that called it. This is slow, and turns `jit` off.
    It is a context manager or a decorator, for this thread only.

    >>> with pg.detect_anomaly():  # doctest: +ELLIPSIS
    ...     pg.log(pg.tensor(-1.0))
    Traceback (most recent call last):
    FloatingPointError: log made a NaN, at ...
    """
    with context.changed(watcher=Watcher()):
        yield
