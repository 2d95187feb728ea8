"""Constraining a parameter by computing it from free ones, with PyTorch's names and keys."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.containers import ModuleDict, ModuleList
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter
from plugrad.nn.utils import derived

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]

M = TypeVar("M", bound=Module)


class _Chain(ModuleList):
    """The parametrizations of one tensor, in order, and the parameters that the first takes."""

    def forward(self) -> Tensor:
        values = list(self.parameters(recurse=False))
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]


def _chains(module: Any) -> Any:
    return module.parametrizations


def _computed(name: str, module: Module) -> Tensor:
    return _chains(module)[name]()


def _chain_for(weight: Parameter, first: Module) -> _Chain:
    """It holds new parameters, so that the weight is untouched until the result is checked."""
    chain = _Chain([first])
    try:
        free = first.right_inverse(weight.detach()) if hasattr(first, "right_inverse") else weight
    except NotImplementedError:
        free = weight
    if isinstance(free, Tensor):
        chain.register_parameter("original", Parameter(free, weight.requires_grad))
    else:
        for number, x in enumerate(free):
            chain.register_parameter(f"original{number}", Parameter(x, weight.requires_grad))
    return chain


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of `module`, or with None any, has a parametrization."""
    chains = getattr(module, "parametrizations", {})
    return bool(chains) if tensor_name is None else tensor_name in chains


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Make reading a parameter give `parametrization(original)`, after any that it has already.

    Args:
        parametrization: If it is the first and has a method `right_inverse`, that turns the
            present value into the original, or into a tuple of them.
        unsafe: Whether it may change the shape or the dtype.

    >>> class Symmetric(nn.Module):
    ...     def forward(self, x):
    ...         return (x + x.T) / 2
    >>> from plugrad.nn.utils import parametrize
    >>> layer = parametrize.register_parametrization(nn.Linear(2, 2), "weight", Symmetric())
    >>> (layer.weight == layer.weight.T).all().item(), list(layer.state_dict())
    (True, ['bias', 'parametrizations.weight.original'])
    """
    is_first = not is_parametrized(module, tensor_name)
    with pg.no_grad():
        weight = getattr(module, tensor_name, None)
        if weight is None or (is_first and not isinstance(weight, Parameter)):
            raise ValueError(f"{type(module).__name__} has no plain parameter {tensor_name!r}")
        parametrization.train(module.training)
        chain = _chain_for(weight, parametrization) if is_first else None
        if not unsafe:
            result = parametrization(weight) if chain is None else chain()
            if (result.shape, result.dtype) != (weight.shape, weight.dtype):
                raise ValueError(
                    f"the parametrization turns {tensor_name!r} from {weight.dtype}{weight.shape} "
                    f"into {result.dtype}{result.shape}. If that is meant, pass unsafe=True"
                )
    if chain is None:
        _chains(module)[tensor_name].append(parametrization)
        return module
    if "original" in vars(chain):  # the same object, since an optimizer or a tie may hold it
        weight.data = chain.get_parameter("original").detach()
        chain.register_parameter("original", weight)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    _chains(module)[tensor_name] = chain
    derived.derive(module, tensor_name, functools.partial(_computed, tensor_name))
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make it a plain parameter again: with its present value, or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name!r} of {type(module).__name__} has no parametrization")
    chains = _chains(module)
    original = vars(chains[tensor_name]).get("original")
    if original is None and not leave_parametrized:
        raise ValueError(f"{tensor_name!r} has several originals, so it needs leave_parametrized")
    derived.settle(module, tensor_name)
    if original is not None:
        if leave_parametrized:
            original.data = getattr(module, tensor_name).detach()
        setattr(module, tensor_name, original)
    del chains[tensor_name]
    if not chains:
        delattr(module, "parametrizations")
    return module
