"""What may be passed where an array is expected."""

from __future__ import annotations

from typing import Any, TypeAlias

ArrayLike: TypeAlias = Any
"""A tensor, a NumPy array, a number or nested lists of these."""
