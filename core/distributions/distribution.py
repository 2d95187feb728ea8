"""The interface of a distribution, and the handling of parameters that ours share."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import plugrad as pg
from plugrad.distributions.constraints import Constraint
from plugrad.engine.dtypes import DType
from plugrad.engine.spec import Shape, broadcast_shapes
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_shape, as_tensor
from plugrad.functions.inspection import widest_float
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.special.operands import as_floats, placed_together
from plugrad.transforms.jit.guards import Guarded


class Distribution(Guarded):
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    With `validate_args`, which is the default, a parameter that breaks `arg_constraints` or a
    value outside `support` raises a ValueError, also under `jit`.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: ClassVar[dict[str, Constraint]] = {}
    _validate_args = True

    def __init__(
        self,
        batch_shape: ShapeLike = (),
        event_shape: ShapeLike = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape = as_shape(batch_shape, type(self).__name__)
        self.event_shape = as_shape(event_shape, type(self).__name__)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, value in self._arguments().items():
                self._require(name, value, self.arg_constraints[name])

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "log_prob" in vars(cls) and "_factored" not in vars(cls):
            # The inherited factors are those of another `log_prob`.
            cls._factored = Distribution._factored  # type: ignore[method-assign]

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn validation on or off, for distributions that do not say."""
        Distribution._validate_args = bool(value)

    @property
    def support(self) -> Constraint:
        """The set that samples lie in."""
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return pg.sqrt(self.variance)

    def sample(self, sample_shape: ShapeLike = ()) -> Tensor:
        """A draw from the default generator, through which no derivative flows."""
        with pg.no_grad():
            return pg.stop_gradient(self.rsample(sample_shape))

    def rsample(self, sample_shape: ShapeLike = ()) -> Tensor:
        """A draw that is differentiable in the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: ArrayLike) -> Tensor:
        """The logarithm of the density or probability of each event."""
        raise self._lacks("log_prob")

    def cdf(self, value: ArrayLike) -> Tensor:
        """The probability of `value` or less."""
        raise self._lacks("cdf")

    def icdf(self, value: ArrayLike) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return pg.exp(self.entropy())

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first axis. `expand` repeats them over the batch."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: ShapeLike) -> Self:
        """This distribution, repeated to a larger batch."""
        raise self._lacks("expand")

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({listed})"

    def _arguments(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}

    def _factored(self, value: ArrayLike) -> tuple[Tensor, Tensor | None]:
        """`log_prob` without the factors of the probability that are 0, and their product if any.

        An impossible value may have a probability with a slope, which its logarithm has lost.
        """
        return self.log_prob(value), None

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")

    def _require(self, name: str, value: ArrayLike, constraint: Constraint) -> None:
        message = f"{type(self).__name__}: {name} must be {constraint.description}"
        raise_if(~constraint.check(value), ValueError, message)

    def _extended_shape(self, sample_shape: ShapeLike = ()) -> Shape:
        return (*as_shape(sample_shape, type(self).__name__), *self.batch_shape, *self.event_shape)

    def _adopt(self, value: ArrayLike) -> Tensor:
        """`value` as a tensor. One that already is stays the same object."""
        return as_tensor(value)

    def _validate_sample(self, value: Tensor) -> None:
        self._require("the value", value, self.support)

    def _with_batch(self, batch_shape: ShapeLike, **attributes: Any) -> Self:
        """A copy with a larger batch, and with these attributes replaced."""
        shape = as_shape(batch_shape, "expand")
        if broadcast_shapes(shape, self.batch_shape) != shape:
            raise ValueError(f"expand: cannot grow a batch of shape {self.batch_shape} to {shape}")
        larger = copy.copy(self)
        vars(larger).update(attributes, batch_shape=shape)
        return larger


class Parametric(Distribution):
    """A distribution that is a formula in its parameters.

    It keeps them as they were given: a Python number adapts to the dtype and device of a value,
    and an optimizer's step on a tensor changes the distribution.
    """

    def __init__(self, validate_args: bool | None, **given: ArrayLike) -> None:
        self._given = dict(zip(given, placed_together(given.values()), strict=True))
        batches, lengths = [], set[int]()
        for name, x in self._given.items():
            shape, axes = getattr(x, "shape", ()), self.arg_constraints[name].event_dim
            if len(shape) < axes:
                raise ValueError(f"{type(self).__name__}: {name} must have at least {axes} axes")
            batches.append(shape[: len(shape) - axes])
            lengths.update(shape[len(shape) - axes :])
        if len(lengths) > 1:
            shapes = {name: x.shape for name, x in self._given.items()}
            raise ValueError(f"{type(self).__name__}: the lengths of events differ in {shapes}")
        super().__init__(broadcast_shapes(*batches), tuple(lengths), validate_args)

    def expand(self, batch_shape: ShapeLike) -> Self:
        return self._with_batch(batch_shape)

    def _arguments(self) -> dict[str, Any]:
        return self._given

    def _adopt(self, value: ArrayLike) -> Tensor:
        return value if isinstance(value, Tensor) else self._tensors(value)[0]

    def _tensors(self, *values: ArrayLike) -> list[Tensor]:
        """The values, then the parameters, in one dtype and on one device."""
        return as_floats(type(self).__name__, *values, *self._given.values())

    def _parameter(self, name: str) -> Tensor:
        """A parameter, with the shape of the batch."""
        x = self._tensors()[list(self._given).index(name)]
        shape = self.batch_shape + x.shape[x.ndim - self.arg_constraints[name].event_dim :]
        return x if x.shape == shape else pg.broadcast_to(x, shape)

    def _value(self, value: ArrayLike) -> Tensor:
        """The argument of `log_prob` or `cdf`: checked, and broadcast against the batch."""
        x = self._tensors(value)[0]
        if x.shape[max(x.ndim - len(self.event_shape), 0) :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__}: a value of shape {x.shape} does not end in the shape of "
                f"an event, {self.event_shape}"
            )
        shape = broadcast_shapes(x.shape, self._extended_shape())
        if self._validate_args:
            # In its own dtype, which says how much rounding to forgive.
            self._validate_sample(self._adopt(value))
        return x if x.shape == shape else pg.broadcast_to(x, shape)

    def _layout(self, sample_shape: ShapeLike, dtype: DType | None = None) -> dict[str, Any]:
        """The keywords that make a sampler's result fit this distribution."""
        like = self._tensors()[0]
        size = self._extended_shape(sample_shape)
        return {
            "size": size,
            "dtype": like.dtype if dtype is None else dtype,
            "device": like.device,
        }

    def _wide_layout(self, sample_shape: ShapeLike) -> dict[str, Any]:
        """`_layout` in the widest float, for draws whose rare values decide the sample."""
        return self._layout(sample_shape, widest_float(self._tensors()[0].device))


class Parameter:
    """The attribute for a parameter of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, distribution: Parametric, owner: type | None = None) -> Tensor:
        return self if distribution is None else distribution._parameter(self._name)

    def __set__(self, distribution: Parametric, value: ArrayLike) -> None:
        raise AttributeError(f"{self._name} cannot be replaced; make a new distribution")


def the_one_given(caller: str, **alternatives: ArrayLike | None) -> dict[str, Any]:
    """Of several ways to give a parameter, the one that was used."""
    given = {name: value for name, value in alternatives.items() if value is not None}
    if len(given) != 1:
        raise ValueError(f"{caller}: give exactly one of {', '.join(alternatives)}")
    return given
