"""Sorting the arguments of a jitted call into run-time inputs and a cache key."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import optree

from plugrad.engine import context, dtypes
from plugrad.engine.aliasing.copies import as_array
from plugrad.engine.aliasing.views import View
from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell, Wrapper, initialize, read, wrap
from plugrad.engine.host import literal
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.sizes.asking import is_still_free
from plugrad.engine.spec import Device, Spec, number_dtype
from plugrad.engine.value import Value
from plugrad.functions.arguments import as_ints
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.jit.guards import Location
from plugrad.transforms.jit.guards.slots import PLAIN, is_same

MUTABLE = (list, dict, collections.deque)


def fingerprint(value: Value, tensor: Cell) -> tuple[Any, ...]:
    """All that a trace can learn about a tensor's value without reading its elements."""
    if value.node is None and value.level is None:
        return (value.spec,)
    if value.level is not None and value.level.closed:
        raise value.level.leak_error()
    kind = history(value, tensor)
    return value.spec, kind, value.node.hooks if kind == "leaf" else ()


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
    if isinstance(value, Tensor):
        return id(value)
    try:
        hash(value)
    except TypeError:
        return id(value)
    return id(type(value)), value  # 1 == True, but they trace differently


_LEAF_TYPES = frozenset([Tensor, np.ndarray, float])


@functools.lru_cache(maxsize=64)
def _positional(count: int) -> trees.TreeDef:
    return trees.flatten(((0,) * count, {}))[1]


class Arguments:
    """The arguments of one call, sorted into run-time inputs and a cache key.

    What the `carried` locations hold counts among them: those are attributes and the like that the
    function reads tensors from, and assigns others to.
    """

    __slots__ = (
        "carried",
        "device",
        "dynamic",
        "has_views",
        "is_all_tensors",
        "key",
        "leaves",
        "positions",
        "tree",
    )

    def __init__(
        self, args: Sequence[Any], kwargs: dict[str, Any], carried: Sequence[Location] = ()
    ) -> None:
        outline: Hashable
        self.leaves: Sequence[Any]
        self.tree: tuple[Any, ...] = (args, kwargs)
        self.carried, self.has_views = carried, False
        self.device: Device | None = None  # for its arrays and floats, once a trace has told
        if carried:
            self.tree += tuple(location.read() for location in carried)
            self.leaves, structure = trees.flatten(self.tree)
            outline = structure, *(location.identity for location in carried)
        elif not kwargs and _LEAF_TYPES.issuperset(map(type, args)):  # the usual call
            self.leaves, outline = args, len(args)
        else:
            self.leaves, outline = trees.flatten(self.tree)
        now, defaults = context.current(), dtypes.Defaults
        key: list[Any] = [
            outline,
            id(now.device or default_device()),
            now.grad_enabled,
            now.autocast,
            now.stopped < now.scope.order,  # a transform that began under `no_grad` is not stopped
            defaults.float_dtype,
            defaults.check_indices,
        ]
        self.positions: list[int] = []
        self.dynamic: list[Any] = []
        self.is_all_tensors = True
        first_seen: dict[int, int] = {}
        for position, leaf in enumerate(self.leaves):
            if isinstance(leaf, Tensor):
                value = leaf._value
                if leaf._scope is not context.ROOT and now.trace is None:
                    value = read(leaf)
                    self.has_views |= type(leaf._scope) is View
                is_plain = value.node is None and value.level is None
                key.append(value.spec if is_plain else fingerprint(value, leaf))
                key.append(first_seen.setdefault(id(leaf), position))
                if type(leaf) is not Tensor:
                    key.append(type(leaf))
                    if attributes := _attributes(leaf):
                        key.append(Static(tuple(attributes.items())))
            elif type(leaf) in (float, complex):
                key.append(type(leaf))
                self.is_all_tensors = False
            elif trees.is_array(leaf):
                key.append((tuple(leaf.shape), type(leaf), leaf.dtype))
                self.is_all_tensors = False
            else:
                key.append(leaf if type(leaf) is Static else Static(leaf))
                continue
            self.positions.append(position)
            self.dynamic.append(leaf)
        self.key = tuple(key)

    @property
    def structure(self) -> trees.TreeDef:
        outline = self.key[0]
        return _positional(outline) if type(outline) is int else trees.flatten(self.tree)[1]

    def form(self) -> tuple[Hashable, tuple[int, ...]]:
        """The key without the lengths of the inputs' axes, and those lengths."""
        form: list[Any] = [Arguments, self.key[0]]
        lengths: list[int] = []
        for part in self.key[1:]:
            first, *rest = part if type(part) is tuple else (part,)
            if isinstance(first, Spec):
                form.append((first.ndim, first.dtype, id(first.device), first.weak, *rest))
                lengths += first.shape
            elif type(first) is tuple:
                form.append((len(first), *rest))
                lengths += first
            else:
                form.append(part)
        return tuple(form), tuple(lengths)

    @property
    def carried_count(self) -> int:
        """How many of the inputs, at the end, come from the carried locations."""
        return len(trees.tree_leaves(self.tree[2:]))

    @property
    def statics(self) -> list[Any]:
        return [leaf.value for leaf in self.key if type(leaf) is Static]

    @property
    def owners(self) -> tuple[Static, ...]:
        """The part of the key that has the arguments with state of their own, such as `self`."""
        return tuple(x for x in self.key if type(x) is Static and not isinstance(x.value, PLAIN))

    def tensors(self, device: Device) -> list[Tensor]:
        return [x if isinstance(x, Tensor) else _as_input(x, device) for x in self.dynamic]

    def by_value(self, device: Device) -> list[Tensor]:
        """`tensors`, with a proxy for each view, so that its offset needs no trace."""
        tensors = self.dynamic if self.is_all_tensors else self.tensors(device)
        if not self.has_views:
            return tensors
        proxies = {id(x): _proxy(x) for x in tensors if type(x._scope) is View}
        return [proxies.get(id(x), x) for x in tensors]

    def containers(self) -> list[Any]:
        return containers_in(self.tree)


def _attributes(tensor: Tensor) -> dict[str, Any]:
    return getattr(tensor, "__dict__", {})


def of_class(model: Tensor, value: Value) -> Tensor:
    """A new tensor for `value`, with the class and the attributes of `model`."""
    if type(model) is Tensor:
        return wrap(value)
    result = object.__new__(type(model))
    initialize(result, value)
    _attributes(result).update(_attributes(model))
    return result


def _proxy(view: Tensor) -> Tensor:
    proxy = as_array(of_class(view, read(view)))
    proxy._grad = view._grad
    return proxy


def containers_in(tree: Any) -> list[Any]:
    """The lists and dicts among the nodes of a pytree, and the attributes of a registered node."""
    visited: list[Any] = []
    visit: Callable[[Any], Any] = visited.append  # its None says that the node is no leaf
    leaves = set(map(id, optree.tree_leaves(tree, visit, namespace=trees.NAMESPACE)))
    nodes = (node for node in visited if id(node) not in leaves and not isinstance(node, Wrapper))
    found = (x if isinstance(x, MUTABLE) else getattr(x, "__dict__", None) for x in nodes)
    return [container for container in found if container is not None]


def contents_of(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(contents)


def _flattened(contents: Any) -> list[Any]:
    return [*contents, *contents.values()] if isinstance(contents, dict) else contents


class Copies:
    """The arguments as the function gets them: with `tensors` for inputs, in new containers."""

    def __init__(self, call: Arguments, tensors: Sequence[Tensor]) -> None:
        self.call, self.tensors = call, tensors
        leaves = list(call.leaves)
        for position, tensor in zip(call.positions, tensors, strict=True):
            leaves[position] = tensor
        self._tree: Any = call.structure.unflatten(leaves)
        self.containers = containers_in(self._tree)
        self._before = list(map(contents_of, self.containers))

    def pass_to(self, function: Callable[..., Any]) -> Any:
        return call_with(function, self._tree)

    def changed(self) -> dict[int, Any]:
        """By their positions, the present contents of the containers that were changed."""
        found = {}
        for position, contents in enumerate(map(contents_of, self.containers)):
            new, old = _flattened(contents), _flattened(self._before[position])
            if len(new) != len(old) or not all(map(operator.is_, new, old)):
                found[position] = contents
        return found

    def changed_attributes(self) -> bool:
        """Whether any was set on the twin of a `Parameter` or the like."""
        return any(
            not is_same(tuple(_attributes(twin).items()), tuple(_attributes(given).items()))
            for given, twin in zip(self.call.dynamic, self.tensors, strict=True)
            if type(twin) is not Tensor
        )

    def keep_their_key(self, stored: Sequence[Any]) -> bool:
        """Whether a call with what they hold now, and `stored` as the carried, would be alike."""

        def shape(x: Any) -> Any:
            return [None if is_still_free(length) else length for length in x.shape]

        def outline(tree: Any) -> Any:
            leaves, structure = trees.flatten(tree)
            return structure, [shape(x) if trees.is_array(x) else _static_key(x) for x in leaves]

        now = outline((*self._tree[:2], *stored))
        leaves = list(self.call.leaves)
        for position, tensor in zip(self.call.positions, self.tensors, strict=True):
            leaves[position] = tensor
        return bool(now == outline(self.call.structure.unflatten(leaves)))

    def copy_back(self) -> None:
        """Change the caller's containers as the function has changed these."""
        if changed := self.changed():
            containers = self.call.containers()
            ours, theirs = (*self.containers, *self.tensors), (*containers, *self.call.dynamic)
            originals = dict(zip(map(id, ours), theirs, strict=True))
            for position, contents in changed.items():
                for key in contents if isinstance(contents, dict) else range(len(contents)):
                    contents[key] = originals.get(id(contents[key]), contents[key])
                refill(containers[position], contents)

    @contextlib.contextmanager
    def carried(self) -> Iterator[None]:
        """A block in which the carried locations hold these copies."""
        for location, copy in zip(self.call.carried, self._tree[2:], strict=True):
            location.write(copy)
        try:
            yield
        finally:
            self.take_away()

    def take_away(self) -> None:
        """Put the originals back in the carried locations that have not been assigned to."""
        pairs = zip(self._tree[2:], self.call.tree[2:], strict=True)
        for location, (copy, original) in zip(self.call.carried, pairs, strict=True):
            if location.read() is copy:
                location.write(original)


def call_with(function: Callable[..., Any], tree: Sequence[Any]) -> Any:
    args = [x.value if type(x) is Static else x for x in tree[0]]
    return function(*args, **{k: x.value if type(x) is Static else x for k, x in tree[1].items()})


def _as_input(leaf: Any, device: Device) -> Tensor:
    if type(leaf) not in (float, complex):
        return trees.from_array(leaf, device)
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
