"""Telling which of many dicts have changed, without looking into them.

Up to Python 3.12, every change gives a dict a new version number (PEP 509). After a large model's
weights have emptied the caches, reading those takes a tenth as long as reading the dicts' entries.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_WORD = 8
_OFFSET = object.__basicsize__ + _WORD  # after the object's header and its length


def reader(dicts: Sequence[dict[Any, Any]]) -> Callable[[], np.ndarray]:
    """A function that gives the version of each. The caller must keep them alive."""
    addresses = np.array([id(each) + _OFFSET for each in dicts], np.int64)
    first = int(addresses.min())
    words = (addresses - first) // _WORD
    span = (ctypes.c_uint64 * (int(words.max()) + 1)).from_address(first)
    return functools.partial(np.ctypeslib.as_array(span).take, words)


@functools.cache
def are_kept() -> bool:
    """Whether this Python has them, where we look."""
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 13) or sys.maxsize < 2**32:
        return False
    probe = {"key": 0}
    read = reader([probe])
    before = read()
    probe["key"] = 1
    return bool(read() > before)
