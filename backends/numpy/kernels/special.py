"""SciPy's special functions. SciPy is slow to import, so that waits for the first call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def _scipy(name: str) -> Callable[..., Array]:
    def kernel(x: Array, **params: int) -> Array:
        import scipy.special

        wide = x.astype(np.float32) if x.dtype.itemsize < 4 else x  # SciPy has no half precision
        result = getattr(scipy.special, name)(*params.values(), wide)
        return result.astype(x.dtype, copy=False)

    return kernel


_SAME_NAME = "digamma erf erfc erfinv gammaln log_ndtr ndtr ndtri polygamma"

KERNELS = {name: _scipy(name) for name in _SAME_NAME.split()}
