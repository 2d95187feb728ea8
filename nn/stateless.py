"""Modules as pure functions of their tensors, for `grad` and `vmap`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.module import Module
from plugrad.nn.state import join

Tensors = dict[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    strict: bool = False,
) -> Any:
    """Call `module(*args, **kwargs)` with some of its tensors replaced for the length of the call.

    Args:
        parameter_and_buffer_dicts: Replacements by dotted name, in one dict or several. Naming a
            tied tensor once replaces it everywhere. An unknown name is an error.
        args: A tuple of arguments, or a single one.
        strict: Whether every parameter and buffer must be replaced.

    The module is changed while the call lasts, so give each thread its own.

    >>> layer = nn.Linear(2, 1)
    >>> loss = lambda params: nn.functional_call(layer, params, pg.tensor([1.0, 2.0])).sum()
    >>> pg.grad(loss)(dict(layer.named_parameters()))["weight"].tolist()
    [[1.0, 2.0]]
    """
    places = {
        join(path, name): (owner, name, tensor)
        for path, owner in module.named_modules(remove_duplicate=False)
        for name, tensor in owner._own(Tensor)
    }
    given = _merged(parameter_and_buffer_dicts)
    if unknown := [key for key in given if key not in places]:
        raise KeyError(f"functional_call: {type(module).__name__} has no tensors named {unknown}")

    replacements: dict[int, Tensor] = {}
    first_names: dict[int, str] = {}
    for key, value in given.items():
        old = places[key][2]
        first = first_names.setdefault(id(old), key)
        if given[first] is not value:
            raise ValueError(f"functional_call: {first!r} and {key!r} are tied; pass only one")
        is_tensor = isinstance(value, Tensor)
        replacements[id(old)] = value if is_tensor else pg.asarray(value, device=old.device)
    if strict:
        members = [*module.named_parameters(), *module.named_buffers()]
        if missing := [key for key, tensor in members if id(tensor) not in replacements]:
            raise KeyError(f"functional_call: no replacements were given for {missing}")

    with contextlib.ExitStack() as stack:
        for owner, name, old in places.values():
            if id(old) in replacements:
                stack.callback(owner._swap(name, replacements[id(old)]))
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))


def _merged(dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in [dicts] if isinstance(dicts, Mapping) else dicts:
        if repeated := sorted(merged.keys() & part.keys()):
            raise ValueError(f"functional_call: {repeated} appear in more than one dict")
        merged.update(part)
    return merged


def stack_module_state(models: Sequence[Module]) -> tuple[Tensors, Tensors]:
    """The parameters and the buffers of like models, stacked on a new first axis for `vmap`.

    >>> models = [nn.Linear(2, 1) for _ in range(3)]
    >>> params, buffers = nn.stack_module_state(models)
    >>> pg.vmap(lambda p: nn.functional_call(models[0], p, pg.ones(2)))(params).shape
    (3, 1)
    """
    if not models:
        raise ValueError("stack_module_state needs at least one model")

    def stacked(members: list[Tensors]) -> Tensors:
        if any(member.keys() != members[0].keys() for member in members):
            raise ValueError("stack_module_state needs models with the same structure")
        return {
            key: pg.stack([m[key].detach() for m in members]).requires_grad_(first.requires_grad)
            for key, first in members[0].items()
        }

    return (
        stacked([dict(model.named_parameters()) for model in models]),
        stacked([dict(model.named_buffers()) for model in models]),
    )
