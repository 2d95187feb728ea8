"""Switching derivatives off and on: those of the tape, and of the transforms that are running."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from plugrad.engine import context
from plugrad.engine.modes import Function, Mode


def is_grad_enabled() -> bool:
    """Whether the tape is recording on this thread."""
    return context.current().grad_enabled


class GradMode(Mode):
    """A context manager, or a decorator, under which the tape is on or off."""

    _field = "stopped"

    def __init__(self, mode: bool) -> None:
        super().__init__()
        self._mode = mode

    def _change(self) -> dict[str, Any]:
        return {"grad_enabled": self._mode}


@overload
def no_grad(function: None = None) -> GradMode: ...
@overload
def no_grad(function: Function) -> Function: ...
def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Stop derivatives on this thread: a context manager, or a decorator.

    It stops the tape and any `grad`, `vjp` or `jvp` around it. One that is called inside it works.

    >>> w = pg.ones(2, requires_grad=True)
    >>> with pg.no_grad():
    ...     w -= 0.5
    >>> w.tolist(), w.is_leaf
    ([0.5, 0.5], True)
    """
    return GradMode(False) if function is None else GradMode(False)(function)


@overload
def enable_grad(function: None = None) -> GradMode: ...
@overload
def enable_grad(function: Function) -> Function: ...
def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Restart derivatives inside `no_grad`: a context manager, or a decorator."""
    return GradMode(True) if function is None else GradMode(True)(function)


class set_grad_enabled(GradMode):
    """Turn the tape on or off: for good as a plain call, else for a block or a function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)
