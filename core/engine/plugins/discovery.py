"""Finding plugins and calling their hooks, so that a broken one breaks nothing else."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, TypeVar

import pluggy

from plugrad.engine.plugins import hooks
from plugrad.engine.plugins.entry_points import entry_points

T = TypeVar("T")


class Plugins:
    """The plugins that could be registered, and what was wrong with the others."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._manager = pluggy.PluginManager("plugrad")
        self._manager.add_hookspecs(hooks)

    def discover(self) -> None:
        """Register each entry point in the `plugrad` group."""
        for entry in entry_points():
            try:
                module, _, attribute = entry.partition("[")[0].replace(" ", "").partition(":")
                plugin = importlib.import_module(module)
                self.register(attrgetter(attribute)(plugin) if attribute else plugin, entry)
            except (Exception, SystemExit) as error:
                self.report(entry, f"was not loaded: {type(error).__name__}: {error}")

    def register(self, plugin: object, name: str) -> None:
        """Add a plugin, or raise and leave everything as it was."""
        if self._manager.is_registered(plugin):
            return
        declared = getattr(plugin, "PLUGRAD_CONTRACT", None)
        if declared != hooks.CONTRACT:
            raise ValueError(
                f"it declares PLUGRAD_CONTRACT = {declared!r}, "
                f"and this version of plugrad has contract {hooks.CONTRACT}"
            )
        # pluggy keeps half of a plugin that it rejects, so try it on a spare manager first.
        trial = pluggy.PluginManager("plugrad")
        trial.add_hookspecs(hooks)
        trial.register(plugin, name)
        trial.check_pending()
        self._manager.register(plugin, name)

    def collect(self, hook: str, kind: type[T], **arguments: Any) -> Iterator[tuple[str, T]]:
        """Each item that a plugin returns from `hook`, after its name, earliest plugin first."""
        for impl in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                items = list(impl.function(*(arguments[name] for name in impl.argnames)) or ())
                if not all(isinstance(item, kind) for item in items):
                    raise TypeError(f"it must return a list of {kind.__name__}")
            except Exception as error:
                self.report(impl.plugin_name, f"failed in {hook}: {type(error).__name__}: {error}")
            else:
                yield from ((impl.plugin_name, item) for item in items)

    def report(self, plugin: str, problem: str) -> None:
        """Record a problem, and log it once. A warning could be turned into an error."""
        import logging

        if (message := f"plugin {plugin} {problem}") not in self.problems:
            self.problems.append(message)
            logging.getLogger("plugrad").warning("plugrad: %s", message)
