"""Showing a module's hooks the gradients of one call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor

Gradients: TypeAlias = tuple[Tensor | None, ...]


class _Gate:
    """Copies of some values, whose gradients `change` sees all together and may replace.

    Each is copied twice. The backward sweep visits later nodes first, so it has passed all the
    second copies, which collect, before it reaches a first one, which hands out.
    """

    def __init__(self, count: int, change: Callable[[Gradients], Gradients]) -> None:
        self._count, self._change = count, change
        self._collected: dict[int, Tensor] = {}
        self._changed: dict[int, Tensor | None] = {}

    def copies(self, values: Sequence[Any]) -> tuple[Any, ...]:
        for hook in (self._hand_out, self._collected.__setitem__):
            values = [x.clone() if _is_tracked(x) else x for x in values]
            for index, x in enumerate(values):
                if _is_tracked(x):
                    x.register_hook(functools.partial(hook, index))
        # The third takes the user's own hooks, which must come before these.
        return tuple(x.clone() if _is_tracked(x) else x for x in values)

    def _hand_out(self, index: int, gradient: Tensor) -> Tensor | None:
        if self._collected:
            gradients = tuple(self._collected.pop(i, None) for i in range(self._count))
            self._changed = dict(enumerate(self._change(gradients)))
        changed = self._changed.pop(index)
        return pg.zeros_like(gradient) if changed is None else changed


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad and pg.is_grad_enabled()


def _replaced(gradients: Gradients, returned: Any) -> Gradients:
    if returned is None:
        return gradients
    if not isinstance(returned, tuple | list) or len(returned) != len(gradients):
        raise TypeError(f"a backward hook must return None or a tuple of {len(gradients)}")
    return tuple(returned)


class BackwardHooks:
    """A module's backward hooks, for one call of it."""

    def __init__(
        self, module: Any, before: list[Callable[..., Any]], after: list[Callable[..., Any]]
    ) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: Gradients = ()
        self._no_grad_input: Gradients | None = None  # if no argument will have a gradient

    def watch_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self._after:
            return args
        args = _Gate(len(args), self._at_arguments).copies(args)
        if not any(map(_is_tracked, args)):
            self._no_grad_input = (None,) * len(args)
        return args

    def watch_output(self, output: Any) -> Any:
        if not self._before and not self._after:
            return output
        if isinstance(output, Tensor):
            return _Gate(1, self._at_output).copies([output])[0]
        if not isinstance(output, tuple):
            raise TypeError(
                f"backward hooks need a tensor or a tuple as the output, but "
                f"{type(self._module).__name__} returned a {type(output).__name__}"
            )
        copies = _Gate(len(output), self._at_output).copies(output)
        return output._make(copies) if hasattr(output, "_make") else copies

    def _at_output(self, gradients: Gradients) -> Gradients:
        for hook in self._before:
            gradients = _replaced(gradients, hook(self._module, gradients))
        self._grad_output = gradients
        if self._no_grad_input is not None:
            self._at_arguments(self._no_grad_input)
        return gradients

    def _at_arguments(self, gradients: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, ()
        # Without it, this is a later pass through the inside of the call, as for a penalty.
        for hook in self._after if grad_output else ():
            gradients = _replaced(gradients, hook(self._module, gradients, grad_output))
        return gradients
