"""Text and bytes as C. Whatever a user wrote reaches the source only through here."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_UNSAFE_BYTE = re.compile(rb"[^A-Za-z0-9 _.,:;()\[\]{}<>=+'-]")
_LINE = 96


def read_own(name: str) -> str:
    """A file of this package's `text/`."""
    return Path(__file__).with_name("text").joinpath(name).read_text(encoding="utf-8")


def string(text: str) -> str:
    """A literal that can end neither itself nor a comment around it."""
    escaped = _UNSAFE_BYTE.sub(lambda match: b"\\%03o" % ord(match[0]), text.encode())
    return f'"{escaped.decode()}"'


def word(text: str) -> str:
    """Letters, digits and single underscores, to be part of an identifier. It may be empty."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def initializer(items: Iterable[object]) -> str:
    """Braces around `items`. C allows no empty array, so without any it holds a zero."""
    lines = textwrap.wrap(", ".join(map(str, items)) or "0", _LINE, break_long_words=False)
    return "{\n" + "".join(f"    {line}\n" for line in lines) + "}"


def row(fields: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def table(rows: Iterable[Iterable[object]], indent: int = 0) -> str:
    """An array of structs, a row to a line."""
    lines, margin = list(map(row, rows)) or ["{0}"], "    " * indent
    return "{\n" + "".join(f"{margin}    {line},\n" for line in lines) + margin + "}"


class Image:
    """Bytes that are built into the program, as one array of little-endian words."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._offsets: dict[bytes, int] = {}

    def add(self, data: bytes) -> int:
        """The offset of `data`. Anything as long as a cache line starts on one."""
        if data not in self._offsets:
            self._bytes += bytes(-len(self._bytes) % (64 if len(data) >= 64 else 8))
            self._offsets[data] = len(self._bytes)
            self._bytes += data
        return self._offsets[data]

    def initializer(self) -> str:
        words = np.frombuffer(self._bytes + bytes(-len(self._bytes) % 8), "<u8").tolist()
        lines = (", ".join(map(hex, words[at : at + 4])) for at in range(0, len(words), 4))
        return "{\n" + "".join(f"    {line},\n" for line in lines) + "}"
