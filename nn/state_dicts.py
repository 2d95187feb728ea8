"""`state_dict` and `load_state_dict`, with their hooks and the modules' extra state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn import state
from plugrad.nn.hooks import hooks_at

if TYPE_CHECKING:
    from plugrad.nn.module import Module

_EXTRA = "_extra_state"


def _walk(
    module: Module, prefix: str, above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Module, bool]]:
    """Each module with its keys' prefix, before its children (True) and again after them."""
    if id(module) not in above:
        yield prefix, module, True
        for name, child in module._own(pg.nn.Module):
            yield from _walk(child, f"{prefix}{name}.", (*above, id(module)))
        yield prefix, module, False


def collect(root: Module, found: dict[str, Any], prefix: str, keep_vars: bool) -> dict[str, Any]:
    _internal.guard(root)
    snapshots: dict[int, Tensor] = {}  # a tied weight has one, so that a write shows under each key
    for path, module, is_entering in _walk(root, prefix):
        if not is_entering:
            for hook in hooks_at(module, "after saving"):
                if hook.function(module, found, path, {}) is not None:
                    raise TypeError("a state-dict hook must change the dict, and return None")
            continue
        for hook in hooks_at(module, "before saving"):
            hook.function(module, path, keep_vars)
        for name, x in module._saved():
            if not keep_vars and id(x) not in snapshots:
                snapshots[id(x)] = _internal.snapshot_of(x)
            found[path + name] = snapshots.get(id(x), x)
        if module._overrides("get_extra_state"):
            found[path + _EXTRA] = module.get_extra_state()
    return found


def _key_problems(keys: state.IncompatibleKeys, strict: bool) -> list[str]:
    return [
        f"{kind} keys: {', '.join(map(repr, names))}"
        for kind, names in zip(("missing", "unexpected"), keys, strict=True)
        if names and strict
    ]


def _refusal(root: Module, problems: list[str]) -> RuntimeError:
    heading = f"cannot load this state dict into {type(root).__name__}:"
    return RuntimeError("\n  ".join([heading, *problems]))


def load(root: Module, given: Mapping[str, Any], strict: bool) -> state.IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(
            f"load_state_dict takes a dict of tensors, not a {type(given).__name__}. "
            "Pass pg.load(path) or module.state_dict()"
        )
    _internal.guard(root)
    values, keys = dict(given), state.IncompatibleKeys([], [])
    problems: list[str] = []
    targets: dict[str, Tensor] = {}
    with_extra: dict[str, Module] = {}
    afterwards = []
    for path, module, is_entering in _walk(root, ""):
        if not is_entering:
            afterwards += [(module, hook) for hook in hooks_at(module, "after loading")]
            continue
        for hook in hooks_at(module, "before loading"):
            hook.function(module, values, path, {}, strict, *keys, problems)
        targets.update((path + name, x) for name, x in module._saved())
        if module._overrides("set_extra_state"):
            with_extra[path + _EXTRA] = module
        if hasattr(type(module), "_load_from_state_dict"):
            problems.append(
                f"{type(module).__name__}._load_from_state_dict would not be called. "
                "Use register_load_state_dict_pre_hook"
            )

    extras = {key: values.pop(key) for key in with_extra if key in values}
    for listed, found in zip(keys, state.incompatible_keys(targets, values), strict=True):
        listed += found
    keys.missing_keys.extend(key for key in with_extra if key not in extras)
    pairs, misfits = state.match(targets, values)
    # A hook that runs afterwards may still forgive a key.
    if problems or misfits or (_key_problems(keys, strict) and not afterwards):
        raise _refusal(root, [*_key_problems(keys, strict), *problems, *misfits])

    with pg.no_grad():
        earlier = [(target, target.clone()) for target, _ in pairs if extras or afterwards]
    earlier_extras = {key: with_extra[key].get_extra_state() for key in extras if afterwards}
    _internal.assign(pairs)
    try:
        for key, extra in extras.items():
            with_extra[key].set_extra_state(extra)
        for module, hook in afterwards:
            hook.function(module, keys)
        if remaining := _key_problems(keys, strict):
            raise _refusal(root, remaining)
    except BaseException:
        _internal.assign(earlier)
        for key, extra in earlier_extras.items():
            with_extra[key].set_extra_state(extra)
        raise
    return keys
