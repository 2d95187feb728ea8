"""The libraries that NumPy's protocols and a few of PyTorch's names draw on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar


class Supplied:
    """They lie above this layer, so the package supplies them. Two are imported on first use."""

    random: ClassVar[Any]
    linalg: ClassVar[Callable[[], Any]]
    interop: ClassVar[Callable[[], Any]]
