"""Choosing among what plugins offer, and loading each backend once."""

from __future__ import annotations

import threading
from typing import NamedTuple, TypeVar

from plugrad.engine.catalog import PLAN_CACHES
from plugrad.engine.errors import BackendError
from plugrad.engine.forking import unforked
from plugrad.engine.plugins.backend import Backend
from plugrad.engine.plugins.discovery import Plugins
from plugrad.engine.plugins.hooks import BackendOffer, FormatOffer, KernelOffer, PassOffer

Item = TypeVar("Item")
Offer = TypeVar("Offer", BackendOffer, FormatOffer)

_plugins: Plugins | None = None
_loaded: dict[str, Backend] = {}
_lock = threading.RLock()


class BackendInfo(NamedTuple):
    """What `plugrad backends` shows. `unavailable` is the reason, or None if the backend works."""

    name: str
    version: str = ""
    devices: tuple[str, ...] = ()
    compiler: str = ""
    missing_dtypes: tuple[str, ...] = ()
    unavailable: str | None = None


@unforked
def plugins() -> Plugins:
    """The installed plugins, found on first use."""
    global _plugins
    with _lock:
        if _plugins is None:
            _plugins = Plugins()  # set first: a plugin may use plugrad while it is imported
            _plugins.discover()
        return _plugins


@unforked
def register_plugin(plugin: object, name: str | None = None) -> None:
    """Add a plugin that has no entry point: a module or any other object with hooks.

    Its kernels and passes also reach backends that are already loaded, but not functions that
    `jit` has already compiled.

    Args:
        plugin: Has `PLUGRAD_CONTRACT`, and functions marked with `extend.hookimpl`.
        name: What messages call it. By default, its `__name__`.

    >>> class Plugin:
    ...     PLUGRAD_CONTRACT = 1
    ...     @pg.extend.hookimpl
    ...     def plugrad_kernels(self, backend):
    ...         halved = lambda x: np.asarray(np.tanh(x / 2) / 2 + 0.5)
    ...         return [pg.extend.KernelOffer("sigmoid", halved, 1)] if backend == "numpy" else []
    >>> pg.register_plugin(Plugin(), "sigmoid by tanh")
    >>> pg.sigmoid(0.0).item()
    0.5
    """
    with _lock:
        plugins().register(plugin, name or getattr(plugin, "__name__", repr(plugin)))
        for backend in list(_loaded.values()):
            _extend(backend)
        for cache in list(PLAN_CACHES):
            cache.clear()


def plugin_samples(kind: type[Item]) -> list[Item]:
    """What plugins list through `plugrad_samples`. One that lists another `kind` is reported."""
    return [row for _, row in plugins().collect("plugrad_samples", kind)]


def list_backends() -> list[str]:
    """The names of the registered backends, available or not.

    >>> "numpy" in pg.list_backends()
    True
    """
    return sorted(_offers())


def backend_info(name: str) -> BackendInfo:
    """Load a backend and describe it, or say why it cannot be loaded.

    >>> info = pg.backend_info("numpy")
    >>> info.devices, info.unavailable
    (('cpu',), None)
    """
    try:
        backend = get_backend(name)
    except BackendError as error:
        return BackendInfo(name, unavailable=str(error))
    missing = tuple(sorted(dtype.name for dtype in backend.missing_dtypes))
    return BackendInfo(name, backend.version, tuple(backend.devices()), backend.compiler, missing)


def get_backend(name: str) -> Backend:
    """The backend called `name`, loaded if need be."""
    return _loaded.get(name) or _load_once(name)


@unforked
def _load_once(name: str) -> Backend:
    with _lock:
        if name not in _loaded:
            _loaded[name] = _extend(_load(name))
        return _loaded[name]


def best_offers(hook: str, kind: type[Offer], what: str) -> dict[str, Offer]:
    """By its first field, the offer with the highest priority among those that `hook` lists."""
    chosen: dict[str, Offer] = {}
    for plugin, offer in plugins().collect(hook, kind):
        rival = chosen.get(offer[0])
        if rival is None or offer.priority > rival.priority:
            chosen[offer[0]] = offer
        elif offer.priority == rival.priority:
            plugins().report(
                plugin,
                f"offers {what} {offer[0]!r}, which is taken. "
                "Rename it, or give the offer a higher priority",
            )
    return chosen


def _offers() -> dict[str, BackendOffer]:
    return best_offers("plugrad_backends", BackendOffer, "a backend named")


def _load(name: str) -> Backend:
    offer = _offers().get(name)
    if offer is None:
        known = f"unknown backend {name!r}; the known ones are {', '.join(list_backends())}"
        raise BackendError(". Note that ".join([known, *plugins().problems]))
    try:
        backend = offer.load()
        if not isinstance(backend, Backend) or backend.name != name:
            raise TypeError(f"its loader must return a Backend whose name is {name!r}")
        if not backend.devices():
            raise RuntimeError("it has no devices")
    except Exception as error:
        reason = f"the {name} backend is unavailable: {str(error).rstrip('.')}."
        raise BackendError(f"{reason} {offer.install_hint}".rstrip()) from error
    return backend


def _extend(backend: Backend) -> Backend:
    """Give `backend` the kernels and passes that plugins offer for it."""
    kernels: dict[str, dict[int, KernelOffer]] = {}
    for plugin, offer in plugins().collect("plugrad_kernels", KernelOffer, backend=backend.name):
        own = offer.op in backend.kernels
        if offer.priority in kernels.get(offer.op, ()) or (own and offer.priority <= 0):
            plugins().report(
                plugin,
                f"offers a kernel for {offer.op} on {backend.name}, which has one already. "
                "Give the offer a higher priority",
            )
        else:
            kernels.setdefault(offer.op, {})[offer.priority] = offer
    backend.overridden = {
        op: [offers[priority] for priority in sorted(offers, reverse=True)]
        for op, offers in kernels.items()
    }
    passes = [p for _, p in plugins().collect("plugrad_passes", PassOffer, backend=backend.name)]
    backend.passes = [offer.run for offer in sorted(passes, key=lambda offer: -offer.priority)]
    return backend
