"""`pg.autocast` around PyTorch's code, which may ask whether it is on, and may turn it off.

PyTorch's flag stands for our mode there. The casts that PyTorch would make for it are left out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

import plugrad as pg
from plugrad import _internal
from plugrad.nn.torch_import.scope import scope

Result = TypeVar("Result")


def mirrored(run: Callable[[], Result], device: pg.Device) -> Result:
    """`run()`, with PyTorch's flag set as our mode is."""
    precisions = _internal.current_context().autocast
    rounds = precisions is not None and precisions.on(device) is not None
    if not (rounds or scope.mirrors_autocast):
        return run()
    before = scope.mirrors_autocast, torch.is_autocast_enabled("cpu")
    try:
        _set(rounds, rounds)
        return run()
    finally:
        _set(*before)


def _set(mirrors: bool, flag: bool) -> None:
    scope.mirrors_autocast = mirrors
    torch.set_autocast_enabled("cpu", flag)


def followed(run: Callable[..., Result], *args: Any) -> Result:
    """`run(*args)`, with our mode off if PyTorch's code has cleared the flag."""
    if not scope.mirrors_autocast or torch.is_autocast_enabled("cpu"):
        return run(*args)
    with _internal.changed_context(autocast=None):
        return run(*args)


def without_casts(run: Callable[..., Result], *args: Any) -> Result:
    with torch._C._DisableAutocast():
        return run(*args)
