"""Writing a safetensors file piece by piece. The library wants every tensor on the host at once."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import BinaryIO, TypeAlias

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.cell import read
from plugrad.engine.host import download
from plugrad.functions.tensor.tensor import Tensor

PIECE_BYTES = 4 * 2**20
MAX_HEADER_BYTES = 8 * 2**20
CODES = {
    "uint64": "U64",
    "int64": "I64",
    "float64": "F64",
    "complex64": "C64",
    "float32": "F32",
    "uint32": "U32",
    "int32": "I32",
    "bfloat16": "BF16",
    "float16": "F16",
    "uint16": "U16",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}
"""The format's name for each dtype. Files hold them in this order, which keeps each aligned."""

Stored: TypeAlias = np.ndarray | Tensor


def on_host(x: Stored) -> np.ndarray:
    """The elements of `x`, without a copy if they are on the host already."""
    return download(read(x), "save") if isinstance(x, Tensor) else x


def write(file: BinaryIO, arrays: Mapping[str, Stored], metadata: Mapping[str, str]) -> None:
    """Write a whole safetensors file."""
    order = list(CODES)
    names = sorted(arrays, key=lambda name: (order.index(arrays[name].dtype.name), name))
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name in names:
        x = arrays[name]
        start, end = end, end + x.nbytes
        header[name] = {
            "dtype": CODES[x.dtype.name],
            "shape": x.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"save: names and plain values take over {MAX_HEADER_BYTES >> 20} MiB. "
            "Store long lists of numbers as tensors"
        )
    file.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        dtype = dtypes.as_dtype(arrays[name].dtype)
        for piece in _pieces(on_host(arrays[name])):
            file.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views that cover `array` in C order, each small enough to copy."""
    if array.nbytes <= PIECE_BYTES or array.ndim == 0:
        yield array
    elif rows := PIECE_BYTES // (array.nbytes // len(array)):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for index in range(len(array)):
            yield from _pieces(array[index, ...])
