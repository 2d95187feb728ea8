"""Choosing a backend and a device."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plugrad.engine import context
from plugrad.engine.cell import Cell
from plugrad.engine.errors import BackendError
from plugrad.engine.plugins import registry
from plugrad.engine.spec import Device

_devices: dict[str, dict[str, Device]] = {}
_process_default: Device | None = None


def devices_of(backend: str) -> dict[str, Device]:
    """A backend's devices by name, the default first."""
    if backend not in _devices:
        loaded = registry.get_backend(backend)
        _devices.setdefault(backend, {name: Device(loaded, name) for name in loaded.devices()})
    return _devices[backend]


def default_device() -> Device:
    """Where a new tensor goes unless told otherwise."""
    global _process_default
    device = context.current().device or _process_default
    if device is None:
        name = os.environ.get("PLUGRAD_BACKEND", "").strip() or "numpy"
        device = _process_default = next(iter(devices_of(name).values()))
    return device


def resolve_device(
    backend: str | None, device: Device | str | None, current: Device | None = None
) -> Device:
    """The device that these arguments mean. What they leave open follows `current`."""
    if isinstance(device, Device):
        if backend not in (None, device.backend.name):
            raise ValueError(f"device {device!r} does not belong to backend {backend!r}")
        return device
    if backend is None:
        current = current or default_device()
        if device is None:
            return current
    if device is None:
        assert backend is not None
        known = devices_of(backend)
        return known.get(current.name if current else "") or next(iter(known.values()))
    if not isinstance(device, str):
        raise TypeError(f"a device is a name such as 'cpu' or 'gpu:0', not {device!r}")
    name = device.replace("cuda", "gpu")
    name = "gpu:0" if name == "gpu" else name
    if backend is None:
        assert current is not None
        backend = current.backend.name
        if name not in devices_of(backend) and name.startswith(("cpu", "gpu:")):
            backend = "numpy" if name == "cpu" else "cupy"
    known = devices_of(backend)
    if name not in known:
        raise BackendError(
            f"the {backend} backend has no device {device!r}; it has {', '.join(known)}"
        )
    return known[name]


def sort_targets(targets: Sequence[Any], backend: Any, device: Any, dtype: Any) -> tuple[Any, ...]:
    """Tell which of the positional arguments of `.to()` is the backend, device or dtype."""
    for target in targets:
        if isinstance(target, Cell):
            device, dtype = target._value.spec.device, target._value.spec.dtype
        elif isinstance(target, Device):
            device = target
        elif not isinstance(target, str) or target in np.sctypeDict:
            dtype = target
        elif target.startswith(("cpu", "gpu", "cuda")) or backend is not None:
            device = target
        else:
            backend = target
    return backend, device, dtype


def set_backend(name: str, device: str | None = None) -> None:
    """Choose where new tensors go, for the whole process.

    Args:
        name: One of `list_backends()`.
        device: Such as "cpu" or "gpu:1". By default, the backend's first.

    >>> pg.set_backend("numpy")
    >>> pg.zeros(1).backend
    'numpy'
    """
    global _process_default
    _process_default = resolve_device(name, device)


@contextlib.contextmanager
def use_backend(name: str, device: str | None = None) -> Iterator[None]:
    """Choose where new tensors go, for a block or a function, on this thread only.

    Args:
        name: One of `list_backends()`.
        device: Such as "cpu" or "gpu:1". By default, the backend's first.

    >>> with pg.use_backend("numpy", "cpu"):
    ...     pg.zeros(1).device
    numpy:cpu
    """
    with context.changed(device=resolve_device(name, device)):
        yield


def get_backend() -> str:
    """The name of the backend that new tensors go to.

    >>> pg.get_backend() == pg.zeros(1).backend
    True
    """
    return default_device().backend.name
