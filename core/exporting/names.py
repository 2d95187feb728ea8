"""Names for a program's inputs, outputs and tensors, taken from the user's own code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from plugrad.engine.cell import Cell
from plugrad.random import Generator, default_generator
from plugrad.transforms import trees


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


def of_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """A name for each leaf of `(args, kwargs)`, such as `x` or `params.bias`."""
    named = [*zip(_parameter_names(function), args, strict=False), *kwargs.items()]
    return [_joined(name, *path) for name, tree in named for path in _paths(tree)]


def _parameter_names(function: Callable[..., Any]) -> Iterator[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:  # a builtin
        parameters = inspect.Signature().parameters
    positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    yield from positional
    yield from map("input_{}".format, range(len(positional), 2**31))


def of_results(result: Any) -> list[str]:
    """A name for each leaf: its key or field if it has one, or else `output` and its position."""
    return [
        _joined(*path) if path and isinstance(path[0], str) else _joined("output", *path, by="_")
        for path in _paths(result)
    ]


def _paths(tree: Any) -> list[list[Any]]:
    accessors = trees.flatten(tree)[1].accessors()
    return [[getattr(step, "field", step.entry) for step in steps] for steps in accessors]


def _joined(*parts: Any, by: str = ".") -> str:
    return by.join(str(part) for part in parts if part != "")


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
            found.setdefault(id(tensor), _joined(prefix, name))
    for name, obj in named:
        if isinstance(obj, Cell):
            found.setdefault(id(obj), name)
        elif isinstance(obj, Generator):
            found.setdefault(id(obj._key), _joined(name, "key"))
            found.setdefault(id(obj._counter), _joined(name, "counter"))
    return found


def _is_a(obj: Any, mark: str) -> bool:
    """Core imports neither nn nor optim, so it knows their objects by a method."""
    return hasattr(type(obj), mark)
