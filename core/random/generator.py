"""A stream of random bits, and the distributions drawn from it."""

from __future__ import annotations

import math
import os
import threading
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.dispatch import device_among
from plugrad.engine.dtypes import DType, DTypeLike
from plugrad.engine.mutation import assign
from plugrad.engine.plugins.selection import resolve_device
from plugrad.engine.spec import SCALAR_SPECS, Device, Shape, broadcast_shapes
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_shape, normalize_axis
from plugrad.functions.creation import DeviceLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.ops.random_bits import random_bits
from plugrad.ops.sorting import searchsorted

_INT64_MAX = 2**63 - 1
_lock = threading.RLock()


class Generator:
    """A stream of random numbers: Threefry applied to a key and a running counter.

    Its state is two tensors, so `jit` advances it like any other state.
    """

    def __init__(self, seed: int | None = None) -> None:
        with context.eagerly():
            self._key, self._counter = pg.tensor(0), pg.tensor(0)
            self.seed(seed)

    def seed(self, seed: int | None = None) -> None:
        """Restart the stream from `seed`, or from fresh entropy."""
        number = int.from_bytes(os.urandom(8)) if seed is None else seed.__index__()
        key = (number + 2**63) % 2**64 - 2**63
        assign([(self._key, pg.tensor(key)), (self._counter, pg.tensor(0))])

    def state_dict(self) -> dict[str, Tensor]:
        """The position in the stream."""
        return {"key": self._key.clone(), "counter": self._counter.clone()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a position from `state_dict`."""
        key, counter = (pg.asarray(state[name], dtypes.int64) for name in ("key", "counter"))
        assign([(self._key, key), (self._counter, counter)])

    def bits(self, shape: Shape, device: Device) -> Tensor:
        """64 random bits for each element, as int64."""
        count = math.prod(shape)
        offsets = pg.arange(count, device=device).reshape(shape)
        for level in reversed(context.current().vmaps):
            if level.randomness == "error":
                raise RuntimeError(
                    "a random draw inside vmap is ambiguous. Pass randomness='different' to vmap "
                    "for a draw per example, or randomness='same' for one shared draw"
                )
            if level.randomness == "different":
                example = level.example_index(device)
                offsets, count = offsets + example * count, count * level.size
        with _lock:
            # The state follows the draws, so a compiled step keeps it on its own device.
            key, start = self._key.to(device), self._counter.to(device).clone()
            moved = [(self._key, key)] if key is not self._key else []
            assign([*moved, (self._counter, start + count)])
        return random_bits(key, start + offsets)

    def _unit(self, shape: Shape, dtype: Any, device: Device) -> Tensor:
        """Uniform on [0, 1), with as many bits as `dtype` holds exactly."""
        digits = {dtypes.float64: 53, dtypes.float32: 24, dtypes.float16: 11, dtypes.bfloat16: 8}
        top = (self.bits(shape, device) >> (64 - digits[dtype])) & (2 ** digits[dtype] - 1)
        return top.astype(dtype) * 2.0 ** -digits[dtype]

    def random(
        self,
        size: ShapeLike | None = None,
        dtype: DTypeLike = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Samples from [0, 1)."""
        return self._unit(*_float_layout("random", [], size, dtype, device, backend))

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
        shape, dtype, target = _float_layout("uniform", [low, high], size, dtype, device, backend)
        low, high = _placed([low, high], target)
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
        shape, dtype, target = _float_layout("standard_normal", [], size, dtype, device, backend)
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
        shape, dtype, target = _float_layout("normal", [loc, scale], size, dtype, device, backend)
        loc, scale = _placed([loc, scale], target)
        _reject(scale < 0, "normal: scale must not be negative")
        standard = self.standard_normal(shape, dtypes.accumulator_of(dtype), device=target)
        return pg.asarray(loc + scale * standard, dtype)

    def bernoulli(
        self,
        p: ArrayLike = 0.5,
        size: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Booleans that are true with probability `p`, which counts in steps of 2 ** -24."""
        shape, target = _layout("bernoulli", [p], size, device, backend)
        (p,) = _placed([p], target)
        _reject((p < 0) | (p > 1) | (p != p), "bernoulli: p must be between 0 and 1")
        return pg.less(self._unit(shape, dtypes.float32, target), p)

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
        shape, target = _layout("integers", [low, high], size, device, backend)
        if not all(pg.isdtype(pg.result_type(x), "integral") for x in _placed([low, high], target)):
            raise TypeError("integers: low and high must be integers")
        limits = pg.iinfo(dtype)
        first, last = (
            x if isinstance(x, int) else pg.asarray(x, dtypes.int64, device=target)
            for x in (low, high)
        )
        last = last - 1
        _reject(first > last, "integers: low must be less than high")
        _reject(
            (first < limits.min) | (last > min(limits.max, _INT64_MAX)),
            f"integers: the range must fit {limits.dtype.name}, and int64",
        )
        steps = last - first
        _reject((steps < 0) | (steps > _INT64_MAX), "integers: the range is wider than 2 ** 63")
        # The count is negated, because -2 ** 63 fits int64 and 2 ** 63 does not.
        return pg.asarray(first - self.bits(shape, target) % (-1 - steps), dtype)

    def permutation(
        self, x: ArrayLike, axis: int = 0, *, device: DeviceLike = None, backend: str | None = None
    ) -> Tensor:
        """`x` shuffled along `axis`. An integer stands for `arange(x)`."""
        items = _population("permutation", x, resolve_device(backend, device, device_among([x])))
        count = items.shape[normalize_axis(axis, items.ndim, "permutation")]
        return pg.take(items, pg.argsort(self.bits((count,), items.device)), axis)

    def multinomial(
        self, weights: ArrayLike, num_samples: int, replacement: bool = False
    ) -> Tensor:
        """Indices drawn in proportion to the last axis of `weights`, as in PyTorch.

        The result has shape `(*weights.shape[:-1], num_samples)`.
        """
        weights = _per_category("multinomial", weights)
        _reject(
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
        logits = _per_category("categorical", logits)
        _reject(~(logits < math.inf), "categorical: logits must not be NaN or +inf")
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
            _population("choice", a, target),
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
        _reject(logits.shape[-1] < needed, message)
        _reject(pg.sum(logits > -math.inf, -1) < needed, message)
        if not replace:  # the largest Gumbel-perturbed logits, in the order they would be drawn
            noise = -pg.log(-pg.log1p(-self._unit(logits.shape, logits.dtype, logits.device)))
            scores = pg.where(logits > -math.inf, logits + noise, -math.inf)
            return pg.top_k(scores, count).indices
        running = pg.cumsum(pg.softmax(logits), -1)
        unit = self._unit((*logits.shape[:-1], count), logits.dtype, logits.device)
        return searchsorted(running, unit * running[..., -1:], side="right")


def _layout(
    caller: str, parameters: list[Any], size: Any, device: DeviceLike, backend: str | None
) -> tuple[Shape, Device]:
    """The shape and device of a sample."""
    shapes = [x.shape if isinstance(x, Tensor) else np.shape(x) for x in parameters]
    least = broadcast_shapes(*shapes)
    shape = least if size is None else as_shape(size, caller)
    if broadcast_shapes(shape, least) != shape:  # several elements would share one draw
        raise ValueError(f"{caller}: parameters of shape {least} do not fit size {shape}")
    return shape, resolve_device(backend, device, device_among(parameters))


def _float_layout(
    caller: str, parameters: list[Any], size: Any, dtype: Any, device: DeviceLike, backend: Any
) -> tuple[Shape, DType, Device]:
    shape, target = _layout(caller, parameters, size, device, backend)
    dtype = dtypes.as_dtype(
        pg.result_type(*_placed(parameters, target), 1.0) if dtype is None else dtype
    )
    if dtypes.KINDS[dtype] != "f":
        raise TypeError(f"{caller}: samples have a real floating dtype, not {dtype.name}")
    return shape, dtype, target


def _placed(parameters: list[Any], device: Device) -> list[Any]:
    """The parameters on `device`. Python numbers stay as they are, so that they stay weak."""
    return [x if type(x) in SCALAR_SPECS else pg.asarray(x, device=device) for x in parameters]


def _reject(invalid: Tensor | bool, message: str) -> None:
    if isinstance(invalid, Tensor):
        raise_if(invalid, ValueError, message)
    elif invalid:
        raise ValueError(message)


def _population(caller: str, x: ArrayLike, device: Device) -> Tensor:
    if isinstance(x, int | np.integer):
        return pg.arange(as_shape(int(x), caller)[0], device=device)
    items = pg.asarray(x, device=device)
    if not items.ndim:
        raise ValueError(f"{caller}: needs a Python int or an array with at least one axis")
    return items


def _per_category(caller: str, x: ArrayLike) -> Tensor:
    """In float64, so that a running sum over many categories still resolves the rare ones."""
    values = pg.asarray(x).detach().astype(dtypes.float64)
    if not values.ndim:
        raise ValueError(f"{caller}: needs one value for each category, not a scalar")
    return values
