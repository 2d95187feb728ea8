"""The hooks that a plugin implements. They run at registration, never per op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import pluggy

if TYPE_CHECKING:
    from plugrad.plugins.backend import Backend

hookspec = pluggy.HookspecMarker("plugrad")
hookimpl = pluggy.HookimplMarker("plugrad")


class BackendOffer(NamedTuple):
    """A backend that has not been loaded yet."""

    name: str
    load: Callable[[], Backend]
    """Imports the array library. Whatever it raises is the reason the backend is unavailable."""
    install_hint: str = ""


@hookspec
def plugrad_backends() -> list[BackendOffer]:
    """Offer backends. Do not import an array library here."""
    raise NotImplementedError
