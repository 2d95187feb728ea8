"""The dtype of an optimizer's own numbers: rates, step counts and the scalars of a search."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import widest_float


def precise(value: Any, device: pg.Device) -> Tensor:
    """A copy of `value` on `device`, in the widest float there."""
    return pg.tensor(value, widest_float(device), device=device)
