"""Sorting the arguments of a jitted call into run-time inputs and a cache key."""

from __future__ import annotations

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.cell import Cell, read, wrap
from plugrad.engine.graph.trace import Trace
from plugrad.engine.host import literal
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.spec import Device, Spec, number_dtype
from plugrad.engine.value import Value
from plugrad.functions.arguments import as_ints
from plugrad.functions.tensor.tensor import Tensor
from plugrad.functions.tensor.views import base_of, is_view, store
from plugrad.transforms import trees
from plugrad.transforms.jit.capture import fingerprint


class Static:
    """An argument that is part of the cache key: by value if it is hashable, else by identity."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, _static_key(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key


def _static_key(value: Any) -> Hashable:
    if type(value) in (tuple, list):
        return type(value), *map(_static_key, value)
    if isinstance(value, float | complex):
        return repr(value)
    try:
        hash(value)
    except TypeError:
        return id(value)
    key: Hashable = id(type(value)), value  # 1 == True, but they trace differently
    return id(value) if isinstance(value, Tensor) else key


_LEAF_TYPES = frozenset([Tensor, np.ndarray, float])


@functools.lru_cache(maxsize=64)
def _positional(count: int) -> trees.TreeDef:
    return trees.flatten(((0,) * count, {}))[1]


class ViewArgument(NamedTuple):
    view: Tensor
    copy: Tensor
    before: Value


class Arguments:
    """The arguments of one call, sorted into run-time inputs and a cache key."""

    __slots__ = ("dynamic", "key", "leaves", "positions", "structure", "views")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        outline: Hashable
        if not kwargs and _LEAF_TYPES.issuperset(map(type, args)):  # the usual call
            self.leaves, self.structure, outline = list(args), _positional(len(args)), len(args)
        else:
            self.leaves, self.structure = trees.flatten((args, kwargs))
            outline = self.structure
        self.positions, self.dynamic = [], []
        self.views: list[ViewArgument] = []
        now, defaults = context.current(), dtypes.Defaults
        mode = (
            now.grad_enabled,
            now.views,
            defaults.views,
            defaults.float_dtype,
            defaults.check_indices,
        )
        key: list[Any] = [outline, id(default_device()), mode]
        first_seen: dict[int, int] = {}
        for position, leaf in enumerate(self.leaves):
            if isinstance(leaf, Tensor):
                if leaf._scope is not context.ROOT:
                    leaf = self._checked(leaf, now.trace)
                if (level := leaf._value.level) is not None and level.closed:
                    raise level.leak_error()
                key += fingerprint(leaf), first_seen.setdefault(id(leaf), position)
            elif type(leaf) in (float, complex):
                key.append(type(leaf))
            elif trees.is_array(leaf):
                key.append((tuple(leaf.shape), type(leaf), leaf.dtype))
            else:
                key.append(leaf if type(leaf) is Static else Static(leaf))
                continue
            self.positions.append(position)
            self.dynamic.append(leaf)
        self.key = tuple(key)

    def _checked(self, tensor: Tensor, trace: Trace | None) -> Tensor:
        """A tensor to stand for an argument. A view goes by value, so its offset needs no trace."""
        if trace is not None:
            return tensor
        value = read(tensor)
        if not is_view(tensor):
            return tensor
        self.views.append(ViewArgument(tensor, wrap(value), value))
        return self.views[-1].copy

    def has_tangled_views(self, others: Iterable[Cell]) -> bool:
        """Whether a view shares its base with another argument or with `others`, or is a leaf."""
        bases = [id(base_of(view)) for view, _, _ in self.views]
        outside = set(map(id, (*self.dynamic, *others)))
        is_leaf = any(view._value.node is not None for view, _, _ in self.views)
        return is_leaf or len(set(bases) - outside) < len(bases)

    def write_back(self) -> None:
        """Pass on what the call wrote to the copies of views."""
        for view, copy, before in self.views:
            if copy._value is not before:
                is_unrecorded = copy._value.node is before.node and before.level is None
                store(view, copy._value, recorded=not is_unrecorded, as_torch=True)

    def as_given(self, device: Device) -> list[Tensor]:
        """`tensors`, with the views themselves."""
        views = {id(copy): view for view, copy, _ in self.views}
        return [views.get(id(tensor), tensor) for tensor in self.tensors(device)]

    def tensors(self, device: Device) -> list[Tensor]:
        return [x if isinstance(x, Tensor) else _as_input(x, device) for x in self.dynamic]

    def invoke(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        leaves = [leaf.value if type(leaf) is Static else leaf for leaf in self.leaves]
        for position, tensor in zip(self.positions, tensors, strict=True):
            leaves[position] = tensor
        args, kwargs = trees.tree_unflatten(self.structure, leaves)
        result = function(*args, **kwargs)
        if not self._still_holds((args, kwargs), leaves):
            warnings.warn(
                "jit: the function changes a list or dict among its arguments, but it was given "
                "a copy, so the caller sees no change. Return the new one instead",
                stacklevel=2,
            )
        return result

    def _still_holds(self, tree: Any, leaves: Sequence[Any]) -> bool:
        try:
            return all(map(operator.is_, self.structure.flatten_up_to(tree), leaves))
        except ValueError:
            return False


def _as_input(leaf: Any, device: Device) -> Tensor:
    if type(leaf) not in (float, complex):
        return pg.asarray(leaf, device=device)
    dtype = number_dtype(dtypes.float64 if type(leaf) is float else dtypes.complex128, device)
    return wrap(literal(leaf, Spec((), dtype, device, weak=True)))


def static_arguments(
    fun: Callable[..., Any], numbers: int | Sequence[int], names: str | Sequence[str]
) -> set[int | str]:
    """The positions and the names of the static arguments, however each is passed."""
    static: set[int | str] = {*as_ints(numbers), *([names] if isinstance(names, str) else names)}
    if static:
        for position, parameter in enumerate(inspect.signature(fun).parameters.values()):
            spellings: set[int | str] = {position, parameter.name}
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and static & spellings:
                static |= spellings
    return static
