"""The distributions that a generator draws from."""

from __future__ import annotations

import importlib
import math
from types import ModuleType

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.dispatch import device_among
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.plugins.selection import resolve_device
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_shape, normalize_axis
from plugrad.functions.creation import DeviceLike
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.sorting import searchsorted
from plugrad.random.arguments import (
    float_layout,
    layout,
    per_category,
    placed,
    population,
    reject,
    require_count,
    require_positive,
    widened,
)
from plugrad.random.stream import Stream

_INT64_MAX = 2**63 - 1


class Generator(Stream):
    """A stream of random numbers: Threefry applied to a key and a running counter.

    Its state is two tensors, so `jit` advances it like any other state.
    """

    def random(
        self,
        size: ShapeLike | None = None,
        dtype: DTypeLike = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Samples from [0, 1)."""
        return self._unit(*float_layout("random", [], size, dtype, device, backend))

    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Samples from [low, high), differentiable in both."""
        shape, dtype, target = float_layout("uniform", [low, high], size, dtype, device, backend)
        low, high = placed([low, high], target)
        return pg.asarray(low + (high - low) * self._unit(shape, dtype, target), dtype)

    def standard_normal(
        self,
        size: ShapeLike | None = None,
        dtype: DTypeLike = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Gaussian samples with mean 0 and variance 1."""
        shape, dtype, target = float_layout("standard_normal", [], size, dtype, device, backend)
        wide = dtypes.accumulator_of(dtype)
        radius = pg.sqrt(-2 * pg.log1p(-self._unit(shape, wide, target)))  # Box-Muller
        return pg.asarray(radius * pg.cos(2 * math.pi * self._unit(shape, wide, target)), dtype)

    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Gaussian samples, differentiable in `loc` and `scale`."""
        shape, dtype, target = float_layout("normal", [loc, scale], size, dtype, device, backend)
        loc, scale = placed([loc, scale], target)
        reject(scale < 0, "normal: scale must not be negative")
        standard = self.standard_normal(shape, dtypes.accumulator_of(dtype), device=target)
        return pg.asarray(loc + scale * standard, dtype)

    def gamma(
        self,
        shape: ArrayLike,
        scale: ArrayLike = 1.0,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Gamma samples, differentiable in `shape` and `scale`."""
        size, dtype, target = float_layout("gamma", [shape, scale], size, dtype, device, backend)
        a, scale = widened([shape, scale], target)
        reject(~((a >= 0) & (a < math.inf)), "gamma: shape must be finite and not negative")
        reject(scale < 0, "gamma: scale must not be negative")
        return pg.asarray(scale * pg.exp(_variates().log_gamma(self.bits(size, target), a)), dtype)

    def beta(
        self,
        a: ArrayLike,
        b: ArrayLike,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Beta samples, differentiable in `a` and `b`."""
        shape, dtype, target = float_layout("beta", [a, b], size, dtype, device, backend)
        both = pg.stack(pg.broadcast_arrays(*widened([a, b], target)), -1)
        require_positive(both, "beta: a and b")
        logs = _variates().log_gamma(self.bits((*shape, 2), target), both)
        return pg.asarray(pg.sigmoid(logs[..., 0] - logs[..., 1]), dtype)

    def dirichlet(
        self,
        alpha: ArrayLike,
        size: ShapeLike | None = None,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Points of the simplex, of shape `(*size, alpha.shape[-1])`, differentiable in `alpha`."""
        alpha = pg.asarray(alpha, device=resolve_device(backend, device, device_among([alpha])))
        if not (alpha.ndim and alpha.shape[-1]):
            raise ValueError(f"dirichlet: alpha needs an axis of categories; got {alpha.shape}")
        size = None if size is None else (*as_shape(size, "dirichlet"), alpha.shape[-1])
        shape, dtype, target = float_layout("dirichlet", [alpha], size, dtype, None, None)
        require_positive(alpha, "dirichlet: alpha")
        logs = _variates().log_gamma(self.bits(shape, target), *widened([alpha], target))
        return pg.asarray(pg.softmax(logs), dtype)

    def poisson(
        self,
        lam: ArrayLike = 1.0,
        size: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Poisson counts with mean `lam`, up to 2 ** 52, or 2 ** 23 without float64."""
        shape, target = layout("poisson", [lam], size, device, backend)
        (mean,) = pg.stop_gradient(widened([lam], target))
        require_count(mean, "poisson: lam")
        return _variates().poisson(self.bits(shape, target), mean)

    def binomial(
        self,
        n: ArrayLike,
        p: ArrayLike,
        size: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """The successes in `n` trials with probability `p` each.

        `n` may be up to 2 ** 52, or 2 ** 23 on a device without float64.
        """
        shape, target = layout("binomial", [n, p], size, device, backend)
        n, p = pg.stop_gradient(widened([n, p], target))
        require_count(n, "binomial: n", whole=True)
        reject(~((p >= 0) & (p <= 1)), "binomial: p must be between 0 and 1")
        return _variates().binomial(self.bits(shape, target), n, p)

    def bernoulli(
        self,
        p: ArrayLike = 0.5,
        size: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Booleans that are true with probability `p`."""
        shape, target = layout("bernoulli", [p], size, device, backend)
        (p,) = placed([p], target)
        reject((p < 0) | (p > 1) | (p != p), "bernoulli: p must be between 0 and 1")
        return pg.less(self._unit(shape, widest_float(target), target), p)

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: ShapeLike | None = None,
        dtype: DTypeLike = dtypes.int64,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Integers from [low, high), or from [0, low). There may be up to 2 ** 63 of them.

        Each is 64 random bits modulo the count, so its probability is off by under 2 ** -64.
        """
        low, high = (0, low) if high is None else (low, high)
        shape, target = layout("integers", [low, high], size, device, backend)
        if not all(pg.isdtype(pg.result_type(x), "integral") for x in placed([low, high], target)):
            raise TypeError("integers: low and high must be integers")
        limits = pg.iinfo(dtype)
        first, last = (
            x if isinstance(x, int) else pg.asarray(x, dtypes.int64, device=target)
            for x in (low, high)
        )
        last = last - 1
        reject(first > last, "integers: low must be less than high")
        reject(
            (first < limits.min) | (last > min(limits.max, _INT64_MAX)),
            f"integers: the range must fit {limits.dtype.name}, and int64",
        )
        steps = last - first
        reject((steps < 0) | (steps > _INT64_MAX), "integers: the range is wider than 2 ** 63")
        # The count is negated, because -2 ** 63 fits int64 and 2 ** 63 does not.
        return pg.asarray(first - self.bits(shape, target) % (-1 - steps), dtype)

    def permutation(
        self, x: ArrayLike, axis: int = 0, *, device: DeviceLike = None, backend: str | None = None
    ) -> Tensor:
        """`x` shuffled along `axis`. An integer stands for `arange(x)`."""
        items = population("permutation", x, resolve_device(backend, device, device_among([x])))
        count = items.shape[normalize_axis(axis, items.ndim, "permutation")]
        return pg.take(items, pg.argsort(self.bits((count,), items.device)), axis)

    def multinomial(
        self, weights: ArrayLike, num_samples: int, replacement: bool = False
    ) -> Tensor:
        """Indices drawn in proportion to the last axis of `weights`, as in PyTorch.

        The result has shape `(*weights.shape[:-1], num_samples)`.
        """
        weights = per_category("multinomial", weights)
        reject(
            ~pg.isfinite(weights) | (weights < 0),
            "multinomial: weights must be finite and not negative",
        )
        return self._draw("multinomial", pg.log(weights), num_samples, replacement)

    def categorical(
        self, logits: ArrayLike, num_samples: int | None = None, *, replace: bool = True
    ) -> Tensor:
        """Indices drawn from the softmax of the last axis of `logits`.

        That axis is dropped, or replaced by one of length `num_samples`.
        """
        logits = per_category("categorical", logits)
        reject(~(logits < math.inf), "categorical: logits must not be NaN or +inf")
        drawn = self._draw(
            "categorical", logits, 1 if num_samples is None else num_samples, replace
        )
        return drawn.squeeze(-1) if num_samples is None else drawn

    def choice(
        self,
        a: ArrayLike,
        size: ShapeLike | None = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Rows of `a`, or of `arange(a)`, drawn uniformly or in proportion to `p`."""
        target = resolve_device(backend, device, device_among([a, p]))
        items, shape = (
            population("choice", a, target),
            as_shape(() if size is None else size, "choice"),
        )
        available, count = len(items), math.prod(shape)
        if count > available and not (replace and available):
            raise ValueError(f"choice: cannot draw {count} from a population of {available}")
        if p is not None:
            p = pg.asarray(p, device=target)
            if p.shape != (available,):
                raise ValueError(f"choice: p has shape {p.shape}, for a population of {available}")
            indices = self.multinomial(p, count, replace)
        elif replace and count:
            indices = self.integers(available, size=count, device=target)
        else:
            indices = self.permutation(available, device=target)[:count]
        return items[indices.reshape(shape)]

    def _draw(self, caller: str, logits: Tensor, count: int, replace: bool) -> Tensor:
        (count,) = as_shape(count, caller)
        needed = 1 if replace else max(count, 1)
        message = f"{caller}: needs at least {needed} categories of non-zero probability"
        reject(logits.shape[-1] < needed, message)
        reject(pg.sum(logits > -math.inf, -1) < needed, message)
        if not replace:  # the largest Gumbel-perturbed logits, in the order they would be drawn
            noise = -pg.log(-pg.log1p(-self._unit(logits.shape, logits.dtype, logits.device)))
            scores = pg.where(logits > -math.inf, logits + noise, -math.inf)
            return pg.top_k(scores, count).indices
        running = pg.cumsum(pg.softmax(logits), -1)
        unit = self._unit((*logits.shape[:-1], count), logits.dtype, logits.device)
        return searchsorted(running, unit * running[..., -1:], side="right")


def _variates() -> ModuleType:
    """Imported on first use, as it brings the special functions and `import plugrad` is quick."""
    return importlib.import_module("plugrad.random.variates")
