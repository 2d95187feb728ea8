"""One node of a graph as a call of a row of the table."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils._python_dispatch import _disable_current_modes

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.nn.torch_import.arrays import as_array, our_dtype
from plugrad.nn.torch_import.aten import TABLE
from plugrad.nn.torch_import.decompositions import name_of

_IGNORED = {"device", "generator", "layout", "memory_format", "non_blocking", "pin_memory"}
_ON_SIZES: dict[Any, Callable[..., Any]] = {
    torch.sym_float: float,
    torch.sym_int: int,
    torch.sym_ite: lambda condition, x, y: x if condition else y,
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_not: operator.not_,
    torch.sym_sum: sum,
    torch._sym_sqrt: math.sqrt,
}


class Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    reads_values: bool = False

    def reads(self) -> list[Node]:
        return nodes_in([self.args, *self.kwargs.values()])


class Constant:
    """A tensor that a graph holds. Calling it gives its copy on the default device."""

    def __init__(self, x: torch.Tensor) -> None:
        with _disable_current_modes():  # `torch.compile` calls this while it traces
            self._array = as_array(x).copy()
        self._copies: dict[pg.Device, Tensor] = {}

    def __call__(self) -> Tensor:
        with extend.eagerly():
            device = pg.asarray(False).device
            if device not in self._copies:
                self._copies[device] = pg.asarray(self._array)
        return self._copies[device]


def nodes_in(tree: Any) -> list[Node]:
    if isinstance(tree, list | tuple):
        return [node for item in tree for node in nodes_in(item)]
    return [tree] if isinstance(tree, Node) else []


def is_check(node: Node) -> bool:
    """Whether a node matters even if unread. No row writes, so one that does is refused."""
    writes = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return writes or name_of(node.target).startswith(("_assert_async", "_assert_scalar"))


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def dtypes_of(node: Node) -> Any:
    """The dtype of a node's result, None for a number, or a list of those."""

    def dtypes(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(dtypes, value))
        return our_dtype(value.dtype) if isinstance(value, torch.Tensor) else None

    return dtypes(node.meta.get("val"))


def memory_order(x: torch.Tensor) -> list[int]:
    """The axes of `x`, from the one with the longest stride."""
    return sorted(range(x.ndim), key=lambda axis: -optimization_hint(x.stride(axis)))


def of(node: Node) -> Call | None:
    """None if the table has no row for the node's op."""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        is_python = getattr(op, "__module__", None) in ("_operator", "builtins", "math")
        function = op if is_python else _ON_SIZES.get(op)
        return function and Call(function, node.args, dict(node.kwargs))
    if (row := TABLE.get(name_of(op))) is None:
        return None
    if row.results and any(item.users and item.args[1] >= row.results for item in node.users):
        return None
    args, kwargs = _arguments(node)
    function = row.function
    if row.promotes:
        function = functools.partial(_promoted, function, dtypes_of(node))
    if name_of(op) == "as_strided":
        args[0], args[3] = _owner_of_memory(args[0]), _offset(node)
    if name_of(op).startswith("as_strided"):
        kwargs["order"] = memory_order(args[0].meta["val"])
    return Call(function, args, kwargs, row.reads_values or _indexes_by_mask(node))


def _arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    for position, formal in enumerate(node.target._schema.arguments):
        if formal.name == "dtype":
            value = dtypes_of(node)
        elif position < len(node.args):
            value = node.args[position]
        else:
            value = node.kwargs.get(formal.name, formal.default_value)
        if not formal.kwarg_only:
            args.append(value)
        elif formal.name not in _IGNORED:
            kwargs[formal.name] = value
    return args, kwargs


def _promoted(function: Callable[..., Any], dtype: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*(pg.asarray(x, dtype) if isinstance(x, Tensor) else x for x in args), **kwargs)


def _owner_of_memory(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def _offset(node: Node) -> Any:
    """Where `as_strided` starts, counted from the first element of the memory's owner."""
    start = int(_owner_of_memory(node).meta["val"].storage_offset())
    given = node.args[3] if len(node.args) > 3 else node.kwargs.get("storage_offset")
    if isinstance(given, Node) and not start:
        return given
    return int(node.meta["val"].storage_offset()) - start


def _indexes_by_mask(node: Node) -> bool:
    if name_of(node.target) not in ("index.Tensor", "index_put"):
        return False
    return any(dtypes_of(index) == pg.bool for index in nodes_in(node.args[1]))
