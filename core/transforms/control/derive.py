"""What the rules of ops over subgraphs share: differentiating and batching a graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import plugrad as pg
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.batching import map_flat
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.indexing import gather
from plugrad.transforms.differentiate import or_zeros

Item = TypeVar("Item")
Flags = Sequence[bool]


def split(items: Sequence[Item], *counts: int) -> list[list[Item]]:
    """Consecutive runs of these lengths, then the rest."""
    ends = [0, *itertools.accumulate(counts), len(items)]
    return [list(items[start:end]) for start, end in itertools.pairwise(ends)]


def chosen(items: Iterable[Any], flags: Flags) -> list[Any]:
    """The flagged items."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Iterable[Item], flags: Flags) -> list[Item | None]:
    """The inverse of `chosen`, with None in the other places."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def present(derivatives: MaybeTensors) -> list[bool]:
    """Which derivatives are not symbolic zeros."""
    return [derivative is not None for derivative in derivatives]


def specs_of(tensors: Tensors) -> list[Spec]:
    return [x._spec.like() for x in tensors]


# A body cannot know whether the zeros that reach it come from a selection, outside or in an
# earlier step, so both derivatives below take them as masked.


def push_graph(
    graph: Graph, inputs: Tensors, tangents: MaybeTensors, active: Flags
) -> tuple[list[Tensor], list[Tensor]]:
    """The results of `graph`, and the tangents of the `active` ones."""
    outputs, pushed = forward.push(_function(graph), inputs, tangents, masked=True)
    return outputs, or_zeros(chosen(pushed, active), chosen(outputs, active))


def pull_graph(
    graph: Graph, inputs: Tensors, cotangents: MaybeTensors, wanted: Flags
) -> list[Tensor]:
    """The gradients of the `wanted` inputs of `graph`."""
    _, pull = reverse.linearize(_function(graph), inputs, wanted)
    return or_zeros(chosen(pull(cotangents, masked=True), wanted), chosen(inputs, wanted))


def map_graph(
    graph: Graph, inputs: Tensors, batched: Flags, size: int, force: Flags
) -> tuple[list[Tensor], list[bool]]:
    """`graph` over a batch. The results flagged in `force` get the batch axis in any case."""
    outputs, flags = map_flat(_function(graph), inputs, batched, size)
    return with_batch(outputs, flags, size, force), list(map(any, zip(flags, force, strict=True)))


def with_batch(tensors: Tensors, batched: Flags, size: int, force: Flags) -> list[Tensor]:
    """Give the batch axis to the tensors flagged in `force` that lack it."""
    return [
        pg.broadcast_to(x, (size, *x.shape)) if need and not has else x
        for x, has, need in zip(tensors, batched, force, strict=True)
    ]


def per_example(mask: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The examples of `x` where `mask` is set, and those of `y` elsewhere."""
    return pg.where(mask.to(x.device).reshape((mask.size, *[1] * (x.ndim - 1))), x, y)


def stand_in_for_idle(mask: Tensor, inputs: Tensors, batched: Flags) -> list[Tensor]:
    """Replace the examples outside `mask` by one inside it.

    A batch runs as a whole, but an example that is not meant to run might fail a check, loop
    for ever or have a NaN derivative.
    """
    if mask.size == 0:
        return list(inputs)
    busy = pg.argmax(mask.astype(pg.int32))
    return [
        per_example(mask, x, gather(x.detach(), busy.to(x.device))) if flag else x
        for x, flag in zip(inputs, batched, strict=True)
    ]


def _function(graph: Graph) -> Callable[..., Tensors]:
    return lambda *inputs: evaluate(graph, inputs)
