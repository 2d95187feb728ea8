"""Writing straight-line Python, for the paths where a loop would cost more than its work."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any


class Source:
    """The body of one function. Objects enter it through its globals, never as text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._globals: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, obj: object) -> str:
        """What the lines should call `obj`."""
        name = self._names.setdefault(id(obj), f"g{len(self._names)}")
        self._globals[name] = obj
        return name

    def function(self, parameters: Iterable[str] = ()) -> Callable[..., Any]:
        text = "\n ".join([f"def run({', '.join(parameters)}):", *self.lines])
        exec(_compile(text), self._globals)
        function: Callable[..., Any] = self._globals.pop("run")  # or the two would form a cycle
        return function


@functools.lru_cache(maxsize=256)
def _compile(text: str) -> types.CodeType:
    return compile(text, "<plugrad graph>", "exec")
