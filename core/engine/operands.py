"""What may be passed where an array is expected."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np


class SupportsArray(Protocol):
    """A tensor, or an array or a scalar of NumPy or of a library that NumPy can read."""

    def __array__(self) -> np.ndarray[Any, Any]: ...


class Nested(Protocol):
    """A list, a tuple or a range. `Sequence` would let a string in, whose items are strings."""

    def __getitem__(self, index: int, /) -> ArrayLike: ...
    def __contains__(self, item: object, /) -> bool: ...
    def count(self, item: Any, /) -> int: ...


ArrayLike: TypeAlias = SupportsArray | complex | Nested
"""A tensor, a NumPy array, a number or nested lists of these."""
