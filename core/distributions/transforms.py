"""Invertible maps, for `TransformedDistribution`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import plugrad as pg
from plugrad.distributions import constraints
from plugrad.distributions.constraints import Constraint
from plugrad.engine.spec import Shape, broadcast_shapes
from plugrad.functions.arguments import ArrayLike, as_tensor, as_tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import expit, log_expit, logit
from plugrad.transforms.jit.guards import Guarded


def sum_last(x: Tensor, count: int) -> Tensor:
    """The sum over the last `count` axes."""
    return pg.sum(x, tuple(range(-count, 0))) if count else x


class Transform(Guarded):
    """A bijection between events of one shape.

    A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`, and for `cdf` also `sign`.

    Args:
        cache_size: With 1, the inverse of the latest result is the input that gave it. Use this
            where the map saturates, as tanh does. Under `jit`, make such a transform inside the
            jitted function.
    """

    domain: Constraint = constraints.real
    codomain: Constraint = constraints.real
    bijective = True
    _cache_size = 0
    _latest: tuple[Tensor, Tensor] | None = None

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size

    def __call__(self, x: ArrayLike) -> Tensor:
        """The image of `x`."""
        y = self._call(x := as_tensor(x))
        if self._cache_size:
            self._latest = x, y
        return y

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        return _Inverse(self)

    @property
    def sign(self) -> Tensor | int:
        """1 where the map increases, and -1 where it decreases."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |dy/dx| for each event, where `y` is the image of `x`."""
        raise NotImplementedError

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the image of an array, which broadcasting with parameters may widen."""
        return shape

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def _is_fixed(self) -> bool:
        """Whether the map is known to have no parameters."""
        return False

    def _identity(self) -> tuple[object, ...]:
        """What two transforms must share to be the same map."""
        return (type(self) if self._is_fixed() else self,)


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        self._forward, self.domain, self.codomain = forward, forward.codomain, forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> Tensor | int:
        return self._forward.sign

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._forward.forward_shape(shape)

    def _call(self, x: Tensor) -> Tensor:
        latest = self._forward._latest
        return latest[0] if latest and latest[1] is x else self._forward._inverse(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def _identity(self) -> tuple[object, ...]:
        return (_Inverse, *self._forward._identity())


class _Increasing(Transform):
    """An increasing map without parameters."""

    sign = 1

    def _is_fixed(self) -> bool:
        return type(self).__module__ == __name__  # a user's subclass may add parameters


class ExpTransform(_Increasing):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return pg.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return pg.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Increasing):
    """y = 1 / (1 + exp(-x)), kept off 0 and 1 so that it can be inverted."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        y = expit(x)
        limits = pg.finfo(y.dtype)
        return pg.clip(y, limits.smallest_normal, 1 - limits.eps / 2)

    def _inverse(self, y: Tensor) -> Tensor:
        return logit(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_expit(x) + log_expit(-x)


class SoftplusTransform(_Increasing):
    """y = log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return pg.logaddexp(x, 0.0)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + pg.log(-pg.expm1(-y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_expit(x)


class TanhTransform(_Increasing):
    """y = tanh(x). It rounds to ±1 early, so give it `cache_size=1`."""

    codomain = constraints.interval(-1, 1)

    def _call(self, x: Tensor) -> Tensor:
        return pg.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return pg.atanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + log_expit(2 * x) + log_expit(-2 * x)


class AffineTransform(Transform):
    """y = loc + scale * x, for events of `event_dim` axes."""

    def __init__(
        self, loc: ArrayLike, scale: ArrayLike, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    @property
    def sign(self) -> Tensor | int:
        if isinstance(self.scale, int | float):
            return 1 if self.scale > 0 else -1
        return pg.sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_last(pg.log(pg.abs(pg.ones_like(y) * self.scale)), self.domain.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shapes(shape, *(x.shape for x in as_tensors([self.loc, self.scale])))

    def _identity(self) -> tuple[object, ...]:
        return AffineTransform, self.loc, self.scale


class ComposeTransform(Transform):
    """The maps in `parts`, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = list(parts)
        if self.parts:
            axes = max(part.domain.event_dim for part in self.parts)
            first, last = self.parts[0].domain, self.parts[-1].codomain
            self.domain = constraints.independent(first, axes - first.event_dim)
            self.codomain = constraints.independent(last, axes - last.event_dim)

    @property
    def sign(self) -> Tensor | int:
        return math.prod(part.sign for part in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = sum_last(pg.zeros_like(x), self.domain.event_dim)
        for part in self.parts:
            image = part._call(x)  # past the cache, which a later inverse may need
            term = part.log_abs_det_jacobian(x, image)
            total, x = total + sum_last(term, self.domain.event_dim - part.domain.event_dim), image
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def _identity(self) -> tuple[object, ...]:
        return tuple(item for part in self.parts for item in part._identity())


def are_same(first: Transform, second: Transform) -> bool:
    """Whether two transforms are known to be one map, without looking at any tensor's data."""
    left, right = first._identity(), second._identity()
    return len(left) == len(right) and all(
        a is b or (isinstance(a, int | float) and isinstance(b, int | float) and a == b)
        for a, b in zip(left, right, strict=True)
    )
