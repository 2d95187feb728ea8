"""Taking Python objects apart into their tensors and all the rest, and putting them together."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from plugrad.nn.torch_import import containers
from plugrad.nn.torch_import.arrays import register_pytree

_ATOMS = {bool, str, type, types.NoneType, torch.device, torch.dtype}
_MAX_COUNT = 2**31


class _Slot(enum.Enum):
    TENSOR = enum.auto()
    COUNT = enum.auto()  # such as the tokens seen so far: a size, so that one trace serves many


class _Branch(NamedTuple):
    type: Any
    keys: Any
    parts: tuple[Any, ...]  # branches, slots and constants


class _Again(NamedTuple):
    """A mutable object that has occurred before, by its number."""

    number: int


class _Constant:
    """One that `==` does not tell from all others, or that has no hash."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def _key(self) -> Any:
        value = self.value
        if isinstance(value, int | float | complex):
            return repr(value)
        return (
            (type(value), value)
            if isinstance(value, types.MethodType | slice) and isinstance(value, Hashable)
            else id(value)
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key


class Layout:
    """An object less its tensors and counts. To a transform, it is a pytree with no leaves."""

    root: Any
    slots: tuple[_Slot, ...]
    _hash: int | None

    def __new__(cls, root: Any, slots: tuple[_Slot, ...]) -> Layout:
        self = super().__new__(cls)
        self.root, self.slots, self._hash = root, slots, None
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.root, self.slots)

    def __hash__(self) -> int:
        self._hash = self._hash or hash(self.root)
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.root == other.root

    @property
    def are_counts(self) -> list[bool]:
        return [slot is _Slot.COUNT for slot in self.slots]

    @property
    def constants(self) -> list[Any]:
        pending, found = [self.root], []
        for node in pending:
            pending += node.parts if type(node) is _Branch else ()
            found += [node.value] if type(node) is _Constant else []
        return found

    def filled(
        self, values: Sequence[Any], reused: Mapping[int, Any] = {}
    ) -> tuple[Any, list[Any]]:
        """The object, and the mutable ones in it. Those `reused`, by number, are refilled."""
        objects: list[Any] = []
        return _filled(self.root, iter(values), objects, reused), objects


register_pytree(Layout, lambda x: ((), x), lambda x, _: x)


def _filled(node: Any, values: Iterator[Any], objects: list[Any], reused: Mapping[int, Any]) -> Any:
    kind = type(node)
    if kind is not _Branch:
        if kind is _Slot:
            return next(values)
        return objects[node.number] if kind is _Again else node.value if kind is _Constant else node
    cls, keys, parts = node
    if issubclass(cls, tuple) or type(keys) is containers.Context:
        return containers.joined(cls, keys, [_filled(x, values, objects, reused) for x in parts])
    obj = reused[len(objects)] if len(objects) in reused else cls.__new__(cls)
    objects.append(obj)
    members = [_filled(x, values, objects, reused) for x in parts]
    holder = obj if cls in (list, set, dict) else vars(obj)
    holder.clear()
    if cls is list:
        holder += members
    else:
        holder.update(members if cls is set else zip(keys, members, strict=True))
    return obj


def is_plain_object(x: Any) -> bool:
    """Whether `x` is no more than its attributes."""
    cls: Any = type(x)
    return _has_plain_instances(cls) and hasattr(x, "__dict__") and not callable(x)


@functools.lru_cache(maxsize=512)
def _has_plain_instances(cls: Any) -> bool:
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return (cls.__new__ is object.__new__ and not has_slots) or cls is types.SimpleNamespace


class Parts(NamedTuple):
    layout: Layout
    values: list[Any]  # for its slots: PyTorch's tensors and sizes
    objects: list[Any]  # the mutable ones, by number


def taken_apart(obj: Any) -> Parts:
    walk = _Walk()
    root = walk.visit(obj)
    return Parts(Layout(root, tuple(walk.slots)), walk.values, walk.objects)


class _Walk:
    def __init__(self) -> None:
        self.slots: list[_Slot] = []
        self.values: list[Any] = []
        self.objects: list[Any] = []
        self._numbers: dict[int, int] = {}

    def visit(self, x: Any) -> Any:
        cls = type(x)
        if cls in _ATOMS:
            return x
        is_count = (cls is int or isinstance(x, torch.SymInt)) and 0 <= x < _MAX_COUNT
        if is_count or isinstance(x, torch.Tensor):
            self.slots.append(_Slot.COUNT if is_count else _Slot.TENSOR)
            self.values.append(x)
            return self.slots[-1]
        if id(x) in self._numbers:
            return _Again(self._numbers[id(x)])
        if cls in (list, set, dict) or is_plain_object(x):
            self._numbers[id(x)] = len(self.objects)
            self.objects.append(x)
            if cls is list or cls is set:
                return _Branch(cls, (), tuple(map(self.visit, x)))
            members = x if cls is dict else vars(x)
            return _Branch(cls, tuple(members), tuple(map(self.visit, members.values())))
        if (split := containers.split(x)) is not None:
            return _Branch(cls, split[1], tuple(map(self.visit, split[0])))
        return _Constant(x)
