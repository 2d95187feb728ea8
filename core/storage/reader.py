"""Reading a safetensors file one tensor at a time, and saying what is wrong with a bad one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from plugrad.storage.writer import CODES, MAX_HEADER_BYTES


class Contents(MutableMapping[str, np.ndarray]):
    """The arrays of an open file. Each is read when it is asked for, into memory of its own."""

    def __init__(self, file: Any) -> None:
        self._file, self._names = file, dict.fromkeys(file.keys())
        self.metadata: dict[str, str] = file.metadata() or {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        if (dtype := self._file.get_slice(name).get_dtype()) not in CODES.values():
            raise ValueError(f"{name!r} has the dtype {dtype}, which plugrad lacks")
        array: np.ndarray = self._file.get_tensor(name)
        return array

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        raise TypeError("the file is open for reading")

    def __delitem__(self, name: str) -> None:
        del self._names[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Contents]:
    """The contents of `path`. Whatever is wrong with them is a ValueError."""
    import safetensors

    _check_start(path)
    try:
        # The pages of a mapped file would count as a second copy.
        with safetensors.safe_open(path, framework="numpy", backend="pread") as file:
            yield Contents(file)
    except (safetensors.SafetensorError, OverflowError) as error:
        raise ValueError(f"it is truncated or damaged ({error})") from None


def has_header(start: bytes) -> bool:
    """Whether these first bytes are a length and the opening of a header."""
    # A header's length can begin like a pickle, but then its high bytes are zero.
    return start[8:9] == b"{" and not any(start[4:8])


def refuse_pointer(start: bytes) -> None:
    """Raise for the stub that Git leaves in place of a large file."""
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, not the weights. Run `git lfs pull`")


def _check_start(path: Path) -> None:
    """Recognise the usual wrong files by their first bytes, before anything is parsed."""
    with path.open("rb") as file:
        start, size = file.read(64), os.fstat(file.fileno()).st_size
    header_bytes = int.from_bytes(start[:8], "little")
    refuse_pointer(start)
    if len(start) > 8 and not has_header(start):
        if start.startswith(b"\x80"):
            raise ValueError("it is a pickle, which could run code, and not one of torch.save")
        raise ValueError("it is not a safetensors file, nor one of NumPy or PyTorch")
    if header_bytes > MAX_HEADER_BYTES and len(start) > 8:
        raise ValueError(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
    if size <= 8 or size < 8 + header_bytes:
        raise ValueError(f"it is truncated: it ends after {size} bytes, within its header")
