"""The mode in which products round their operands. `ops/rounding.py` acts on it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, cast

from plugrad.engine import context, dtypes
from plugrad.engine.dtypes import DType, DTypeLike
from plugrad.engine.modes import Function, Mode
from plugrad.engine.spec import Device

_KINDS = {"cpu": "cpu", **dict.fromkeys(["cuda", "gpu", "mps", "tpu", "xpu"], "accelerator")}


class Precisions(NamedTuple):
    """For each kind of device, the dtype to round to, if any."""

    cpu: DType | None = None
    accelerator: DType | None = None

    def on(self, device: Device) -> DType | None:
        return self.cpu if device.name.startswith("cpu") else self.accelerator


class autocast(Mode):
    """Round the operands of float32 products, convolutions and attention: a block, or a decorator.

    Their results stay float32, as does everything else, gradients included. The products of the
    backward pass are rounded like those of the forward pass, wherever it runs.

    Args:
        device_type: "cpu", or "cuda" or "gpu" for any other device. None means all.
        dtype: bfloat16, which is the default on every device, or float16.
        enabled: False turns it off inside an outer block.
        cache_enabled: Has no effect: `jit` rounds a weight once for as long as it stays the same.

    >>> x = pg.tensor([[1.001]], pg.float32)
    >>> with pg.autocast("cpu"):
    ...     y = x @ x
    >>> y.item(), y.dtype
    (1.0, dtype('float32'))
    """

    _field = "autocast"

    def __init__(
        self,
        device_type: str | None = None,
        dtype: DTypeLike | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        super().__init__()
        if callable(device_type):
            raise TypeError('autocast: as a decorator it needs a call, as in @pg.autocast("cpu")')
        kind = _KINDS.get(str(device_type).partition(":")[0])
        if kind is None and device_type is not None:
            raise ValueError(
                f'autocast: device_type must be "cpu", "cuda", "gpu" or None, not {device_type!r}'
            )
        precision = dtypes.bfloat16 if dtype is None else dtypes.as_dtype(dtype)
        is_half = precision in (dtypes.bfloat16, dtypes.float16)
        if enabled and not is_half and precision != dtypes.float32:
            raise ValueError(f"autocast: dtype must be bfloat16 or float16, not {precision.name}")
        kinds = Precisions._fields if kind is None else [kind]
        self._by_kind = dict.fromkeys(kinds, precision if enabled and is_half else None)

    def _change(self) -> dict[str, Any]:
        inner = (context.current().autocast or Precisions())._replace(**self._by_kind)
        return {"autocast": None if all(precision is None for precision in inner) else inner}


def without_autocast(function: Function) -> Function:
    """For our own functions whose products are part of something else, such as a solver."""

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Any:
        if context.current().autocast is None:
            return function(*args, **kwargs)
        return context.run(lambda: function(*args, **kwargs), autocast=None)

    return cast(Function, exact)
