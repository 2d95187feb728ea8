"""Calls between plugrad's code and PyTorch's: each side gets its own kind of tensor and module."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.module import Module
from plugrad.nn.torch_import import containers, layouts, module, records, sizes
from plugrad.nn.torch_import.interception import StandIns, Wrapped, inside, outside, unwrapped

_PLAIN = {bool, int, float, str, type(None)}
_ADDING = ("append", "extend", "insert", "update")  # of the containers of modules
_MUTABLE = (list, dict, collections.OrderedDict)


class Crossing:
    """The conversions for one call. What comes back is again the object that was given.

    Args:
        dtypes: Those to cast on the way to PyTorch's side, each with its replacement.
        owner: The record, if any, whose parts come back.
    """

    def __init__(
        self, device: pg.Device, dtypes: Mapping[Any, Any] = {}, owner: Any = None
    ) -> None:
        self._device, self._dtypes, self._owner = device, dtypes, owner
        self._stand_ins = StandIns()
        self._twins: dict[int, tuple[Any, Any]] = {}  # by id: an object, and it on the other side
        self._copies: list[tuple[Any, Any, list[Any]]] = []  # with the items that each began with

    def theirs(self, tree: Any) -> Any:
        return self._converted(tree, self._their_leaf)

    def ours(self, tree: Any) -> Any:
        return self._converted(tree, self._our_leaf)

    def _converted(self, x: Any, convert: Callable[[Any], Any]) -> Any:
        cls = type(x)
        if cls in _PLAIN:
            return x
        if id(x) in self._twins:
            return self._twins[id(x)][1]
        if cls in _MUTABLE:
            twin = self._refilled(cls(), x, convert)
            self._copies.append((x, twin, _items(twin)))
        elif (split := containers.split(x)) is not None:
            items = [self._converted(item, convert) for item in split[0]]
            is_same = all(map(operator.is_, items, split[0]))
            return (
                x
                if is_same
                else containers.joined(tuple if cls is torch.Size else cls, split[1], items)
            )
        else:
            twin = convert(x)
        self._twins[id(x)] = x, twin
        return twin

    def _refilled(self, target: Any, source: Any, convert: Callable[[Any], Any]) -> Any:
        items = [
            self._converted(x, convert)
            for x in (source if type(source) is list else source.values())
        ]
        target.clear()
        if type(target) is list:
            target.extend(items)
        else:
            target.update(zip(source, items, strict=True))
        return target

    def turn(self, convert: Callable[[Any], Any]) -> None:
        """After the call: pass on what it did to lists and dicts, and get ready for its result."""
        self._stand_ins.write_back()
        self._twins = {id(twin): (twin, x) for x, twin in self._twins.values() if _returns(x, twin)}
        for given, twin, before in self._copies[:]:
            if len(now := _items(twin)) != len(before) or not all(map(operator.is_, now, before)):
                self._refilled(given, twin, convert)

    def _their_leaf(self, x: Any) -> Any:
        if isinstance(x, Module):
            return module.counterpart(x)
        if type(x) is records.Record:
            return x._opened()
        if not isinstance(x, Tensor):
            is_array = isinstance(x, np.ndarray) or hasattr(type(x), "__dlpack__")
            if not is_array:
                return x.item() if isinstance(x, np.generic) else sizes.theirs(x)
        if isinstance(x, torch.Tensor):
            ours = unwrapped(x) if type(x) is Wrapped else unwrapped(x).to(self._device)
        else:
            ours = x if isinstance(x, Tensor) else pg.asarray(x, device=self._device)
        ours = pg.asarray(ours, self._dtypes.get(ours.dtype))
        if _internal.is_scalar(ours):
            ours = _internal.as_array(ours.clone())
        return Wrapped(self._stand_ins.note(x, ours))

    def _our_leaf(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return pg.asarray(x, device=None if type(x) is Wrapped else self._device)
        if isinstance(x, torch.nn.Module):
            return module.counterpart(x)
        if layouts.is_plain_object(x) and _holds_our_tensors(x):
            return records.Record.of(x, self._owner)
        return sizes.ours(x)


def _returns(given: Any, twin: Any) -> bool:
    """Whether `twin`, if it comes back, is to be `given` again. An array comes back as a tensor."""
    return not isinstance(given, Tensor | torch.Tensor) and not isinstance(
        twin, Tensor | torch.Tensor
    )


def _items(container: Any) -> list[Any]:
    return list(container) if type(container) is list else [*container, *container.values()]


def _holds_our_tensors(x: Any) -> bool:
    return any(type(value) is Wrapped for value in layouts.taken_apart(x).values)


def _device_of(subjects: Sequence[Any]) -> pg.Device:
    """That of the first module's weights, or else of the first tensor, or else the default."""
    for x in subjects:
        if type(x) is module.Imported:
            weights = itertools.chain(x._source.parameters(), x._source.buffers())
            if (first := next(weights, None)) is not None:
                return pg.asarray(first).device
    tensors = [x for x in pg.tree_leaves(subjects) if isinstance(x, Tensor)]
    return (tensors[0] if tensors else pg.asarray(False)).device


def call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] = {},
    owner: Any = None,
    dtypes: Mapping[Any, Any] = {},
) -> Any:
    """PyTorch's `function` on our arguments. `owner` is the module or record that it belongs to."""
    device = _internal.unwatched(_device_of, [owner, *args, *kwargs.values()])
    crossing = Crossing(device, dtypes, owner if type(owner) is records.Record else None)
    given, named = crossing.theirs((tuple(args), dict(kwargs)))
    result = inside(lambda: function(*given, **named), device)
    crossing.turn(crossing._our_leaf)
    return crossing.ours(result)


def call_back(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] = {}
) -> Any:
    """Our `function` on PyTorch's arguments."""

    def run() -> Any:
        crossing = Crossing(pg.asarray(False).device)
        given, named = crossing.ours((tuple(args), dict(kwargs)))
        result = function(*given, **named)
        crossing.turn(crossing._their_leaf)
        return crossing.theirs(result)

    return outside(run)


def attribute(owner: Any, name: str) -> Any:
    """One of PyTorch's module or object behind `owner`. Its lists and objects come as they are."""
    found = call(lambda obj: _Box(getattr(obj, name)), (owner,), owner=owner).content
    if inspect.ismethod(found):

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            def run(obj: Any, /, *args: Any, **kwargs: Any) -> Any:
                return getattr(obj, name)(*args, **kwargs)

            if type(owner) is not module.Imported:
                return call(run, (owner, *args), kwargs, owner)
            given = pg.tree_map(module.as_member, args) if name in _ADDING else args
            return call(run, (owner, *given), kwargs, owner, owner._input_dtypes())

        return method
    is_shared = type(found) in _MUTABLE and type(owner) is not records.Record
    return found if is_shared else call(lambda: found, (), owner=owner)


class _Box:
    """Crosses as it is."""

    __slots__ = ("content",)

    def __init__(self, content: Any) -> None:
        self.content = content
