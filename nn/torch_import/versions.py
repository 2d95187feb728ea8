"""Putting our hooks into PyTorch, and refusing a version in which they do not work."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch
import torch.utils.checkpoint

import plugrad as pg
from plugrad import _internal
from plugrad.nn.torch_import import custom_functions, diversions
from plugrad.nn.torch_import.interception import Wrapped, inside

_installing = threading.Lock()


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return -gradient


def _stopped(x: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return x.clone()


def _through_a_new_tensor(x: torch.Tensor) -> torch.Tensor:
    result = torch.zeros(1, dtype=x.dtype)
    result[:1] = x
    return result


def _misbehaving() -> str | None:
    """The first feature that does not give its slope."""
    checks = {
        "autograd.Function": (_Reversal.apply, -1),
        "no_grad": (_stopped, 0),
        "a write to a new tensor": (_through_a_new_tensor, 1),
    }
    for name, (function, expected) in checks.items():

        def run(x: pg.Tensor, function: Any = function) -> Any:
            return inside(lambda: function(Wrapped(x)), x.device).inner.sum()

        try:
            if pg.grad(run)(pg.ones(1, pg.float32, backend="numpy")).item() != expected:
                return name
        except Exception as error:
            return f"{name} ({error!r})"
    return None


@functools.cache
def _installed() -> str | None:
    custom_functions.install()
    diversions.install()
    with _internal.eagerly():
        return _misbehaving()


def require_known_hooks() -> None:
    with _installing:
        failure = pg.while_tracing(_installed)
    if failure is not None:
        raise RuntimeError(
            f"plugrad cannot follow {failure} in PyTorch {torch.__version__}, and its results "
            "would be wrong. PyTorch 2.13 and 2.14 are known to work"
        )
