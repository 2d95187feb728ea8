"""Which nodes of a graph from `torch.compile` we compute, and which are left to PyTorch."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from plugrad._sizes import largest, smallest
from plugrad.nn.torch_import import calls
from plugrad.nn.torch_import.arrays import flat
from plugrad.nn.torch_import.aten import TABLE
from plugrad.nn.torch_import.lending import can_cross, is_dense

ON_SIZES: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.sym_size.int: TABLE["sym_size.int"].function,
    torch.sym_float: lambda size: size * 1.0,
    torch.sym_max: lambda *sizes: largest(sizes),
    torch.sym_min: lambda *sizes: smallest(sizes),
    torch.sym_sum: sum,
    **{
        function: function
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "getitem")
        for function in [getattr(operator, name)]
    },
}


class Side(enum.Enum):
    OURS = enum.auto()
    THEIRS = enum.auto()
    EITHER = enum.auto()  # a view or a size


def _has_usable_row(node: Node) -> bool:
    call = calls.of(node.target) if isinstance(node.target, torch._ops.OpOverload) else None
    if call is None or call.row.reads_values or "as_strided" in str(node.target):
        return False
    given = call.row.results
    return not given or all(item.args[1] < given for item in node.users if item.users)


def _side(node: Node, known: dict[Node, Side]) -> Side:
    if node.op != "call_function":
        return Side.THEIRS
    if node.target is operator.getitem:
        return known[node.all_input_nodes[0]]
    theirs = (x for x in node.all_input_nodes if known[x] is Side.THEIRS)
    if not all(can_cross(x.meta.get("val")) for x in theirs):
        return Side.THEIRS
    if node.target in ON_SIZES:
        is_extreme = node.target in (torch.sym_max, torch.sym_min)
        return Side.THEIRS if is_extreme and not can_cross(node.meta["val"]) else Side.EITHER
    results = [x for x in flat(node.meta.get("val")) if x is not None]
    if not (_has_usable_row(node) and all(map(can_cross, results))):
        return Side.THEIRS
    if node.target.is_view:
        return Side.EITHER
    is_plain = all(isinstance(x, torch.Tensor) and is_dense(x) for x in results)
    return Side.OURS if is_plain and not node.meta.get("unbacked_bindings") else Side.THEIRS


def sides_of(graph: Graph) -> dict[Node, Side]:
    """In the graph's order."""
    known: dict[Node, Side] = {}
    for node in graph.nodes:
        known[node] = _side(node, known)
    return known
