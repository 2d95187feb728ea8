"""Finding the line of the user's code that led here."""

from __future__ import annotations

import linecache
import sys
from typing import NamedTuple

_NOT_THE_USER = frozenset(["plugrad", "numpy", "scipy", "optree", "contextlib", "torch"])


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class _IsAmong(dict[str | None, bool]):
    """By the name of a module. Looking one up calls nothing, so `jit`'s observer is not told."""

    def __init__(self, packages: frozenset[str]) -> None:
        self._packages = packages

    def __missing__(self, module: str | None) -> bool:
        self[module] = str(module).partition(".")[0] in self._packages
        return self[module]


_is_ours, is_plugrad = _IsAmong(_NOT_THE_USER), _IsAmong(frozenset(["plugrad"]))


def users_line() -> Line:
    """The innermost line on the stack that is outside plugrad and the libraries that call it."""
    frame = sys._getframe(1)
    while frame.f_back and "__name__" in frame.f_globals and _is_ours[frame.f_globals["__name__"]]:
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)
