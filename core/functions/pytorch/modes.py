"""PyTorch's functions that set where and how code runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

import plugrad as pg
from plugrad.engine.autodiff.grad_mode import GradMode
from plugrad.engine.modes import Function
from plugrad.engine.plugins.selection import resolve_device
from plugrad.engine.spec import Device


def device(type: Device | str, index: int | None = None) -> Device:
    """The device of this name, on the default backend if that has it. "cuda" means "gpu"."""
    return resolve_device(None, type if index is None else f"{type}:{index}")


@overload
def inference_mode(mode: bool = True) -> GradMode: ...
@overload
def inference_mode(mode: Function) -> Function: ...
def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """The same as `no_grad`, or with False as `enable_grad`."""
    return pg.no_grad(mode) if callable(mode) else GradMode(not mode)
