"""Seeded random numbers. A seed gives the same bits on every backend, eager or jitted."""

from __future__ import annotations

import math
import secrets
import threading
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.cell import read, wrap
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.mutation import assign
from plugrad.engine.spec import Device, Shape
from plugrad.engine.tensor import Tensor
from plugrad.functions.arguments import ArrayLike, ShapeLike, as_shape
from plugrad.functions.creation import DeviceLike, device_among
from plugrad.ops.random_bits import random_bits
from plugrad.plugins.selection import resolve_device

__all__ = ["Generator", "bernoulli", "default_generator", "normal", "seed", "uniform"]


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
        number = secrets.randbits(64) if seed is None else seed.__index__()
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
                example = wrap(level.box(read(pg.arange(level.size, device=device))))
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
        layout = _layout([low, high], size, dtype, device, backend)
        return pg.asarray(low + (high - low) * self._unit(*layout), layout[1])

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
        shape, dtype, target = _layout([loc, scale], size, dtype, device, backend)
        wide = dtypes.accumulator_of(dtype)
        radius = pg.sqrt(-2 * pg.log1p(-self._unit(shape, wide, target)))  # Box-Muller
        standard = radius * pg.cos(2 * math.pi * self._unit(shape, wide, target))
        return pg.asarray(loc + scale * standard, dtype)

    def bernoulli(
        self,
        p: ArrayLike = 0.5,
        size: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
        backend: str | None = None,
    ) -> Tensor:
        """Booleans that are true with probability `p`."""
        shape, _, target = _layout([p], size, None, device, backend)
        return self._unit(shape, dtypes.float32, target) < p


def _layout(
    parameters: list[Any], size: Any, dtype: Any, device: DeviceLike, backend: str | None
) -> tuple[Shape, Any, Device]:
    """The shape, dtype and device of a sample."""
    shapes = [x.shape if isinstance(x, Tensor) else np.shape(x) for x in parameters]
    shape = np.broadcast_shapes(*shapes) if size is None else as_shape(size, "random")
    dtype = pg.result_type(*parameters, 1.0) if dtype is None else dtypes.as_dtype(dtype)
    return shape, dtype, resolve_device(backend, device, device_among(parameters))


_lock = threading.RLock()
_this_thread = threading.local()
_shared: list[Generator] = []


def default_generator() -> Generator:
    """The generator behind this module's functions, on this thread."""
    generator: Generator | None = getattr(_this_thread, "generator", None)
    if generator is None:
        with _lock:
            if not _shared:
                _shared.append(Generator())
        generator = _shared[0]
    if (trace := context.current().trace) is not None:
        while trace.parent is not None:
            trace = trace.parent
        trace.probes[default_generator] = generator
    return generator


def seed(seed: int | None = None) -> None:
    """Seed the default generator.

    A thread other than the main one gets a stream of its own by calling this; until it does,
    it shares the main thread's.
    """
    if threading.current_thread() is not threading.main_thread() and not vars(_this_thread):
        _this_thread.generator = Generator(0)
    default_generator().seed(seed)


def uniform(*args: Any, **kwargs: Any) -> Tensor:
    """`Generator.uniform` on the default generator."""
    return default_generator().uniform(*args, **kwargs)


def normal(*args: Any, **kwargs: Any) -> Tensor:
    """`Generator.normal` on the default generator."""
    return default_generator().normal(*args, **kwargs)


def bernoulli(*args: Any, **kwargs: Any) -> Tensor:
    """`Generator.bernoulli` on the default generator."""
    return default_generator().bernoulli(*args, **kwargs)
