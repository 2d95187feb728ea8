"""Distributions over categories, which lie along the last axis of `probs` or `logits`."""

from __future__ import annotations

import math
from numbers import Integral
from typing import ClassVar

import plugrad as pg
from plugrad import random
from plugrad.distributions import constraints
from plugrad.distributions.counts import along_first_axis, log_binomial, outcome_term
from plugrad.distributions.distribution import Parametric, the_one_given
from plugrad.engine.spec import broadcast_shapes
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_shape
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.special import masked_divide, power_of_zero
from plugrad.special import gammaln
from plugrad.special.edges import log_unless_zero, undefined, weighted
from plugrad.special.operands import evaluated
from plugrad.stats.multivariate import log_multinomial_ways


def _are_logits(x: Tensor) -> Tensor:
    return pg.all(x < math.inf, -1) & pg.any(x > -math.inf, -1)


def _are_weights(x: Tensor) -> Tensor:
    return pg.all((x >= 0) & (x < math.inf), -1) & pg.any(x > 0, -1)


class _OverCategories(Parametric):
    arg_constraints: ClassVar = {
        "probs": constraints.Constraint("finite, 0 or more, and not all 0", _are_weights, 1),
        "logits": constraints.Constraint("below inf, and not all -inf", _are_logits, 1),
    }

    def __init__(
        self,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        weights = the_one_given(type(self).__name__, probs=probs, logits=logits)
        super().__init__(validate_args, **weights)
        (self._categories,) = self.event_shape

    def _weights(self) -> Tensor:
        return self._parameter(*self._given)

    @property
    def probs(self) -> Tensor:
        """The probabilities, which sum to 1."""
        x = self._weights()
        if "logits" in self._given:
            return pg.softmax(x, -1)
        return masked_divide(x, pg.sum(x, -1, keepdims=True))

    @property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        return pg.log(self.probs) if "probs" in self._given else pg.log_softmax(self._weights(), -1)

    def entropy(self) -> Tensor:
        return -pg.sum(outcome_term(self.probs, self.logits), -1)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return self._log_mass(value, self.logits)

    def _log_mass(self, value: ArrayLike, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def _factored(self, value: ArrayLike) -> tuple[Tensor, Tensor | None]:
        if "logits" in self._given:
            return super()._factored(value)
        probs = self.probs
        zeros = pg.prod(power_of_zero(probs, self._value(value), logs=0), -1)
        return self._log_mass(value, log_unless_zero(probs)), zeros

    def _indices(self, sample_shape: ShapeLike) -> Tensor:
        shape = as_shape(sample_shape, type(self).__name__)
        drawn = random.categorical(self.logits, math.prod(shape))
        return pg.moveaxis(drawn, -1, 0).reshape(shape + self.batch_shape)

    def _range(self) -> Tensor:
        return pg.arange(self._categories, device=self._tensors()[0].device)


class Categorical(_OverCategories):
    """The index of a category. `probs` need not sum to 1, and a logit may be -inf."""

    has_enumerate_support = True

    def __init__(
        self,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.event_shape = ()

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._categories - 1)

    @property
    def mean(self) -> Tensor:
        return undefined(pg.sum(self._weights(), -1))

    @property
    def mode(self) -> Tensor:
        return pg.argmax(self._weights(), -1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def _factored(self, value: ArrayLike) -> tuple[Tensor, Tensor | None]:
        if "logits" in self._given:
            return super()._factored(value)
        chosen = self._chosen(value, self.probs)
        return log_unless_zero(chosen), power_of_zero(chosen, 1, logs=0)

    def _log_mass(self, value: ArrayLike, logits: Tensor) -> Tensor:
        return self._chosen(value, logits)

    def _chosen(self, value: ArrayLike, table: Tensor) -> Tensor:
        index = value if isinstance(value, Tensor) else pg.asarray(value, device=table.device)
        if self._validate_args:
            self._validate_sample(index)
        shape = broadcast_shapes(index.shape, self.batch_shape)
        table = table.reshape((*[1] * (len(shape) + 1 - table.ndim), *table.shape))
        index = pg.broadcast_to(index.astype(pg.int64), shape)
        return pg.take_along_axis(table, index[..., None], -1)[..., 0]

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return self._indices(sample_shape)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return along_first_axis(self._range(), self, expand)


class OneHotCategorical(_OverCategories):
    """A category, as a vector with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _one_hot(self, indices: Tensor) -> Tensor:
        return (indices[..., None] == self._range()).astype(self._tensors()[0].dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(pg.argmax(self._weights(), -1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _log_mass(self, value: ArrayLike, logits: Tensor) -> Tensor:
        return pg.sum(weighted(self._value(value), logits), -1)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return self._one_hot(self._indices(sample_shape))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return along_first_axis(self._one_hot(self._range()), self, expand)


class Multinomial(_OverCategories):
    """How often each category comes up in `total_count` draws."""

    total_count: int

    def __init__(
        self,
        total_count: int = 1,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, Integral) or total_count < 0:
            raise ValueError(f"Multinomial: total_count must be an int, 0 or more: {total_count}")
        self.total_count = int(total_count)
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def entropy(self) -> Tensor:
        def formula(p: Tensor, n: Tensor) -> Tensor:
            k = pg.arange(self.total_count + 1, dtype=p.dtype, device=p.device)
            log_p, log_q = pg.log(p)[..., None], pg.log1p(-p)[..., None]
            log_masses = log_binomial(k, n, log_p, log_q)  # each count alone is binomial
            masses = pg.where(log_masses == -math.inf, 0, pg.exp(log_masses))
            of_counts = pg.sum(masses * gammaln(k + 1), (-2, -1))
            return of_counts - gammaln(n + 1) - n * pg.sum(outcome_term(p, pg.log(p)), -1)

        return evaluated("Multinomial", formula, self.probs, self.total_count)

    def _log_mass(self, value: ArrayLike, logits: Tensor) -> Tensor:
        def formula(counts: Tensor, log_p: Tensor) -> Tensor:
            return log_multinomial_ways(counts) + pg.sum(weighted(counts, log_p), -1)

        return evaluated("Multinomial", formula, self._value(value), logits)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        """Split the count between two halves of the categories, then each half, and so on."""
        probs, shape = pg.stop_gradient(self.probs), self._extended_shape(sample_shape)[:-1]
        depth = (self._categories - 1).bit_length()
        padding = [(0, 0)] * len(self.batch_shape) + [(0, 2**depth - self._categories)]
        padded = pg.pad(probs.astype(widest_float(probs.device)), padding)
        counts = pg.full((*shape, 1), self.total_count, device=probs.device)
        for level in range(depth):
            halves = padded.reshape((*self.batch_shape, 2**level, 2, 2 ** (depth - level - 1)))
            left, right = pg.unstack(pg.sum(halves, -1), axis=-1)
            share = random.binomial(counts, pg.where(left > 0, left / (left + right), 0))
            counts = pg.stack([share, counts - share], -1).reshape((*shape, 2 ** (level + 1)))
        return counts[..., : self._categories].astype(probs.dtype)
