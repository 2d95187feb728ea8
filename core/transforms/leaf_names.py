"""Names for the leaves of a function's arguments and results, taken from the user's own code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from plugrad.transforms import trees


def of_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """A name for each leaf of `(args, kwargs)`, such as `x` or `params.bias`."""
    named = [*zip(_parameter_names(function), args, strict=False), *kwargs.items()]
    return [joined(name, *path) for name, tree in named for path in _paths(tree)]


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
        joined(*path) if path and isinstance(path[0], str) else joined("output", *path, by="_")
        for path in _paths(result)
    ]


def _paths(tree: Any) -> list[list[Any]]:
    accessors = trees.flatten(tree)[1].accessors()
    return [[getattr(step, "field", step.entry) for step in steps] for steps in accessors]


def joined(*parts: Any, by: str = ".") -> str:
    return by.join(str(part) for part in parts if part != "")
