"""Refusing writes that nobody could see. In PyTorch they would reach a tensor through a view."""

from __future__ import annotations

import functools
import opcode
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Probe:
    """Counts the references that an object with no name has inside a call."""

    in_setitem: int

    def __setitem__(self, key: Any, value: Any) -> None:
        _Probe.in_setitem = sys.getrefcount(self)

    def in_call(self, *args: Any, **kwargs: Any) -> int:
        return sys.getrefcount(self)


_Probe()[0] = 0
UNNAMED_IN_SETITEM = _Probe.in_setitem
_UNNAMED_IN_CALL = _Probe().in_call()


def is_temporary(tensor: Any, caller: FrameType) -> bool:
    """Whether a write to `tensor`, which has no counted reference, stays out of sight."""
    if getattr(tensor, "_writes_through", True):
        return False
    # Newer Pythons lend a local variable to a call without counting it.
    return id(tensor) not in map(id, caller.f_locals.values())


def _discards_result(caller: FrameType) -> bool:
    following = caller.f_code.co_code[caller.f_lasti + 2 :: 2]
    return next(filter(None, following), None) == opcode.opmap["POP_TOP"]  # 0 is padding


def in_place(function: _Function) -> _Function:
    """Mark a function that overwrites its first argument, `tensor`.

    A statement like `function(x[0])` then raises, as it would change only a temporary copy.
    """

    @functools.wraps(function)
    def checked(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if sys.getrefcount(tensor) <= _UNNAMED_IN_CALL:
            caller = sys._getframe(1)
            if _discards_result(caller) and is_temporary(tensor, caller):
                raise TypeError(
                    "this write would be lost: tensors have no views, so x[i], x.view(...) and "
                    "x.detach() are temporary copies. Write x[i] = v, or for a parameter "
                    "x.data[i] = v"
                )
        return function(tensor, *args, **kwargs)

    return cast(_Function, checked)
