"""."""

from typing import Any

KERNELS: dict[str, Any] = {}
