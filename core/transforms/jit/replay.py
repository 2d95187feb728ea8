"""The usual call of a capture, outside any transform and off the tape, as generated Python.

A small training step takes a few microseconds of native code. Looping over its cells would take
several times that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell
from plugrad.engine.context import ROOT
from plugrad.engine.graph.codegen import Source
from plugrad.engine.graph.ir import Graph
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor


@dataclasses.dataclass
class Wiring:
    """The cells, by number, that feed a graph and that take its results, each in graph order.

    The call's tensor arguments are numbered first, then the cells that the function reached by
    itself, then the `.grad` of each cell in `grads_changed`.
    """

    reads: list[int] = dataclasses.field(default_factory=list)
    grad_reads: list[int] = dataclasses.field(default_factory=list)
    writes: list[int] = dataclasses.field(default_factory=list)
    grad_writes: list[int] = dataclasses.field(default_factory=list)
    grad_clears: list[int] = dataclasses.field(default_factory=list)
    grads_changed: list[int] = dataclasses.field(default_factory=list)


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


def direct_call(
    graph: Graph,
    wiring: Wiring,
    arity: int,
    cells: Sequence[Cell],
    captured: Sequence[Value],
    keeps_leaf: Sequence[bool],
) -> Callable[..., list[Tensor]]:
    """From the tensor arguments to the returned tensors. `keeps_leaf` flags the graph's outputs."""
    source = Source()
    name, add = source.name, source.lines.append
    arguments = [f"a{number}" for number in range(arity)]
    known = [*arguments, *map(name, cells)]
    for number in wiring.grads_changed:
        add(f"d{number} = {known[number]}._grad")
        known.append(f"d{number}")

    def construct(variable: str, cls: type, **slots: Any) -> str:
        add(f"{variable} = {name(object.__new__)}({name(cls)})")
        add("; ".join(f"{variable}.{slot} = {text}" for slot, text in slots.items()))
        return variable

    def value(position: int, node: str = "None") -> str:
        spec = name(graph.output_specs[position])
        return construct(
            f"v{position}", Value, data=f"o{position}", spec=spec, node=node, level=None
        )

    def tensor(position: int) -> str:
        return construct(
            f"t{position}",
            Tensor,
            _value=value(position),
            _grad=None,
            _place=None,
            _scope=name(ROOT),
        )

    inputs = [f"{known[number]}._value.data" for number in wiring.reads]
    inputs += [f"{known[number]}._grad._value.data" for number in wiring.grad_reads]
    inputs += [f"{name(constant)}.data" for constant in captured]
    outputs = [f"o{position}" for position in range(len(graph.outputs))]
    add(f"[{', '.join(outputs)}] = {name(graph.compiled)}({', '.join(inputs)})")

    first_grad = len(outputs) - len(wiring.grad_writes)
    first_write = first_grad - len(wiring.writes)
    returned = list(map(tensor, range(first_write)))
    stores = [f"{known[number]}._grad = None" for number in wiring.grad_clears]
    for position, number in enumerate(wiring.writes, first_write):
        node = f"{known[number]}._value.node" if keeps_leaf[position] else "None"
        stores.append(f"{known[number]}._value = {value(position, node)}")
    for position, number in enumerate(wiring.grad_writes, first_grad):
        stores.append(f"{known[number]}._grad = {tensor(position)}")
    # Python takes signals only at calls and loops, so Ctrl-C cannot land among the stores.
    add("; ".join([*stores, f"return [{', '.join(returned)}]"]))
    return source.function(arguments)
