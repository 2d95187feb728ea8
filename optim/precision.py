"""The dtype of an optimizer's own numbers: rates, step counts and the scalars of a search."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad import Tensor


def widest_float(device: pg.Device) -> Any:
    """float64, or float32 on a device that lacks it."""
    offered = pg.__array_namespace_info__().dtypes(device=device, kind="real floating")
    return offered.get("float64", pg.float32)


def precise(value: Any, device: pg.Device) -> Tensor:
    """A copy of `value` on `device`, in the widest float there."""
    return pg.tensor(value, widest_float(device), device=device)
