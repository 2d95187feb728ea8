"""One call of a traced function, as generated Python: read the cells, run the graph, commit.

A small training step takes a few microseconds of native code. Looping over its cells would take
several times that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from plugrad.engine import context
from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell
from plugrad.engine.graph.codegen import Source
from plugrad.engine.graph.ir import Graph
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor

History = Literal["computed", "leaf", "same"] | None
"""What the tape knew of a result: it has a history, is a new leaf, or is where it was before."""


class Origin(NamedTuple):
    """Where an input of the graph comes from: a cell's value, or that of its `.grad`."""

    cell: int
    of_grad: bool = False


class Sink(NamedTuple):
    """Where an output of the graph goes.

    | `kind` | It becomes |
    |---|---|
    | returned | a new tensor for the caller |
    | value | the value of `cell` |
    | grad value | the value of the tensor that is the `.grad` of `cell` already |
    | grad | a new tensor, as the `.grad` of `cell` |
    | escapee | the value of `cell`, which the trace made and stored outside |
    """

    kind: Literal["returned", "value", "grad value", "grad", "escapee"]
    cell: int
    history: History


@dataclasses.dataclass
class Wiring:
    """How a graph is tied to cells. Those are numbered: the tensor arguments, then `cells`."""

    arity: int
    origins: list[Origin]  # for the graph's first inputs; the captured values follow
    sinks: list[Sink]
    cleared_grads: list[int]


def unchanged(cells: Sequence[Cell]) -> Callable[[], bool]:
    """A quick test that each cell still has the very spec, leaf and hooks that it has now."""
    source, tests = Source(), ["True"]
    name = source.name
    for cell in cells:
        value, kind = cell._value, history(cell._value, cell)
        if kind == "computed":  # holding on to its node would keep its history alive
            return lambda: False
        leaf = value.node if kind else None
        tests += [
            f"(v := {name(cell)}._value).spec is {name(value.spec)}",
            f"v.node is {name(leaf)}",
        ]
        if leaf is not None:
            tests.append(f"v.node.hooks is {name(leaf.hooks)}")
    source.lines.append(f"return {' and '.join(tests)}")
    return source.function()


def replayer(
    graph: Graph,
    wiring: Wiring,
    cells: Sequence[Cell],
    captured: Sequence[Value],
    run: Callable[..., Sequence[Any]],
    on_arrays: bool,
) -> Callable[..., list[Tensor]]:
    """A function from the tensor arguments to the returned tensors.

    With `on_arrays`, `run` maps the graph's input arrays to its output arrays. Otherwise it maps
    a list of values, and a list of the cells that will hold the outputs, to values.
    """
    source = Source()
    name, add = source.name, source.lines.append
    arguments = [f"a{number}" for number in range(wiring.arity)]
    known = [*arguments, *map(name, cells)]
    new = name(object.__new__)
    add(f"scope = {name(context.ROOT) if on_arrays else name(context.current) + '().scope'}")

    holders, stores = [], [f"{known[cell]}._grad = None" for cell in wiring.cleared_grads]
    for position, (kind, cell, _) in enumerate(wiring.sinks):
        holder = known[cell] if kind in ("value", "escapee") else f"t{position}"
        if kind == "grad value":
            add(f"{holder} = {known[cell]}._grad")
        elif kind in ("returned", "grad"):
            add(f"{holder} = {new}({name(Tensor)})")
            add(f"{holder}._scope = scope; {holder}._grad = {holder}._place = None")
        if kind == "grad":
            stores.append(f"{known[cell]}._grad = {holder}")
        elif kind == "escapee":
            stores.append(f"{holder}._scope = scope")
        stores.append(f"{holder}._value = v{position}")
        holders.append(holder)

    inputs = [f"{known[cell]}{'._grad' * of_grad}._value" for cell, of_grad in wiring.origins]
    inputs += map(name, captured)
    values = [f"v{position}" for position in range(len(holders))]
    if on_arrays:
        arrays = [f"o{position}" for position in range(len(holders))]
        add(f"[{', '.join(arrays)}] = {name(run)}({', '.join(f'{x}.data' for x in inputs)})")
        for v, array, holder, spec, sink in zip(
            values, arrays, holders, graph.output_specs, wiring.sinks, strict=True
        ):
            node = f"{holder}._value.node" if sink.history == "same" else "None"
            add(f"{v} = {new}({name(Value)}); {v}.data = {array}; {v}.spec = {name(spec)}")
            add(f"{v}.node = {node}; {v}.level = None")
    else:
        add(f"[{', '.join(values)}] = {name(run)}([{', '.join(inputs)}], [{', '.join(holders)}])")

    returned = [h for h, sink in zip(holders, wiring.sinks, strict=True) if sink.kind == "returned"]
    # Python takes signals only at calls and loops, so Ctrl-C cannot land among the stores.
    add("; ".join([*stores, f"return [{', '.join(returned)}]"]))
    return source.function(arguments)
