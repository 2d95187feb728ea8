"""The record that reverse mode keeps of each op."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import plugrad as pg
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad.autodiff.rules import Pullback
    from plugrad.engine.cell import Cell
    from plugrad.engine.plan import Plan

_countdown = itertools.count(0, -1)


class Node:
    """One application of an op. With no `pullback`, a leaf: gradients end here.

    `saved` holds the values that the pullback reads, and is None once they are freed.
    Later nodes have a lower `rank`, so a min-heap visits consumers before producers.
    """

    __slots__ = ("hooks", "keeper", "parents", "pullback", "rank", "saved")

    def __init__(
        self,
        pullback: Pullback | None = None,
        parents: Sequence[Node | None] = (),
        saved: Sequence[Value] | None = (),
    ) -> None:
        self.pullback = pullback
        self.parents = parents
        self.saved = saved
        self.rank = next(_countdown)
        self.hooks: tuple[Callable[..., Any], ...] = ()
        self.keeper: weakref.ref[Cell] | None = None  # the tensor whose .grad this fills

    @property
    def freed(self) -> bool:
        return self.saved is None


class Output(Node):
    """One result of an op that has several."""

    __slots__ = ("index", "source")

    def __init__(self, source: Node, index: int) -> None:
        super().__init__(None, (source,))
        self.source = source
        self.index = index

    @property
    def freed(self) -> bool:
        return self.source.freed


class Boundary(Node):
    """Where the tape inside a trace meets history recorded outside it."""

    __slots__ = ()


def leaf_of(cell: Cell) -> Node:
    node = Node()
    node.keeper = weakref.ref(cell)
    return node


def history(value: Value, cell: Cell | None) -> Literal["leaf", "computed"] | None:
    """Whether reverse mode tracks `value` and, if so, whether as the leaf that `cell` is."""
    node = value.node
    if value.level is not None:
        return "computed" if any(isinstance(v.node, Node) for v in value.layers()) else None
    if node is None:
        return None
    is_leaf = type(node) is Node and node.pullback is None and node.keeper is not None
    return "leaf" if is_leaf and cell is not None and node.keeper() is cell else "computed"


def record(
    plan: Plan,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    parents: Sequence[Node | None],
    on_tape: bool,
) -> Sequence[Node | None]:
    """The node of each result, or None for one that carries no derivative."""
    flags = [on_tape]
    for parent in parents:
        flags.append(parent is not None)
    key = tuple(flags)
    pullback = plan.derivatives.get(key)
    if pullback is None:
        pullback = plan.derivatives[key] = pg.autodiff.rules.Pullback(plan, key[1:], on_tape)
    saved = []
    for index in pullback.saved_inputs:
        saved.append(inputs[index])
    for index in pullback.saved_outputs:
        # A result on the tape points at its node, so saving it as it is would make a cycle.
        saved.append(outputs[index].with_node(None) if on_tape else outputs[index])
    node = Node(pullback, parents, saved)
    if not plan.op.multiple:
        return (node,)
    return [Output(node, index) if flag else None for index, flag in enumerate(pullback.active)]


def record_on_tape(plan: Plan, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Put freshly made `outputs` on the tape."""
    parents = []
    for value in inputs:  # quicker than a comprehension, for the usual one or two
        parents.append(value.node)
    results = record(plan, inputs, outputs, parents, True)
    if len(results) == 1:
        outputs[0].node = results[0]
        return
    for output, node in zip(outputs, results, strict=True):
        output.node = node
