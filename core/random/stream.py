"""The state of a generator, and the bits that it hands out."""

from __future__ import annotations

import copy
import math
import os
from typing import Any

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.aliasing.writes import as_writer, assign
from plugrad.engine.deferred import defer, may_defer
from plugrad.engine.spec import Device, Shape, Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.random_bits import random_bits


class Stream:
    """A key and a running counter."""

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
        key, start = as_writer((self._counter,), self._advance, count, device)
        return random_bits(key, start + offsets)

    def _advance(self, count: int, device: Device) -> tuple[Tensor, Tensor]:
        """The key, and the first of `count` places in the stream that are now taken."""
        # The state follows the draws, so a compiled step keeps it on its own device.
        key, start = self._key.to(device), self._counter.to(device).clone()
        moved = [(self._key, key)] if key is not self._key else []
        if (trace := context.current().trace) is not None:
            trace.counters.add(id(self._counter))
        assign([*moved, (self._counter, start + count)])
        return key, start

    def _filling(self, spec: Spec, distribution: str, parameters: tuple[Any, ...]) -> Tensor:
        """Draws to fill a tensor. Many take their place in the stream now, and are made later."""

        def draw(stream: Stream, shape: Shape) -> Tensor:
            sample = getattr(stream, distribution)
            drawn: Tensor = sample(*parameters, shape, dtype=spec.dtype, device=spec.device)
            return drawn

        if not may_defer(spec) or not all(isinstance(x, int | float) for x in parameters):
            return draw(self, spec.shape)

        def reserve() -> Stream:
            start, trial = copy.deepcopy(self), copy.deepcopy(self)
            draw(trial, ())  # it checks the parameters, and shows how many bits an element takes
            per_element = trial._counter.item() - start._counter.item()
            assign([(self._counter, self._counter + per_element * spec.size)])
            return start

        start = as_writer((self._counter,), reserve)
        return defer(lambda: draw(copy.deepcopy(start), spec.shape), spec)

    def _unit(self, shape: Shape, dtype: Any, device: Device) -> Tensor:
        """Uniform on [0, 1), with as many bits as `dtype` holds exactly."""
        digits = {dtypes.float64: 53, dtypes.float32: 24, dtypes.float16: 11, dtypes.bfloat16: 8}
        top = (self.bits(shape, device) >> (64 - digits[dtype])) & (2 ** digits[dtype] - 1)
        return top.astype(dtype) * 2.0 ** -digits[dtype]
