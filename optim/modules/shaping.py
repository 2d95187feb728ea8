"""Modules without state that scale, clip or mask the update."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class LR(Module):
    """Multiply by the learning rate.

    Args:
        lr: The rate. In an optimizer, `param_groups[i]["lr"]` changes it.

    >>> from plugrad.optim import modules as m
    >>> module = m.LR(0.5)
    >>> round(module.update(3.0, module.init(0.0), 0.0)[0].item(), 4)
    1.5
    """

    def __init__(self, lr: Scalar) -> None:
        self.lr = checks.non_negative("lr", lr)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return u * step.rate(self.lr), state


class WeightDecay(Module):
    """Add a multiple of the parameters: an L2 penalty before a method, decoupled decay after.

    Args:
        weight_decay: The multiple.

    >>> from plugrad.optim import modules as m
    >>> module = m.WeightDecay(0.5)
    >>> round(module.update(1.0, module.init(4.0), 4.0)[0].item(), 4)
    3.0
    """

    def __init__(self, weight_decay: Scalar) -> None:
        self.weight_decay = checks.non_negative("weight_decay", weight_decay)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return u + step.params * self.weight_decay, state


class ClipValue(Module):
    """Clip each element to [-value, value].

    Args:
        value: The greatest magnitude.

    >>> from plugrad.optim import modules as m
    >>> module = m.ClipValue(2.0)
    >>> round(module.update(-5.0, module.init(0.0), 0.0)[0].item(), 4)
    -2.0
    """

    def __init__(self, value: Scalar) -> None:
        self.value = checks.positive("value", value)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return u.map(pg.clip, -self.value, self.value), state


def norms(u: Vector, order: float, per_tensor: bool) -> Vector | Tensor:
    """The norm of each part of `u`, or of all of it."""
    return u.map(lambda part: Vector([part]).norm(order)) if per_tensor else u.norm(order)


def rescale(u: Vector, norm: Vector | Tensor, target: Vector | Scalar) -> Vector:
    """`u`, whose norm is `norm`, with the norm `target`. Zeros stay zeros."""
    return u.map(lambda x, old, new: x * (new / pg.where(old == 0, 1, old)), norm, target)


class ClipNorm(Module):
    """Scale the update down to a norm of at most `max_norm`.

    Args:
        max_norm: The greatest norm.
        norm_type: The order of the norm, which may be infinite.
        per_tensor: Whether to treat each tensor by itself, rather than all as one vector.

    >>> import plugrad as pg
    >>> module, x = pg.optim.modules.ClipNorm(1.0), pg.tensor([3.0, 4.0])
    >>> module.update(x, module.init(x), x)[0].numpy().round(4).tolist()
    [0.6, 0.8]
    """

    def __init__(self, max_norm: Scalar, norm_type: float = 2.0, per_tensor: bool = False) -> None:
        self.max_norm = checks.positive("max_norm", max_norm)
        self.norm_type, self.per_tensor = checks.positive("norm_type", norm_type), per_tensor

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        def clip(x: Tensor, norm: Tensor, limit: Scalar) -> Tensor:
            return x * pg.where(norm <= limit, 1, limit / pg.maximum(norm, limit))

        return u.map(clip, norms(u, self.norm_type, self.per_tensor), self.max_norm), state


class Normalize(Module):
    """Scale the update to the norm `norm`. Zeros stay zeros.

    Args:
        norm: The norm of the result.
        norm_type: The order of the norm, which may be infinite.
        per_tensor: Whether to treat each tensor by itself, rather than all as one vector.

    >>> import plugrad as pg
    >>> module, x = pg.optim.modules.Normalize(10.0), pg.tensor([3.0, 4.0])
    >>> module.update(x, module.init(x), x)[0].numpy().round(4).tolist()
    [6.0, 8.0]
    """

    def __init__(
        self, norm: Scalar = 1.0, norm_type: float = 2.0, per_tensor: bool = False
    ) -> None:
        self.norm = checks.positive("norm", norm)
        self.norm_type, self.per_tensor = checks.positive("norm_type", norm_type), per_tensor

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return rescale(u, norms(u, self.norm_type, self.per_tensor), self.norm), state


class Cautious(Module):
    """Drop the elements that go against the gradient (Liang et al., 2024, arXiv:2411.16085).

    With the mask k = (u * gradient > 0), the result is u * k / max(mean(k), eps).

    Args:
        normalize: Whether to divide by that mean, which is taken for each tensor.
        eps: The least divisor.

    >>> from plugrad.optim import modules as m
    >>> module = m.Chain(m.HeavyBall(), m.Cautious())
    >>> _, state = module.update(4.0, module.init(0.0), 0.0)
    >>> round(module.update(-1.0, state, 0.0)[0].item(), 4)
    0.0
    """

    def __init__(self, normalize: bool = True, eps: float = 1e-3) -> None:
        self.normalize, self.eps = normalize, checks.positive("eps", eps)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return u.map(self._mask, step.grads), state

    def _mask(self, u: Tensor, grad: Tensor) -> Tensor:
        kept = (pg.sign(u) * pg.sign(grad) > 0).astype(u.dtype)
        return u * (kept / pg.maximum(kept.mean(), self.eps) if self.normalize else kept)
