"""The `__array_function__` protocol: matching a NumPy call to the function that carries it out."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.dispatch import device_among
from plugrad.functions.tensor.tensor import Tensor
from plugrad.interop.refusals import unsupported, write_out

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

FUNCTIONS: dict[Function, Function | str] = {}
"""By NumPy's function: our own, or its name in plugrad, which is looked up on first use.

Ours is given NumPy's required arguments by position and the optional ones under NumPy's names.
It need only declare the options that it supports, and `out` is done for it.
"""

_LAYOUT_OPTIONS = {"subok", "copy", "overwrite_input"}  # these change no value
_NO_VALUE = inspect.signature(np.sum).parameters["keepdims"].default


def implements(*originals: Function) -> Callable[[F], F]:
    """Have the decorated function answer these NumPy functions."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        return function

    return register


def forward(names: str, within: str = "") -> None:
    """Have plugrad's functions answer NumPy's of the same names, in the submodule `within`."""
    for name in names.split():
        path = f"{within}.{name}" if within else name
        FUNCTIONS[operator.attrgetter(path)(np)] = path


def array_function(
    func: Function,
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    like: Any = None,
) -> Any:
    """Carry out `func(*args, **kwargs)` on the backend of the tensors among the arguments.

    `like` is the tensor that NumPy asked. Given as `like=`, it is not among the arguments.
    """
    if not all(issubclass(kind, Tensor) or is_plain_array(kind) for kind in types):
        return NotImplemented
    name = f"{func.__module__}.{func.__name__}"
    if func not in FUNCTIONS:
        raise unsupported(name)
    function = resolve(FUNCTIONS[func])
    operands, options = _sort_arguments(func, args, kwargs)
    out = options.pop("out", None)
    options = _supported_options(name, func, function, options)
    device = device_among(_leaves([like, *args, *kwargs.values()]))
    with context.changed(device=device):  # so that plain arrays are adopted beside the tensors
        result = function(*operands, **options)
    return result if out is None else write_out(name, out, result)


def is_plain_array(kind: type) -> bool:
    """Whether this is an ndarray that means no more than its elements, unlike a masked array."""
    return kind is np.ndarray or kind is np.memmap


def resolve(function: Function | str) -> Function:
    """The function itself, or plugrad's of this name."""
    return operator.attrgetter(function)(pg) if isinstance(function, str) else function


def _leaves(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _leaves(item) if isinstance(item, list | tuple) else [item]


@functools.cache
def _parameters(function: Function) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # written in C: its arguments are passed on as they come
        return {}


def _sort_arguments(
    func: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Split a call into required arguments and options, however the caller spelled them."""
    operands, options, rest = [], dict(kwargs), list(args)
    for name, parameter in _parameters(func).items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            operands += [rest.pop(0)] if rest else []
        elif parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            break
        elif parameter.default is parameter.empty:
            operands.append(rest.pop(0) if rest else options.pop(name))
        elif rest:
            options[name] = rest.pop(0)
    return operands + rest, options


def _supported_options(
    name: str, func: Function, function: Function, options: dict[str, Any]
) -> dict[str, Any]:
    """The options that `function` takes. Any other must be one that changes nothing."""
    if any(p.kind is p.VAR_KEYWORD and p.name != "unused" for p in _parameters(function).values()):
        return options  # `**unused` holds only PyTorch's keywords
    supported = {}
    for option, value in options.items():
        if value is _NO_VALUE:
            continue
        if option in _parameters(function):
            supported[option] = value
            continue
        default = getattr(_parameters(func).get(option), "default", None)
        is_default = value is default or (isinstance(value, str | int) and value == default)
        if not is_default and option not in _LAYOUT_OPTIONS:
            raise unsupported(f"the argument `{option}` of {name}")
    return supported
