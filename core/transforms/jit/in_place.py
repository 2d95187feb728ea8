"""Calls that update large tensors where they lie: weights, optimizer state, a cache of keys."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from plugrad.engine.graph.executable import Executable
from plugrad.engine.graph.ir import Graph
from plugrad.transforms.jit.replay import Wiring

MIN_BYTES = 2**16  # a smaller tensor is as quick to copy


@dataclasses.dataclass(frozen=True)
class Compiled:
    """A function of arrays, and the positions of the inputs that it overwrites."""

    run: Executable
    overwritten: Sequence[int] = ()


def replaced_inputs(graph: Graph, wiring: Wiring) -> dict[int, int]:
    """For each output that is the next value of a large tensor, the input that is its last."""
    positions = {origin: position for position, origin in enumerate(wiring.origins)}
    return {
        output: positions[target]
        for output, ((_, target, _), spec) in enumerate(
            zip(wiring.sinks, graph.output_specs, strict=True)
        )
        if target in positions and not target.of_grad and spec.nbytes >= MIN_BYTES
    }


def compile_in_place(graph: Graph, candidates: Mapping[int, int]) -> Compiled | None:
    """See `Backend.compile_in_place`."""
    compiled = graph.equations[0].plan.device.backend.compile_in_place(graph, candidates)
    return Compiled(*compiled) if compiled else None


def compile_whole(graph: Graph, candidates: Mapping[int, int]) -> Compiled:
    """In place if there are `candidates` and the backend can, and else in the usual way."""
    in_place = compile_in_place(graph, candidates) if candidates and graph.equations else None
    return in_place or Compiled(graph.compiled)
