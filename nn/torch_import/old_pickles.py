"""Pickles of modules that ran as exported graphs, and of the records that those returned."""

from __future__ import annotations

import sys
import types
from typing import Any

from plugrad import Tensor
from plugrad.nn.hooks import hooks_at
from plugrad.nn.torch_import.interception import Wrapped

# An `Exporter` was pickled as a call on PyTorch's module, which had blanks for its tensors.
sys.modules["plugrad.nn.torch_import.export"] = _export = types.ModuleType("export")
vars(_export)["Exporter"] = lambda module: module


def restore(ours: Any, state: dict[str, Any]) -> None:
    source = state.pop("_exporter")
    for table in (source._parameters, source._buffers):
        for name in table:
            x = state.pop(name)
            table[name] = Wrapped(x) if isinstance(x, Tensor) else x
    children = [state.pop(name) for name in source._modules]  # they live until `ours` has them
    source.training = state.pop("training")
    ours.__init__(source, state.pop("_casts_input"))
    del children
    held = types.SimpleNamespace(_hooks=state.pop("_hooks", ()))
    for hook in hooks_at(held, "before forward"):
        ours.register_forward_pre_hook(hook.function, with_kwargs=hook.with_kwargs)
    for hook in hooks_at(held, "after forward"):
        ours.register_forward_hook(hook.function, with_kwargs=hook.with_kwargs)
    for hook in hooks_at(held, "before backward"):
        ours.register_full_backward_pre_hook(hook.function)
    for hook in hooks_at(held, "after backward"):
        ours.register_full_backward_hook(hook.function)
    ours._hooks = held._hooks  # for those around saving and loading
    for name in state.keys() - {"_buffers"}:
        setattr(ours, name, state[name])
