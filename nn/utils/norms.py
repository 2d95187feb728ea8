"""Weight normalization and spectral normalization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad._internal import without_autocast
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter
from plugrad.nn.utils import derived

M = TypeVar("M", bound=Module)


def _parameter(module: Module, name: str, caller: str) -> Parameter:
    weight = dict(module.named_parameters(recurse=False, remove_duplicate=False)).get(name)
    if not isinstance(weight, Parameter):
        raise ValueError(f"{caller}: {type(module).__name__} has no plain parameter {name!r}")
    return weight


def _remove(module: M, name: str, kind: type, suffixes: tuple[str, ...]) -> M:
    formula = derived.formulas(module).get(name)
    if not isinstance(formula, kind):
        raise ValueError(f"{name!r} of {type(module).__name__} does not have this normalization")
    derived.settle(module, name)
    for suffix in suffixes:
        delattr(module, name + suffix)
    owners = [getattr(hook.function, "__self__", None) for hook in module._hooks]
    module._hooks = tuple(
        h for h, own in zip(module._hooks, owners, strict=True) if own is not formula
    )
    return module


@dataclass(eq=False)
class _WeightNorm:
    name: str
    dim: int | None

    def length(self, v: Tensor) -> Tensor:
        if self.dim is None:
            return pg.linalg.vector_norm(v)
        others = [axis for axis in range(v.ndim) if axis != self.dim]
        return pg.linalg.vector_norm(v, axis=others, keepdims=True)

    def __call__(self, module: Module) -> Tensor:
        g, v = getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v")
        return v * (g / self.length(v))

    def rename_keys(self, module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Take checkpoints of `torch.nn.utils.parametrizations.weight_norm` too."""
        for number, suffix in enumerate("gv"):
            if (key := f"{prefix}parametrizations.{self.name}.original{number}") in state:
                state[f"{prefix}{self.name}_{suffix}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight's length and direction apart: w = g v / ‖v‖ (Salimans and Kingma, 2016).

    Args:
        name: The parameter, which `name_g` and `name_v` replace.
        dim: The axis whose slices each have a length. None, or -1 as in PyTorch, gives one in all.

    >>> layer = nn.utils.weight_norm(nn.Linear(3, 2))
    >>> layer.weight_g.shape, layer.weight_v.shape, layer.weight.shape
    ((2, 1), (2, 3), (2, 3))
    """
    weight = _parameter(module, name, "weight_norm")
    if dim is not None and not -weight.ndim <= dim < weight.ndim:
        raise ValueError(f"weight_norm: shape {weight.shape} has no axis {dim}")
    formula = _WeightNorm(name, None if dim is None or dim == -1 else dim % weight.ndim)
    module.register_parameter(f"{name}_g", Parameter(formula.length(weight), weight.requires_grad))
    module.register_parameter(f"{name}_v", Parameter(weight, weight.requires_grad))
    module.register_load_state_dict_pre_hook(formula.rename_keys)
    derived.derive(module, name, formula)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, keeping the weight's present value."""
    return _remove(module, name, _WeightNorm, ("_g", "_v"))


@dataclass(eq=False)
class _SpectralNorm:
    name: str
    iterations: int
    eps: float
    dim: int

    def matrix(self, weight: Tensor) -> Tensor:
        return pg.moveaxis(weight, self.dim, 0).reshape(weight.shape[self.dim], -1)

    def unit(self, x: Tensor) -> Tensor:
        return x / pg.maximum(pg.linalg.vector_norm(x), self.eps)

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v")]

    @without_autocast
    def __call__(self, module: Module) -> Tensor:
        weight, u, v = self.parts(module)
        return weight / (u @ (self.matrix(weight) @ v))

    @without_autocast
    def iterate(self, module: Module, args: Any) -> None:
        if not module.training:
            return
        weight, old_u, old_v = self.parts(module)
        matrix, u = self.matrix(weight.detach()), old_u
        for _ in range(self.iterations):
            v = self.unit(u @ matrix)
            u = self.unit(matrix @ v)
        _internal.assign([(old_u, u), (old_v, v)])


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value: w = W / (uᵀ W v) (Miyato et al., 2018).

    Args:
        name: The parameter, which `name_orig` and the buffers `name_u` and `name_v` replace.
        n_power_iterations: How often each call in training mode refines `u` and `v`.
        dim: The axis of the outputs: by default 0, or 1 in a transposed convolution.

    >>> layer = nn.utils.spectral_norm(nn.Linear(3, 2), n_power_iterations=50)
    >>> _ = layer(pg.ones(3))
    >>> round(pg.linalg.matrix_norm(layer.weight, ord=2).item(), 3)
    1.0
    """
    weight = _parameter(module, name, "spectral_norm")
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: needs an iteration or more, got {n_power_iterations}")
    if dim is None:
        dim = int(any(kind.__name__.startswith("ConvTranspose") for kind in type(module).__mro__))
    formula = _SpectralNorm(name, n_power_iterations, eps, dim)
    for suffix, size in zip(("_u", "_v"), formula.matrix(weight).shape, strict=True):
        module.register_buffer(name + suffix, formula.unit(weight.new_zeros(size).normal_()))
    module.register_parameter(f"{name}_orig", weight)
    module.register_forward_pre_hook(formula.iterate)
    derived.derive(module, name, formula)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`, keeping the weight's present value."""
    return _remove(module, name, _SpectralNorm, ("_orig", "_u", "_v"))
