"""Distributions of counts. As in PyTorch, their samples have a floating dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import plugrad as pg
from plugrad import random
from plugrad.distributions import constraints
from plugrad.distributions.distribution import Parameter, Parametric, the_one_given
from plugrad.functions.arguments import ArrayLike, ShapeLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.ops.special import power_of_zero
from plugrad.special import expit, gammaln, log_expit, logit
from plugrad.special.edges import log_unless_zero, weighted
from plugrad.special.operands import evaluated
from plugrad.stats.discrete import log_binomial_ways, log_negative_binomial_ways

_Logs = Callable[[Tensor], tuple[Tensor, Tensor]]


def outcome_term(probability: Tensor, logarithm: Tensor) -> Tensor:
    """One outcome's share of an entropy or a divergence.

    As in PyTorch, an impossible outcome adds no slope. Its probability is mostly a masked softmax
    or a saturated sigmoid, through which an infinite one would spoil a gradient that exists.
    """
    return weighted(probability, pg.where(probability == 0, 0, logarithm))


def log_binomial(k: Tensor, n: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    return log_binomial_ways(k, n) + weighted(k, log_p) + weighted(n - k, log_q)


def along_first_axis(values: Tensor, distribution: Parametric, expand: bool) -> Tensor:
    """The result of `enumerate_support`, given the events that it lists."""
    batch, event = distribution.batch_shape, distribution.event_shape
    values = values.reshape((len(values), *[1] * len(batch), *event))
    return pg.broadcast_to(values, (len(values), *batch, *event)) if expand else values


class _Trials(Parametric):
    """Independent trials. Their chance of success is the last parameter, as probs or as logits."""

    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        chance = the_one_given(type(self).__name__, probs=probs, logits=logits)
        super().__init__(validate_args, **chance)

    @property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return self._chance() if "probs" in self._given else expit(self._chance())

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a success."""
        return logit(self._chance()) if "probs" in self._given else self._chance()

    def _chance(self) -> Tensor:
        return self._parameter(list(self._given)[-1])

    def _failure(self) -> Tensor:
        return 1 - self._chance() if "probs" in self._given else expit(-self._chance())

    def _logs(self, chance: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms of the probabilities of a success and of a failure."""
        if "probs" in self._given:
            return pg.log(chance), pg.log1p(-chance)
        return log_expit(chance), log_expit(-chance)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return self._log_mass(self._value(value), self._logs)

    def _log_mass(self, k: Tensor, logs: _Logs) -> Tensor:
        raise NotImplementedError

    def _failures(self, k: Tensor) -> Tensor:
        """How many go with the value `k`."""
        raise NotImplementedError

    def _successes(self, k: Tensor) -> Tensor | float:
        return k

    def _factored(self, value: ArrayLike) -> tuple[Tensor, Tensor | None]:
        def logs(p: Tensor) -> tuple[Tensor, Tensor]:
            return log_unless_zero(p), pg.log1p(pg.where(p == 1, 0, -p))

        if "logits" in self._given:
            return super()._factored(value)
        k = self._value(value)
        zeros = power_of_zero(self.probs, self._successes(k), logs=0)
        zeros = zeros * power_of_zero(self._failure(), self._failures(k), logs=0)
        return self._log_mass(k, logs), zeros.astype(k.dtype)

    def _trial_entropy(self) -> Tensor:
        log_p, log_q = self._logs(self._chance())
        return -outcome_term(self.probs, log_p) - outcome_term(self._failure(), log_q)


class Bernoulli(_Trials):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return pg.where(self.probs == 0.5, pg.nan, pg.round(self.probs))

    @property
    def variance(self) -> Tensor:
        return self.probs * self._failure()

    def entropy(self) -> Tensor:
        return self._trial_entropy()

    def _failures(self, k: Tensor) -> Tensor:
        return 1 - k

    def _log_mass(self, k: Tensor, logs: _Logs) -> Tensor:
        k, chance = self._tensors(k)
        log_p, log_q = logs(chance)
        return weighted(k, log_p) + weighted(1 - k, log_q)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        unit = random.random(**self._wide_layout(sample_shape))
        return (unit < self.probs).astype(self.probs.dtype)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        like = self._chance()
        return along_first_axis(pg.arange(2, dtype=like.dtype, device=like.device), self, expand)


class Geometric(_Trials):
    """The number of failures before the first success."""

    arg_constraints: ClassVar = {
        "probs": constraints.Constraint("above 0 and at most 1", lambda p: (p > 0) & (p <= 1)),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self._failure() / self.probs

    @property
    def mode(self) -> Tensor:
        return pg.zeros_like(self._chance())

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def entropy(self) -> Tensor:
        return self._trial_entropy() / self.probs

    def _successes(self, k: Tensor) -> float:
        return 1

    def _failures(self, k: Tensor) -> Tensor:
        return k

    def _log_mass(self, k: Tensor, logs: _Logs) -> Tensor:
        k, chance = self._tensors(k)
        log_p, log_q = logs(chance)
        return log_p + weighted(k, log_q)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        chance = self._chance()
        unit = random.random(**self._wide_layout(sample_shape))
        return pg.floor(pg.log1p(-unit) / self._logs(chance)[1]).astype(chance.dtype)


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints: ClassVar = {
        "total_count": constraints.nonnegative_integer,
        **_Trials.arg_constraints,
    }
    has_enumerate_support = True
    total_count = Parameter()

    def __init__(
        self,
        total_count: ArrayLike = 1,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        chance = the_one_given("Binomial", probs=probs, logits=logits)
        Parametric.__init__(self, validate_args, total_count=total_count, **chance)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._given["total_count"])

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return pg.minimum(pg.floor((self.total_count + 1) * self.probs), self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._failure()

    def entropy(self) -> Tensor:
        """A sum over the support. Under `jit`, `total_count` must be a Python number."""
        log_masses = self._log_mass(along_first_axis(self._counts(), self, expand=True), self._logs)
        return -pg.sum(outcome_term(pg.exp(log_masses), log_masses), 0)

    def _failures(self, k: Tensor) -> Tensor:
        return pg.maximum(self.total_count - k, 0)

    def _log_mass(self, k: Tensor, logs: _Logs) -> Tensor:
        def formula(k: Tensor, n: Tensor, chance: Tensor) -> Tensor:
            return pg.where(k > n, -pg.inf, log_binomial(k, n, *logs(chance)))

        return evaluated("Binomial", formula, k, *self._given.values())

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        probs, size = self.probs, self._extended_shape(sample_shape)
        return random.binomial(self._given["total_count"], probs, size).astype(probs.dtype)

    def _counts(self) -> Tensor:
        most, like = self._given["total_count"], self._chance()
        most = pg.max(most).item() if isinstance(most, Tensor) else most
        return pg.arange(int(most) + 1, dtype=like.dtype, device=like.device)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        counts = self._counts()
        message = "Binomial: enumerate_support needs one total_count for the whole batch"
        raise_if(self.total_count != counts[-1], NotImplementedError, message)
        return along_first_axis(counts, self, expand)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures, which may be a real number.

    As in PyTorch. SciPy's `nbinom` counts the failures.
    """

    arg_constraints: ClassVar = {
        "total_count": constraints.nonnegative,
        "probs": constraints.Constraint("at least 0 and below 1", lambda p: (p >= 0) & (p < 1)),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count = Parameter()

    def __init__(
        self,
        total_count: ArrayLike,
        probs: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        chance = the_one_given("NegativeBinomial", probs=probs, logits=logits)
        Parametric.__init__(self, validate_args, total_count=total_count, **chance)

    def _odds(self) -> Tensor:
        return self.probs / self._failure()

    @property
    def mean(self) -> Tensor:
        return self.total_count * self._odds()

    @property
    def mode(self) -> Tensor:
        return pg.maximum(pg.floor((self.total_count - 1) * self._odds()), 0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self._failure()

    def _failures(self, k: Tensor) -> Tensor:
        return self.total_count

    def _log_mass(self, k: Tensor, logs: _Logs) -> Tensor:
        def formula(k: Tensor, n: Tensor, chance: Tensor) -> Tensor:
            log_p, log_q = logs(chance)
            return log_negative_binomial_ways(k, n) + weighted(n, log_q) + weighted(k, log_p)

        return evaluated("NegativeBinomial", formula, k, *self._given.values())

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        n, odds = pg.stop_gradient((self.total_count, self._odds()))
        rate = random.gamma(n, odds, **self._wide_layout(sample_shape))
        return random.poisson(rate).astype(n.dtype)


class Poisson(Parametric):
    """The Poisson distribution, with mean `rate`."""

    arg_constraints: ClassVar = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate = Parameter()

    def __init__(self, rate: ArrayLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return pg.floor(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate

    def log_prob(self, value: ArrayLike) -> Tensor:
        return self._log_mass(self._value(value), pg.log)

    def _factored(self, value: ArrayLike) -> tuple[Tensor, Tensor]:
        k, rate = self._tensors(self._value(value))
        return self._log_mass(k, log_unless_zero), power_of_zero(rate, k, logs=0)

    def _log_mass(self, k: Tensor, log: Callable[[Tensor], Tensor]) -> Tensor:
        def formula(k: Tensor, rate: Tensor) -> Tensor:
            return weighted(k, log(rate)) - rate - gammaln(k + 1)

        return evaluated("Poisson", formula, k, *self._given.values())

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        return random.poisson(self.rate, self._extended_shape(sample_shape)).astype(self.rate.dtype)
