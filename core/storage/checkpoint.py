"""`save` and `load`. Neither uses pickle, so loading a file never runs code."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from plugrad.functions.creation import DeviceLike
from plugrad.functions.tensor.tensor import tensor
from plugrad.storage import structure
from plugrad.storage.atomic import replacing

FORMAT = 1
MAX_HEADER_BYTES = 8 * 2**20
_VERSION_KEY, _STRUCTURE_KEY = "plugrad.format", "plugrad.structure"
_DTYPES = {"BOOL", "BF16", "F16", "F32", "F64", "C64"} | {
    f"{kind}{bits}" for kind in "IU" for bits in (8, 16, 32, 64)
}


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write `obj` to a safetensors file. If this fails or is killed, an earlier file stays whole.

    Args:
        obj: Tensors, NumPy arrays, numbers, strings and None, in nested dicts, lists and tuples.
        path: The file to create or replace.
    """
    import safetensors.numpy

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save(obj, path): path is a {type(path).__name__}, not a file name")
    text, arrays = structure.encode(obj)
    # Hugging Face's loaders want to be told that weights have PyTorch's layout.
    metadata = {"format": "pt", _VERSION_KEY: str(FORMAT), _STRUCTURE_KEY: text}
    with replacing(Path(path)) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"save: cannot write {path}: {error}") from None
        with draft.open("rb") as file:
            if int.from_bytes(file.read(8), "little") > MAX_HEADER_BYTES:
                raise ValueError(
                    f"save: names and plain values take over {MAX_HEADER_BYTES >> 20} MiB. "
                    "Store long lists of numbers as tensors"
                )


def load(
    path: str | os.PathLike[str], *, backend: str | None = None, device: DeviceLike = None
) -> Any:
    """Read what `save` wrote, or any other safetensors file as a flat dict of tensors.

    Tensors keep their dtypes, and go to the default backend unless another is named.

    Raises:
        ValueError: The file is damaged, of another kind or of a newer format. It says which.
    """
    to_tensor = functools.partial(tensor, backend=backend, device=device)
    to_tensor(0)  # a bad backend or device is the caller's fault, not the file's
    try:
        _check_start(Path(path))
        metadata, arrays = _read(Path(path))
        if _VERSION_KEY not in metadata:
            return {name: to_tensor(arrays.pop(name)) for name in list(arrays)}
        return structure.decode(metadata.get(_STRUCTURE_KEY, ""), arrays, to_tensor)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _check_start(path: Path) -> None:
    """Recognise the usual wrong files by their first bytes, before anything is parsed."""
    with path.open("rb") as file:
        start, size = file.read(64), os.fstat(file.fileno()).st_size
    header_bytes = int.from_bytes(start[:8], "little")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, not the weights. Run `git lfs pull`")
    # A header's length can begin like a pickle, but then its high bytes are zero.
    if len(start) > 8 and (start[8:9] != b"{" or any(start[4:8])):
        if start.startswith((b"PK\x03\x04", b"\x80")):
            raise ValueError(
                "it is a pickle or zip archive, such as torch.save writes. Pickles can run code, "
                "so convert it: safetensors.torch.save_file(torch.load(old), new)"
            )
        raise ValueError("it is not a safetensors file")
    if header_bytes > MAX_HEADER_BYTES and len(start) > 8:
        raise ValueError(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
    if size <= 8 or size < 8 + header_bytes:
        raise ValueError(f"it is truncated: it ends after {size} bytes, within its header")


def _read(path: Path) -> tuple[dict[str, str], structure.Arrays]:
    import safetensors

    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            _check_version(metadata.get(_VERSION_KEY, str(FORMAT)))
            for name in names:
                if (dtype := file.get_slice(name).get_dtype()) not in _DTYPES:
                    raise ValueError(f"{name!r} has the dtype {dtype}, which plugrad lacks")
            return metadata, {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, OverflowError) as error:
        raise ValueError(f"it is truncated or damaged ({error})") from None


def _check_version(version: str) -> None:
    if version == str(FORMAT):
        return
    if version.isdecimal() and int(version) > FORMAT:
        raise ValueError(
            f"it has format {version}, which is newer than this release's {FORMAT}. Upgrade plugrad"
        )
    raise ValueError(f"it is damaged: its format version is {version!r:.20}")
