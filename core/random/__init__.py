"""Seeded random numbers. A seed gives the same bits on every backend, eager or jitted."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Unpack

from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.spec import Device
from plugrad.functions.arguments import gather_ints
from plugrad.functions.pytorch.unused import Storage, check_unused
from plugrad.functions.tensor.hints import no_attribute
from plugrad.functions.tensor.tensor import Tensor
from plugrad.random.default import default_generator, seed
from plugrad.random.generator import Generator

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "choice",
    "default_generator",
    "dirichlet",
    "gamma",
    "integers",
    "multinomial",
    "normal",
    "permutation",
    "poisson",
    "random",
    "seed",
    "standard_normal",
    "uniform",
]

_Arguments = ParamSpec("_Arguments")


def _on_default(
    method: Callable[Concatenate[Generator, _Arguments], Tensor],
) -> Callable[_Arguments, Tensor]:
    """A method of Generator as a function that draws from the default one."""

    def draw(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        return method(default_generator(), *args, **kwargs)

    draw.__name__ = draw.__qualname__ = method.__name__
    draw.__doc__ = method.__doc__
    vars(draw)["__signature__"] = inspect.signature(types.MethodType(method, Generator))
    return draw


bernoulli = _on_default(Generator.bernoulli)
beta = _on_default(Generator.beta)
binomial = _on_default(Generator.binomial)
categorical = _on_default(Generator.categorical)
choice = _on_default(Generator.choice)
dirichlet = _on_default(Generator.dirichlet)
gamma = _on_default(Generator.gamma)
integers = _on_default(Generator.integers)
multinomial = _on_default(Generator.multinomial)
normal = _on_default(Generator.normal)
permutation = _on_default(Generator.permutation)
poisson = _on_default(Generator.poisson)
random = _on_default(Generator.random)
standard_normal = _on_default(Generator.standard_normal)
uniform = _on_default(Generator.uniform)


def rand(
    *size: Any,
    requires_grad: bool = False,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
    backend: str | None = None,
    **unused: Unpack[Storage],
) -> Tensor:
    """PyTorch's spelling of `random.random`."""
    if unused:
        check_unused("rand", unused, Storage)
    source = generator or default_generator()
    drawn = source.random(gather_ints(size), dtype=dtype, device=device, backend=backend)
    return drawn.requires_grad_(requires_grad)


def randn(
    *size: Any,
    requires_grad: bool = False,
    generator: Generator | None = None,
    dtype: DTypeLike = None,
    device: Device | str | None = None,
    backend: str | None = None,
    **unused: Unpack[Storage],
) -> Tensor:
    """PyTorch's spelling of `random.standard_normal`."""
    if unused:
        check_unused("randn", unused, Storage)
    source = generator or default_generator()
    drawn = source.standard_normal(gather_ints(size), dtype=dtype, device=device, backend=backend)
    return drawn.requires_grad_(requires_grad)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        raise no_attribute(__name__, name)
