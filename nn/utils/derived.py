"""Attributes of a module that are computed from its parameters whenever they are read.

Nothing is stored, so no stale or traced weight stays behind, and `functional_call` reaches it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plugrad import Tensor
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter

Formula = Callable[[Module], Tensor]


def formulas(module: Module) -> dict[str, Formula]:
    return vars(module).get("_formulas", {})


@functools.cache
def _with_properties(plain: type[Module], names: tuple[str, ...]) -> type[Module]:
    """A subclass, since only a class can hold a property."""

    def computed(name: str) -> property:
        def refuse(module: Module, value: Any) -> None:
            raise AttributeError(f"{name} is parametrized or quantized, so it cannot be assigned")

        return property(lambda module: formulas(module)[name](module), refuse)

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (plain, names), module.__getstate__()

    members = {"__reduce_ex__": reduce, "_plain": plain, **{name: computed(name) for name in names}}
    return type(plain.__name__, (plain,), members) if names else plain


def _blank(plain: Any, names: tuple[str, ...]) -> Module:
    return object.__new__(_with_properties(plain, names))


def _set_formulas(module: Module, new: dict[str, Formula]) -> None:
    vars(module)["_formulas"] = new
    owner, own = module._computing(new)
    owner.__class__ = _with_properties(vars(type(owner)).get("_plain", type(owner)), tuple(new))
    vars(owner)["_formulas"] = own


def derive(module: Module, name: str, formula: Formula) -> None:
    """Replace the parameter `name` by `formula(module)`."""
    delattr(module, name)
    _set_formulas(module, {**formulas(module), name: formula})


def settle(module: Module, name: str) -> None:
    """Make `name` a parameter again, with the value that it has now."""
    value = getattr(module, name)
    _set_formulas(module, {key: f for key, f in formulas(module).items() if key != name})
    setattr(module, name, Parameter(value))
