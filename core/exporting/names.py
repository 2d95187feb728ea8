"""Names for a program's tensors, taken from the user's own code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plugrad.engine.cell import Cell
from plugrad.random import Generator, default_generator
from plugrad.transforms.leaf_names import joined


class Names:
    """Hands out names, none of them twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """`wanted`, with a number after it if need be."""
        name = wanted
        while not name or name in self._taken:
            self._repeats[wanted] = self._repeats.get(wanted, 0) + 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def of_tensors(
    function: Callable[..., Any], variables: Sequence[tuple[str, Any]]
) -> dict[int, str]:
    """Names, by id, for the tensors in `function` and in the `variables` that it read.

    A parameter is named as in the outermost module that holds it.
    """
    owner = getattr(function, "__self__", function)
    named: list[tuple[str, Any]] = [("", owner), *variables, ("random", default_generator())]
    modules = [(name, obj) for name, obj in named if _is_a(obj, "named_parameters")]
    modules.sort(key=lambda item: (item[1] is not owner, -len(list(item[1].modules()))))
    found: dict[int, str] = {}
    for prefix, module in modules:
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            found.setdefault(id(tensor), joined(prefix, name))
    for name, obj in named:
        if isinstance(obj, Cell):
            found.setdefault(id(obj), name)
        elif isinstance(obj, Generator):
            found.setdefault(id(obj._key), joined(name, "key"))
            found.setdefault(id(obj._counter), joined(name, "counter"))
    return found


def _is_a(obj: Any, mark: str) -> bool:
    """Core imports neither nn nor optim, so it knows their objects by a method."""
    return hasattr(type(obj), mark)
