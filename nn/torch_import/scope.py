"""The stretch of a thread's work in which PyTorch's code runs on our tensors."""

from __future__ import annotations

import threading
from typing import Any

import torch

import plugrad as pg
from plugrad import _internal


class _Scope(threading.local):
    device: pg.Device | None = None  # for new tensors. None outside the scope
    catches_ops = False  # whether our dispatch mode is on PyTorch's stack
    mirrors_autocast = False  # whether PyTorch's flag stands for our mode


scope = _Scope()


def takes_derivatives() -> bool:
    """Our side of `torch.is_grad_enabled()`. A transform that began under `no_grad` takes them."""
    now = _internal.current_context()
    return now.stopped < now.scope.order


def the_default_dtype_of_pytorch() -> Any:
    return torch.get_default_dtype()


def the_autocast_of_pytorch() -> Any:
    return torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")


def guard_settings() -> None:
    """Have a trace hold only for PyTorch's settings as it first finds them."""
    if (trace := _internal.current_context().trace) is not None:
        while trace.parent is not None:
            trace = trace.parent
        for setting in (the_default_dtype_of_pytorch, the_autocast_of_pytorch):
            trace.probes.setdefault(setting, setting())
        _internal.guard(torch.nn.modules.module._global_forward_pre_hooks)
        _internal.guard(torch.nn.modules.module._global_forward_hooks)


# What `jit` may take for pure among PyTorch's native functions.

_OPS = {"torch", *(f"torch._C._{name}" for name in ("fft", "functorch", "linalg", "nn", "special"))}
_RANDOM_LAYERS = ("attention", "noise", "noise_")
_STATEFUL = ("get_", "set_", "_set_", "init_", "from_file")
_FIXED = (
    *("_get_privateuse1_backend_name", "_is_autocast_available", "_log_api_usage_once"),
    *("_get_tracing_state", "_is_tracing", "_is_torch_function", "_accelerator_getAccelerator"),
)
_OF_THE_SCOPE = (
    *("_has_torch_function", "_push_on_torch_function", "_pop_torch_function"),
    *("_len_torch_function", "_get_function_stack", "_len_torch_dispatch", "_get_dispatch"),
    *("is_grad_enabled", "_set_grad_enabled", "is_inference_mode", "get_default_dtype"),
    *("_are_functorch", "unwrap_if_dead", "_get_mkldnn_enabled", "_get_cudnn_enabled"),
    *("__enter__", "__exit__", "__init__"),  # of the blocks that set its modes
    *("_get_deterministic", "_cuda_isCurrentStreamCapturing", "_xpu_isCurrentStreamCapturing"),
)


def _vouches_for(function: Any) -> bool:
    module, name, owner = str(function.__module__), function.__name__, function.__self__
    is_inside = scope.device is not None
    if isinstance(owner, torch.Size | torch.dtype | torch.device):
        return True
    if isinstance(owner, torch.Tensor) or getattr(owner, "__module__", "").startswith("torch"):
        module = "torch"
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return is_inside
    if module.partition(".")[0] != "torch":
        return False
    if "autocast" in name:
        guard_settings()
        return True
    if module == "torch._C._nn" and not name.endswith(_RANDOM_LAYERS):
        return True  # a `partial` of one is judged after the scope has ended
    is_op = (module in _OPS or module.startswith("torch._ops.")) and not name.startswith(_STATEFUL)
    return name.startswith(_FIXED) or (is_inside and (is_op or name.startswith(_OF_THE_SCOPE)))


_internal.VOUCHERS.append(_vouches_for)
