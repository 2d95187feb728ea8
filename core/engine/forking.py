"""Keeping `fork` away from work that its child could not finish.

The child has only the thread that forked. It would wait for ever for a lock or an import that
another thread was in the middle of, and would see half of a step that updates in place.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from plugrad.engine import turns

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=turns.stop_all,
        after_in_parent=functools.partial(turns.resume, is_child=False),
        after_in_child=functools.partial(turns.resume, is_child=True),
    )


def unforked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Have a `fork` on another thread wait until `function` has returned.

    Args:
        function: One that takes a lock, imports a module or runs a compiler.
    """

    @functools.wraps(function)
    def whole(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return turns.before_any_fork(functools.partial(function, *args, **kwargs))

    return whole


class cached_property(Generic[Result]):
    """That of `functools` has, in Python 3.11, one lock for all instances."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        computed = turns.before_any_fork(self._compute, instance)
        first: Result = vars(instance).setdefault(self._compute.__name__, computed)
        return first
