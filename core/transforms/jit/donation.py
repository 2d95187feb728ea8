"""Calls that update large tensors where they lie: weights, optimizer state, a cache of keys."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from plugrad.engine.graph.executable import Executable, for_backends, link
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.resizing import wrapped
from plugrad.transforms.jit.replay import Wiring

MIN_BYTES = 2**16  # a smaller tensor is as quick to copy


class Compiled(NamedTuple):
    """A function of arrays, and the positions of the inputs that it overwrites."""

    run: Executable
    overwritten: Sequence[int] = ()


def compile_step(graph: Graph, wiring: Wiring) -> Any:
    """A `Compiled`, or for a graph with free sizes a `Resizable` that gives one."""
    return for_backends(graph, functools.partial(_compile, wiring))


def _compile(wiring: Wiring, graph: Graph) -> Any:
    candidates = _replaced_inputs(graph, wiring)
    if candidates and graph.equations:
        found: Any = graph.equations[0].plan.device.backend.compile_in_place(graph, candidates)
        if found is not None:
            return wrapped(found, Compiled._make)
    return wrapped(graph.compiled if graph.symbols is None else link(graph, native=True), Compiled)


def _replaced_inputs(graph: Graph, wiring: Wiring) -> dict[int, int]:
    """For each output that is the next value of a large tensor, the input that is its last."""
    positions = {origin: position for position, origin in enumerate(wiring.origins)}
    return {
        output: positions[target]
        for output, ((_, target, _), spec) in enumerate(
            zip(wiring.sinks, graph.output_specs, strict=True)
        )
        if target in positions and not target.of_grad and spec.nbytes >= MIN_BYTES
    }
