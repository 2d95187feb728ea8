"""Running a program under `jit` on PyTorch's own memory.

A tensor of ours must never change, so an array from outside is normally copied in and out. Here
that is needless: PyTorch waits for the call, and no tensor outlives it. So the arrays enter and
leave inside the compiled graph, through two ops.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor, extend


class _Crossing(threading.local):
    arrays: Sequence[np.ndarray] = ()


_crossing = _Crossing()


def _hand_over(*arrays: np.ndarray) -> tuple[()]:
    _crossing.arrays = arrays
    return ()


@functools.cache
def _doors() -> tuple[extend.Op, extend.Op]:
    """Declared on first use, since they are no part of the op set that backends implement."""
    traits: dict[str, Any] = {"multiple": True, "differentiable": False, "effect": True}
    enter = extend.Op(
        "torch_arguments",
        lambda anchor, specs: specs,
        kernel=lambda plan: lambda anchor: _crossing.arrays,
        **traits,
    )
    leave = extend.Op(
        "torch_results",
        lambda *results: (),
        kernel=lambda plan: _hand_over,
        converts_operands=False,
        **traits,
    )
    return enter, leave


class OnLentArrays:
    """`function` of tensors, compiled for arrays like `examples`. Its results are the caller's."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], examples: Sequence[np.ndarray]
    ) -> None:
        self._anchor = pg.zeros((), pg.bool)  # an argument, so that nothing is taken for constant
        specs = tuple(extend.Spec(x.shape, x.dtype, self._anchor.device) for x in examples)
        enter, leave = _doors()
        self._run = pg.jit(lambda x: leave.apply(*function(*enter.apply(x, specs=specs))))
        self._shared = self._shared_results(examples)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = self._results(arrays)
        for position in self._shared:
            results[position] = np.array(results[position], order="C")
        return results

    def _results(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        _crossing.arrays = arrays
        try:
            self._run(self._anchor)
            return list(map(np.asarray, _crossing.arrays))
        finally:
            _crossing.arrays = ()

    def _shared_results(self, examples: Sequence[np.ndarray]) -> list[int]:
        """Those that are, or are part of, an argument, a constant or another result.

        The first two show by lying in the same memory in two calls.
        """
        taken, shared = self._results(examples), []
        for position, result in enumerate(self._results(examples)):
            is_plain = result.flags.c_contiguous and result.flags.writeable
            if not is_plain or any(np.may_share_memory(result, other) for other in taken):
                shared.append(position)
            taken.append(result)
        return shared
