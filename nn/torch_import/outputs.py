"""The containers that a PyTorch module returns, refilled with our tensors."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import optree
import torch
from torch.utils import _pytree as pytree

_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class Outline(NamedTuple):
    """A result less the values that a graph computes, which go where `leaves` has `...`."""

    structure: Any
    leaves: list[Any]

    def filled(self, values: Sequence[Any]) -> Any:
        remaining = iter(values)
        return self.structure.unflatten([next(remaining) if x is ... else x for x in self.leaves])


def flatten(result: Any) -> tuple[list[Any], Outline]:
    found, structure = pytree.tree_flatten(result)
    _register_containers(structure)
    leaves = [... if isinstance(x, _TRACED) else _constant(x) for x in found]
    return [x for x in found if isinstance(x, _TRACED)], Outline(structure, leaves)


def _constant(leaf: Any) -> Any:
    if isinstance(leaf, int | float | complex | str | None):
        return leaf
    warnings.warn(
        f"a {type(leaf).__name__} cannot leave a graph, so the imported module returns None in "
        "its place. If it is a transformer's cache, pass use_cache=False",
        stacklevel=1,
    )
    return None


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
