"""Distributions that are built from others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import plugrad as pg
from plugrad.distributions import constraints
from plugrad.distributions.categories import Categorical
from plugrad.distributions.distribution import Distribution
from plugrad.distributions.real_line import Normal
from plugrad.distributions.transforms import ComposeTransform, ExpTransform, Transform, sum_last
from plugrad.engine.spec import broadcast_shapes
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_shape
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special import logsumexp


class Independent(Distribution):
    """`base_distribution`, with that many of its last batch axes counted as part of an event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} axes of the batch {batch}"
            )
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def _factored(self, value: ArrayLike) -> tuple[Tensor, Tensor | None]:
        log_regular, zeros = self.base_dist._factored(value)
        count = self.reinterpreted_batch_ndims
        if zeros is not None:
            zeros = pg.prod(zeros, tuple(range(-count, 0)))
        return sum_last(log_regular, count), zeros

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def expand(self, batch_shape: ShapeLike) -> Self:
        shape = as_shape(batch_shape, "expand") + self.event_shape[: self.reinterpreted_batch_ndims]
        return self._with_batch(batch_shape, base_dist=self.base_dist.expand(shape))

    def _adopt(self, value: ArrayLike) -> Tensor:
        return self.base_dist._adopt(value)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """A mixture, whose components lie along the last batch axis of `component_distribution`."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError("MixtureSameFamily: mixture_distribution must be a Categorical")
        count, of_components = mixture_distribution._categories, component_distribution.batch_shape
        if of_components[-1:] != (count,):
            raise ValueError(
                f"MixtureSameFamily: {count} weights do not fit a batch of shape {of_components}"
            )
        batch = broadcast_shapes(mixture_distribution.batch_shape, of_components[:-1])
        if batch != of_components[:-1]:
            component_distribution = component_distribution.expand((*batch, count))
        self.mixture_distribution = mixture_distribution.expand(batch)
        self.component_distribution = component_distribution
        self._axis = -1 - len(component_distribution.event_shape)
        super().__init__(batch, component_distribution.event_shape, validate_args)

    def _average(self, per_component: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        weights = probs.reshape((*probs.shape, *[1] * len(self.event_shape)))
        return pg.sum(weights * per_component, self._axis)

    def _for_each_component(self, value: ArrayLike) -> Tensor:
        return pg.expand_dims(self._adopt(value), axis=self._axis)

    def _adopt(self, value: ArrayLike) -> Tensor:
        return self.component_distribution._adopt(value)

    @property
    def support(self) -> constraints.Constraint:
        """What every component can produce."""
        inner = self.component_distribution.support
        return replace(
            inner, contains=lambda x: pg.all(inner.contains(self._for_each_component(x)), -1)
        )

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        spread = self.component_distribution.mean - pg.expand_dims(self.mean, axis=self._axis)
        return self._average(self.component_distribution.variance + spread**2)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)
        chosen = chosen.reshape((*chosen.shape, *[1] * -self._axis))
        drawn = self.component_distribution.sample(sample_shape)
        return pg.squeeze(pg.take_along_axis(drawn, chosen, self._axis), self._axis)

    def log_prob(self, value: ArrayLike) -> Tensor:
        logs, zeros = self.component_distribution._factored(self._for_each_component(value))
        mixture = self.mixture_distribution
        if "probs" in mixture._given:  # a weight of 0 has a derivative, but no logarithm
            weights = mixture.probs if zeros is None else mixture.probs * zeros
            return logsumexp(logs, -1, b=weights)
        return logsumexp(logs + mixture.logits, -1, b=zeros)

    def cdf(self, value: ArrayLike) -> Tensor:
        return self._average(self.component_distribution.cdf(self._for_each_component(value)))

    def expand(self, batch_shape: ShapeLike) -> Self:
        mixture = self.mixture_distribution.expand(batch_shape)
        components = self.component_distribution.expand((*mixture.batch_shape, mixture._categories))
        return self._with_batch(
            batch_shape, mixture_distribution=mixture, component_distribution=components
        )

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixture_distribution}, {self.component_distribution})"


class TransformedDistribution(Distribution):
    """The distribution of a sample of `base_distribution` after `transforms`, in that order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        self._map, base = ComposeTransform(self.transforms), base_distribution
        # A transform's parameters may widen the batch. Each element then needs its own draw.
        shape = self._map.forward_shape(base._extended_shape())
        axes = max(self._map.domain.event_dim, len(base.event_shape))
        if axes > len(shape):
            raise ValueError(f"TransformedDistribution: samples of shape {shape} lack {axes} axes")
        if shape != base._extended_shape():
            base = base.expand(shape[: len(shape) - len(base.event_shape)])
        if axes > len(base.event_shape):
            base = Independent(base, axes - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        super().__init__(base.batch_shape, base.event_shape, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        codomain = self._map.codomain if self.transforms else self.base_dist.support
        return constraints.independent(codomain, len(self.event_shape) - codomain.event_dim)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        x = self.base_dist.sample(sample_shape)
        for transform in self.transforms:
            # The copy also misses the cache, which would hide the parameters from `log_prob`.
            x = transform(x) if transform._is_fixed() else pg.stop_gradient(transform(x))
        return x

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return self._map(self.base_dist.rsample(sample_shape))

    def _checked(self, value: ArrayLike) -> Tensor:
        y = self._adopt(value)
        if self._validate_args:
            self._validate_sample(y)
        return y

    def _adopt(self, value: ArrayLike) -> Tensor:
        return self.base_dist._adopt(value)

    def log_prob(self, value: ArrayLike) -> Tensor:
        y, terms = self._checked(value), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            stretch = transform.log_abs_det_jacobian(x, y)
            terms.append(sum_last(stretch, len(self.event_shape) - transform.domain.event_dim))
            y = x
        return self.base_dist.log_prob(y) - sum(terms)

    def cdf(self, value: ArrayLike) -> Tensor:
        level = self.base_dist.cdf(self._map.inv(self._checked(value)))
        return pg.where(self._map.sign > 0, level, 1 - level)

    def icdf(self, value: ArrayLike) -> Tensor:
        level = self._adopt(value)
        return self._map(self.base_dist.icdf(pg.where(self._map.sign > 0, level, 1 - level)))

    def expand(self, batch_shape: ShapeLike) -> Self:
        return self._with_batch(batch_shape, base_dist=self.base_dist.expand(batch_shape))

    def __repr__(self) -> str:
        names = ", ".join(type(transform).__name__ for transform in self.transforms)
        return f"{type(self).__name__}({self.base_dist}, [{names}])"


class LogNormal(TransformedDistribution):
    """The distribution of exp(X), where X is normal with mean `loc` and deviation `scale`."""

    base_dist: Normal

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the logarithm."""
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the logarithm."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return pg.exp(self.loc + self.scale**2 / 2)

    @property
    def mode(self) -> Tensor:
        return pg.exp(self.loc - self.scale**2)

    @property
    def variance(self) -> Tensor:
        return pg.expm1(self.scale**2) * self.mean**2

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
