"""Overwriting a module's tensors: all of them, or none."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.parameter import UncastBuffer


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` found in only the module, and in only the state dict."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_floating(x: Tensor) -> bool:
    return x.dtype.kind not in "biu"  # bfloat16 has no kind of its own


def incompatible_keys(targets: Mapping[str, Tensor], state: Mapping[str, Any]) -> IncompatibleKeys:
    # A tied tensor has several names, and files often hold it under just one.
    supplied = {id(target) for key, target in targets.items() if key in state}
    return IncompatibleKeys(
        [key for key, target in targets.items() if id(target) not in supplied],
        [key for key in state if key not in targets],
    )


def match(
    targets: Mapping[str, Tensor], state: Mapping[str, Any]
) -> tuple[list[tuple[Tensor, Tensor]], list[str]]:
    """Each target that `state` has a value for with that value, and what is wrong with them."""
    problems = []
    sources: dict[int, tuple[str, Tensor]] = {}
    for key, target in targets.items():
        if key not in state:
            continue
        try:
            source = _converted(state[key], target)
        except (TypeError, ValueError) as error:
            problems.append(f"{key!r}: {error}")
            continue
        first_key, first = sources.setdefault(id(target), (key, source))
        if first_key != key and not pg.all((first == source) | pg.isnan(first)):
            problems.append(f"{first_key!r} and {key!r} are tied, but their values differ")
    return [(targets[key], source) for key, source in sources.values()], problems


def _converted(value: Any, target: Tensor) -> Tensor:
    source = pg.asarray(value, target.dtype, device=target.device)
    if source.shape != target.shape:
        raise ValueError(f"has shape {source.shape}, but the module's is {target.shape}")
    return source


def move(tensors: Sequence[Tensor], convert: Callable[[Tensor], Tensor]) -> None:
    moved = []
    for tensor in tensors:
        result = _internal.lazily(convert, tensor)
        if not is_floating(tensor) or isinstance(tensor, UncastBuffer):
            result = tensor.to(result.device)
        elif not is_floating(result):
            raise TypeError(f"a module can only be cast to a floating dtype, not {result.dtype}")
        moved.append((tensor, result))
    _internal.assign(moved)
    for tensor in tensors:
        if tensor.grad is not None:
            tensor.grad = tensor.grad.to(tensor)
