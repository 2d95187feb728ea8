"""The containers that a PyTorch module returns, refilled with our tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import optree
import torch
from torch.utils import _pytree as pytree

import plugrad as pg
from plugrad.nn.torch_import import records
from plugrad.nn.torch_import.records import Layout, Record

_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class _Given(NamedTuple):
    """One of the objects among the arguments."""

    position: int


class Outline(NamedTuple):
    """A result less the values that a graph computes, which go where `leaves` has `...`."""

    structure: Any
    leaves: list[Any]
    given: list[Layout]  # the objects among the arguments, as the call left them

    def filled(self, values: Sequence[Any], given: Sequence[Record]) -> Any:
        remaining = iter(values)
        for record, layout in zip(given, self.given, strict=True):
            record._refill(layout, remaining)

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, _Given):
                return given[leaf.position]
            if isinstance(leaf, Layout):
                return Record(leaf, remaining)
            return next(remaining) if leaf is ... else leaf

        # The containers' own code depends on nothing else, and reaches far into PyTorch.
        return pg.while_tracing(self.structure.unflatten, list(map(fill, self.leaves)))


def flatten(result: Any, given: Sequence[Any]) -> tuple[list[Any], Outline]:
    """The values that the graph must compute. `given` are the objects that it may have changed."""
    values: list[Any] = []
    positions = {id(obj): position for position, obj in enumerate(given)}

    def layout_of(obj: Any) -> Layout:
        layout, held = records.taken_apart(obj)
        values.extend(held)
        return layout

    def outline_of(leaf: Any) -> Any:
        if isinstance(leaf, _TRACED):
            values.append(leaf)
            return ...
        if id(leaf) in positions:
            return _Given(positions[id(leaf)])
        return layout_of(leaf) if records.is_plain_object(leaf) else records.constant(leaf)

    found, structure = pytree.tree_flatten(result)
    _register_containers(structure)
    layouts = list(map(layout_of, given))
    return values, Outline(structure, list(map(outline_of, found)), layouts)


def _register_containers(structure: Any) -> None:
    if structure.type in pytree.SUPPORTED_NODES and isinstance(structure.type, type):
        _register(structure.type)
    for child in structure.children():
        _register_containers(child)


@functools.cache
def _register(container: type) -> None:
    """Let our transforms see into it too, as they must into a `ModelOutput` of transformers."""
    if container.__module__ in ("builtins", "collections", "torch.return_types"):
        return
    rules = pytree.SUPPORTED_NODES[container]

    def split(obj: Any) -> tuple[Any, Any]:
        children, context = rules.flatten_fn(obj)
        return children, _Context(context)

    def join(context: Any, children: Any) -> Any:
        return rules.unflatten_fn(children, context.value)

    with contextlib.suppress(ValueError):  # the user has registered it already
        optree.register_pytree_node(container, split, join, namespace="plugrad")


class _Context(NamedTuple):
    """PyTorch's are often lists, and ours must be hashable."""

    value: Any

    def __hash__(self) -> int:
        return 0
