"""Acting on a module once it has been imported, without importing it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_actions: dict[str, list[Callable[[ModuleType], object]]] = {}


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action(module)` now if the module is there, and whenever someone imports it."""
    _actions.setdefault(name, []).append(action)
    if sys.modules.get(name) is not None:
        action(importlib.import_module(name))  # which waits for a thread that is importing it


class _Finder:
    """Finds nothing by itself. It wraps the loader that the other finders choose."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _actions[module.__spec__.name]:
            action(module)


sys.meta_path.insert(0, _Finder())
