"""Finding plugins by entry point, and loading each backend once."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING

import pluggy

from plugrad.engine.errors import BackendError
from plugrad.plugins import hooks

if TYPE_CHECKING:
    from plugrad.plugins.backend import Backend

_loaded: dict[str, Backend] = {}
_lock = threading.RLock()


@functools.cache
def _manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("plugrad")
    manager.add_hookspecs(hooks)
    manager.load_setuptools_entrypoints("plugrad")
    return manager


def _offers() -> dict[str, hooks.BackendOffer]:
    return {offer.name: offer for offers in _manager().hook.plugrad_backends() for offer in offers}


def list_backends() -> list[str]:
    """The names of the registered backends, available or not."""
    return sorted(_offers())


def get_backend(name: str) -> Backend:
    """The backend called `name`, loaded if need be."""
    if name not in _loaded:
        with _lock:
            if name not in _loaded:
                _loaded[name] = _load(name)
    return _loaded[name]


def _load(name: str) -> Backend:
    offer = _offers().get(name)
    if offer is None:
        raise BackendError(
            f"unknown backend {name!r}; the known ones are {', '.join(list_backends())}"
        )
    try:
        return offer.load()
    except Exception as error:
        raise BackendError(
            f"the {name} backend is unavailable: {error}. {offer.install_hint}"
        ) from error
