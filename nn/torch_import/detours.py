"""What an imported module does in place of its `forward`, once it is compiled or has hooks of ours.

It is put on PyTorch's module, so that the calls which its own code makes take it too.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.backward_hooks import BackwardHooks
from plugrad.nn.compiled import Compiled
from plugrad.nn.hooks import Hook, hooks_at
from plugrad.nn.torch_import import crossing, module
from plugrad.nn.torch_import.interception import StandIns, inside, outside, unwrapped, wrapped
from plugrad.nn.torch_import.layouts import Layout, taken_apart


class Detour(_internal.Guarded):
    """The attribute `forward` of `source`.

    Attributes:
        forward: Any such attribute that it had before.
    """

    forward: Callable[..., Any] | None = None
    compiled: Compiled | None = None
    _hooks: tuple[Hook, ...] = ()

    def __init__(self, source: torch.nn.Module) -> None:
        self._source = weakref.ref(source)  # a cycle would keep the weights until it is collected

    @property
    def __wrapped__(self) -> Any:
        """For `inspect.signature`."""
        return plain_forward(self._source())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._hooks:
            return self._run(args, kwargs)
        hooks = BackwardHooks(
            module.counterpart(self._source()),
            *(
                [x.function for x in hooks_at(self, at)]
                for at in ("before backward", "after backward")
            ),
        )
        args = crossing.call_back(hooks.watch_arguments, (args,))
        return crossing.call_back(hooks.watch_output, (self._run(args, kwargs),))

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        source, compiled = self._source(), self.compiled
        if compiled is None or _internal.current_context().trace is not None:
            return plain_forward(source)(*args, **kwargs)
        layout, given, objects = taken_apart((args, kwargs))
        values, stand_ins = list(map(unwrapped, given)), StandIns()
        for theirs, ours in zip(given, values, strict=True):
            if isinstance(ours, Tensor):
                stand_ins.note(theirs, ours)
        # A count travels as the length of an empty tensor, so that jit can leave it free.
        tensors = [x if isinstance(x, Tensor) else pg.zeros((0, x), pg.bool) for x in values]
        after, results, origins = outside(lambda: compiled(source, layout, *tensors))
        stand_ins.write_back()
        known = {id(x): twin for x, twin in zip(values, given, strict=True)}
        results = [known[id(x)] if id(x) in known else wrapped(x) for x in results]
        return after.filled(results, {new: objects[old] for new, old in origins})[0][1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Detour, (self._source(),), {k: x for k, x in vars(self).items() if k != "_source"}


def forward_on_parts(source: torch.nn.Module, layout: Layout, *tensors: Tensor) -> Any:
    """From the parts of the arguments to those of the result, and of the arguments afterwards."""
    for obj in (source, *layout.constants):
        _internal.guard(obj)
    pairs = zip(tensors, layout.are_counts, strict=True)
    values = [wrapped(x.shape[1] if is_count else x) for x, is_count in pairs]
    (args, kwargs), objects = _internal.unwatched(layout.filled, values)
    result = inside(lambda: plain_forward(source)(*args, **kwargs), pg.asarray(False).device)
    after, values, objects_after = _internal.unwatched(taken_apart, (objects, result))
    numbers = {id(x): number for number, x in enumerate(objects)}
    origins = [(new, numbers[id(x)]) for new, x in enumerate(objects_after) if id(x) in numbers]
    return after, list(map(unwrapped, values)), _Origins(origins)


class _Origins(frozenset[tuple[int, int]]):
    """For each object that was among the arguments: its number afterwards, and before."""


def of(source: torch.nn.Module) -> Detour:
    if type(found := vars(source).get("forward")) is not Detour:
        vars(source)["forward"] = Detour(source)
        if found is not None:
            source.forward.forward = found
    detour: Detour = source.forward
    return detour


def plain_forward(source: Any) -> Any:
    if type(source.forward) is not Detour:
        return source.forward
    return source.forward.forward or type(source).forward.__get__(source)


class OurHook(_internal.Guarded):
    """A function of our modules and tensors, for PyTorch to call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return crossing.call_back(self.function, args, kwargs)


class TheirHook(OurHook):
    """The reverse."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return crossing.call(self.function, args, kwargs)


def take_backward_hooks(ours: Any) -> None:
    """PyTorch would hang those of the original on nodes of its own tape."""
    source = ours._source
    if source._backward_hooks and not source._is_full_backward_hook:
        raise TypeError("from_torch: use register_full_backward_hook, not register_backward_hook")
    for hook in source._backward_pre_hooks.values():
        ours.register_full_backward_pre_hook(TheirHook(hook))
    for hook in source._backward_hooks.values():
        ours.register_full_backward_hook(TheirHook(hook))
    source._backward_pre_hooks.clear()
    source._backward_hooks.clear()
