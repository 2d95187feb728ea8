"""Finding the line of the user's code that led here."""

from __future__ import annotations

import linecache
import sys
from typing import NamedTuple

_NOT_THE_USER = frozenset(["plugrad", "numpy", "scipy", "optree", "contextlib"])


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def users_line() -> Line:
    """The innermost line on the stack that is outside plugrad and the libraries that call it."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)
