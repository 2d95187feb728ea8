"""The libraries that a few of PyTorch's names draw on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar


class Supplied:
    """They lie above this layer, so the package supplies them."""

    random: ClassVar[Any]
    linalg: ClassVar[Callable[[], Any]]  # imported on first use
