"""Keeping plugrad's own work from the profiling hook with which `jit` watches the user's code.

`sys.setprofile(None)` would do, but from Python 3.12 on each change rewrites all running code.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_this_thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_suspend, _resume = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((f"PyThreadState_{verb}Tracing", ctypes.pythonapi))
    for verb in ("Enter", "Leave")
)


class _Hook(threading.local):
    is_running = False
    is_suspended = False


hook = _Hook()


def set_hook(function: Callable[..., object] | None) -> None:
    """`sys.setprofile`, which Python 3.11 refuses while another thread is in its audit hooks."""
    while True:
        try:
            return sys.setprofile(function)
        except RuntimeError as error:
            if "another profile function is being installed" not in str(error):
                raise


def unwatched(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)` with the hook suspended. It must call no code of the user's directly."""
    if not hook.is_running:
        return function(*args)
    thread = _this_thread()
    try:
        hook.is_running, hook.is_suspended = False, True
        _suspend(thread)
        return function(*args)
    finally:
        hook.is_running, hook.is_suspended = True, False
        _resume(thread)


def watched(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, which is the user's, even if plugrad calls it from `unwatched`."""
    if not hook.is_suspended:
        return function(*args)
    thread = _this_thread()
    try:
        hook.is_running, hook.is_suspended = True, False
        _resume(thread)
        return function(*args)
    finally:
        hook.is_running, hook.is_suspended = False, True
        _suspend(thread)
