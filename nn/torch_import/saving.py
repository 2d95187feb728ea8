"""Having `state_dict` and `load_state_dict` run what a PyTorch module has added to its own."""

from __future__ import annotations

import functools
from typing import Any

import torch

from plugrad.nn.torch_import.detours import TheirHook


def take_state_hooks(ours: Any) -> None:
    source = ours._source
    for hook in source._state_dict_pre_hooks.values():
        ours.register_state_dict_pre_hook(TheirHook(hook))
    for hook in source._state_dict_hooks.values():
        ours.register_state_dict_post_hook(TheirHook(functools.partial(_after_saving, hook)))
    if not type(source)._load_from_state_dict.__module__.startswith("torch.nn."):
        ours.register_load_state_dict_pre_hook(TheirHook(_load_by_itself))  # it runs the hooks
    else:
        for hook in source._load_state_dict_pre_hooks.values():
            ours.register_load_state_dict_pre_hook(
                TheirHook(functools.partial(_before_loading, hook))
            )
    for hook in source._load_state_dict_post_hooks.values():
        ours.register_load_state_dict_post_hook(TheirHook(hook))


def _after_saving(hook: Any, source: Any, state: dict[str, Any], *rest: Any) -> None:
    if (other := hook(source, state, *rest)) is not None and other is not state:
        state.clear()
        state.update(other)


def _before_loading(hook: Any, source: Any, *args: Any) -> None:
    hook(*args)  # PyTorch has bound the module to it


def _load_by_itself(source: Any, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    """What it leaves in its tensors is what we then load. We also find the keys that are amiss."""
    metadata, strict, _, _, errors = rest
    with torch.no_grad():
        source._load_from_state_dict(state, prefix, metadata, strict, [], [], errors)
    for name, x in (source._parameters | source._buffers).items():
        if x is not None and prefix + name in state:
            state[prefix + name] = x.detach()
