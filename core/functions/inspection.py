"""The Array API's inspection namespace."""

from __future__ import annotations

from typing import Any

from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType
from plugrad.engine.plugins import selection
from plugrad.engine.spec import Device
from plugrad.functions.data_types import isdtype

_NOT_IN_THE_STANDARD = (dtypes.float16, dtypes.bfloat16)


class Info:
    """What the default backend offers."""

    def capabilities(self) -> dict[str, Any]:
        """Masks and data-dependent shapes work everywhere except under `jit` and `vmap`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Where new tensors go."""
        return selection.default_device()

    def devices(self) -> list[Device]:
        """The devices of the default backend."""
        return list(selection.devices_of(selection.get_backend()).values())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """The dtypes of tensors made from Python numbers. They are the same on every device."""
        return {
            "real floating": dtypes.as_dtype(float),
            "complex floating": dtypes.as_dtype(complex),
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes that `device` supports, by name."""
        target = selection.resolve_device(None, device)
        missing = target.backend.missing_dtypes_on(target.name)
        return {
            dtype.name: dtype
            for dtype in dtypes.KINDS
            if dtype not in (*missing, *_NOT_IN_THE_STANDARD)
            and (kind is None or isdtype(dtype, kind))
        }


def widest_float(device: Device) -> DType:
    """float64, or float32 on a device that lacks it: the dtype for work that needs the digits.

    >>> pg.extend.widest_float(pg.ones(1, backend="numpy").device)
    dtype('float64')
    """
    missing = device.backend.missing_dtypes_on(device.name)
    return dtypes.float32 if dtypes.float64 in missing else dtypes.float64


def __array_namespace_info__() -> Info:
    """The capabilities, devices and dtypes of this namespace."""
    return Info()
