"""Plain objects that cross into and out of a graph, as a transformer's key-value cache does.

Their classes cannot hold our tensors, so outside the graph a `Record` stands for each.
"""

from __future__ import annotations

import enum
import itertools
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import optree
import torch

import plugrad as pg
from plugrad import Tensor

_CONSTANTS = (int, float, complex, str, type, enum.Enum, torch.device, torch.dtype, types.NoneType)


class _Slot(enum.Enum):
    TENSOR = enum.auto()
    COUNT = enum.auto()  # such as the tokens seen so far: a size, so that one graph serves many


class _Branch(NamedTuple):
    type: Any
    keys: tuple[Any, ...]
    parts: tuple[Any, ...]  # branches, slots and constants


class Layout(NamedTuple):
    """An object less its tensors and counts."""

    root: _Branch
    slots: tuple[_Slot, ...]

    def restored(self, tensors: Iterator[torch.Tensor]) -> Any:
        """PyTorch's object, from stand-ins for what `Record._as_tensors` gave."""
        pairs = zip(self.slots, tensors, strict=False)
        return _filled(self.root, (x.shape[1] if s is _Slot.COUNT else x for s, x in pairs), _new)


def is_plain_object(x: Any) -> bool:
    """Whether `x` is no more than its attributes."""
    is_data = not callable(x) and not isinstance(x, (torch.Tensor, torch.SymBool, torch.SymFloat))
    return is_data and type(x).__new__ is object.__new__ and hasattr(x, "__dict__")


def constant(x: Any) -> Any:
    if isinstance(x, _CONSTANTS):
        return x
    warnings.warn(
        f"a {type(x).__name__} cannot leave a graph, so the imported module returns None in its "
        "place",
        stacklevel=1,
    )
    return None


def taken_apart(obj: Any) -> tuple[Layout, list[Any]]:
    slots, values = [], []

    def visit(x: Any, ancestors: tuple[int, ...]) -> Any:
        if isinstance(x, torch.Tensor | torch.SymInt) or (type(x) is int and x >= 0):
            slots.append(_Slot.TENSOR if isinstance(x, torch.Tensor) else _Slot.COUNT)
            values.append(x)
            return slots[-1]
        members: dict[Any, Any] | None
        if type(x) in (list, tuple, set, torch.Size):
            members = dict(enumerate(x))
        else:
            members = x if type(x) is dict else vars(x) if is_plain_object(x) else None
        if members is None or id(x) in ancestors:
            return constant(x)
        parts = tuple(visit(part, (*ancestors, id(x))) for part in members.values())
        return _Branch(type(x), tuple(members), parts)

    root = visit(obj, ())
    return Layout(root, tuple(slots)), values


def _filled(node: Any, values: Iterator[Any], make: Callable[[type, dict[str, Any]], Any]) -> Any:
    if not isinstance(node, _Branch):
        return next(values) if isinstance(node, _Slot) else node
    parts = [_filled(part, values, make) for part in node.parts]
    if issubclass(node.type, list | tuple | set):
        return node.type(parts)
    members = dict(zip(node.keys, parts, strict=True))
    return members if node.type is dict else make(node.type, members)


def _new(cls: type, attributes: dict[str, Any]) -> Any:
    obj: Any = object.__new__(cls)
    vars(obj).update(attributes)
    return obj


class _ReadOnly(types.SimpleNamespace):
    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"{name!r} is read-only. pg.tree_map makes a record of other tensors")


class Record:
    """The attributes of an object that an imported module returned. Transforms see its tensors."""

    __slots__ = ("_layout", "_values")

    def __init__(self, layout: Layout, values: Iterator[Any]) -> None:
        self._refill(layout, values)

    def _refill(self, layout: Layout, values: Iterator[Any]) -> None:
        self._layout, self._values = layout, list(itertools.islice(values, len(layout.slots)))

    def _as_tensors(self) -> list[Tensor]:
        """Each count travels as the length of an empty tensor."""
        pairs = zip(self._layout.slots, self._values, strict=True)
        return [pg.zeros((0, x), pg.bool) if s is _Slot.COUNT else pg.asarray(x) for s, x in pairs]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in self.__slots__:  # while it is copied or unpickled
            raise AttributeError(name)
        if name not in self._layout.root.keys:
            raise AttributeError(f"{self!r} has no {name!r}: it has attributes, but no methods")
        whole = _filled(self._layout.root, iter(self._values), lambda _, x: _ReadOnly(**x))
        return getattr(whole, name)

    def __repr__(self) -> str:
        return f"Record({self._layout.root.type.__name__}: {', '.join(self._layout.root.keys)})"


def _split(record: Any) -> tuple[list[Any], Any]:
    pairs = list(zip(record._layout.slots, record._values, strict=True))
    counts = tuple(x for slot, x in pairs if slot is _Slot.COUNT)
    return [x for slot, x in pairs if slot is _Slot.TENSOR], (record._layout, counts)


def _join(context: Any, tensors: Any) -> Record:
    layout, counts = context
    sources = {_Slot.TENSOR: iter(tensors), _Slot.COUNT: iter(counts)}
    return Record(layout, (next(sources[slot]) for slot in layout.slots))


optree.register_pytree_node(Record, _split, _join, namespace="plugrad")
