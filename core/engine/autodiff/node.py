"""The record that reverse mode keeps of each op."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad.engine.autodiff.rules import Pullback
    from plugrad.engine.cell import Cell

next_rank = itertools.count(0, -1).__next__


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
        self.rank = next_rank()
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
