"""One call of a traced function, as generated Python: read the cells, run the graph, commit.

A small training step takes a few microseconds of native code. Looping over its cells would take
several times that.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from plugrad.engine import context
from plugrad.engine.aliasing.copies import as_array
from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell
from plugrad.engine.graph.codegen import Source
from plugrad.engine.graph.ir import Graph
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.guards import Location
from plugrad.transforms.jit.guards.slots import attribute

History = Literal["computed", "leaf", "same"] | None
"""What the tape knew of a result: it has a history, is a new leaf, or is where it was before."""


class Origin(NamedTuple):
    """A tensor that exists when a call begins: a cell, or its `.grad`."""

    cell: int
    of_grad: bool = False


Reference: TypeAlias = Origin | int
"""A tensor that exists already, or the new one for the graph's output at this position."""


class Sink(NamedTuple):
    """Where an output of the graph goes.

    | `kind` | It becomes |
    |---|---|
    | new | a new tensor |
    | array | the same, with no axes, but no scalar |
    | value | the value of `target` |
    | escapee | the value of `target`, which the trace made and stored outside |
    """

    kind: Literal["new", "array", "value", "escapee"]
    target: Origin | None
    history: History


@dataclasses.dataclass
class Wiring:
    """How a graph is tied to cells. Those are numbered: the tensor arguments, then `cells`."""

    arity: int
    origins: list[Origin]  # for the graph's first inputs; the captured values follow
    sinks: list[Sink]
    grads: list[tuple[Reference, Reference | None]]  # a tensor, and its new `.grad`
    handed: list[Reference]  # what a call gives back


def unchanged(cells: Sequence[Cell]) -> Callable[[], bool]:
    """A quick test that each cell still has the same scope, spec, leaf and hooks."""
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
            f"{name(cell)}._scope is {name(cell._scope)}",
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
    tallies: Sequence[tuple[Location, int]],
    on_arrays: bool,
) -> Callable[..., list[Tensor]]:
    """A function from the tensor arguments to the tensors that are handed out.

    Three arguments come first. With `on_arrays`, `run` maps the graph's input arrays to its output
    arrays. Otherwise it maps a list of values, and a list of the cells that will hold the outputs,
    to values. `specs` are those of the outputs that have free sizes. `before_commit`, unless it is
    None, is called just before anything changes.
    """
    source = Source()
    name, add = source.name, source.lines.append
    arguments = [f"a{number}" for number in range(wiring.arity)]
    known = [*arguments, *map(name, cells)]
    new = name(object.__new__)
    add(f"scope = {name(context.ROOT) if on_arrays else name(context.current) + '().scope'}")
    grads: set[int] = set()

    def tensor(reference: Reference | None) -> str:
        if not isinstance(reference, Origin):
            return "None" if reference is None else f"t{reference}"
        if reference.of_grad and reference.cell not in grads:
            grads.add(reference.cell)
            add(f"grad{reference.cell} = {known[reference.cell]}._grad")
        return f"grad{reference.cell}" if reference.of_grad else known[reference.cell]

    holders, stores = [], []
    for position, (kind, target, _) in enumerate(wiring.sinks):
        holders.append(holder := tensor(position if target is None else target))
        if target is None:
            add(f"{holder} = {new}({name(Tensor)})")
            add(f"{holder}._scope = scope; {holder}._grad = None; {holder}._place = None")
        else:
            stores.append(f"{holder}._value = v{position}")
            stores += [f"{holder}._scope = scope"] if kind == "escapee" else []
    stores += [f"{tensor(owner)}._grad = {tensor(grad)}" for owner, grad in wiring.grads]
    for (get, holder, key), step in tallies:
        is_cell = get is attribute and key == "cell_contents"
        place = f"{name(holder)}.cell_contents" if is_cell else f"{name(holder)}[{name(key)}]"
        stores.append(f"{place} += {name(step)}")
    handed = list(map(tensor, wiring.handed))

    inputs = [*(f"{tensor(origin)}._value" for origin in wiring.origins), *map(name, captured)]
    values = [f"v{position}" for position in range(len(holders))]
    if on_arrays:
        arrays = [f"o{position}" for position in range(len(holders))]
        add(f"[{', '.join(arrays)}] = run({', '.join(f'{x}.data' for x in inputs)})")
        free = (f"specs[{number}]" for number in itertools.count())
        for v, array, holder, spec, sink in zip(
            values, arrays, holders, graph.output_specs, wiring.sinks, strict=True
        ):
            node = f"{holder}._value.node" if sink.history == "same" else "None"
            its_spec = name(spec) if spec.symbols is None else next(free)
            add(f"{v} = {new}({name(Value)}); {v}.data = {array}; {v}.spec = {its_spec}")
            add(f"{v}.node = {node}; {v}.level = None")
    else:
        add(f"[{', '.join(values)}] = run([{', '.join(inputs)}], [{', '.join(holders)}])")
    for v, holder, sink in zip(values, holders, wiring.sinks, strict=True):
        if sink.target is None:
            add(f"{holder}._value = {v}" + f"; {name(as_array)}({holder})" * (sink.kind == "array"))

    add("if before_commit is not None: before_commit()")
    # Python takes signals and switches threads only at calls and loops, so not among the stores.
    add("; ".join([*stores, f"return [{', '.join(handed)}]"]))
    return source.function(["run", "specs", "before_commit", *arguments])


def is_inlined(tally: Location, step: int) -> bool:
    """Whether the generated code can add to it with no call."""
    return type(step) is int and (tally.get is not attribute or tally.key == "cell_contents")
