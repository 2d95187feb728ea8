"""The files of `numpy.save`, `numpy.savez` and `torch.save`, read without running their code."""

from __future__ import annotations

import contextlib
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.host import to_host_array
from plugrad.storage import reader
from plugrad.storage.structure import ToTensor

Read: TypeAlias = Callable[[Path, ToTensor], Any]

_OLD_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_SAFE_TORCH = "2.6"  # before it, a file could run code in spite of `weights_only`


def reader_for(path: Path) -> Read | None:
    """The function that reads `path`, if its contents are NumPy's or PyTorch's."""
    with path.open("rb") as file:
        start = file.read(32)
    if reader.has_header(start):
        return None
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_npy
    if start.startswith(pickle.PROTO) and _OLD_TORCH_MAGIC in start:
        return _read_torch
    if not start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return None
    with _explained("archive of torch.save or np.savez"), zipfile.ZipFile(path) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
    if "constants.pkl" in names:
        raise ValueError("it is a TorchScript program. Save that module's state_dict() instead")
    if "data.pkl" in names:
        return _read_torch
    if all(name.endswith(".npy") for name in names):
        return _read_npz
    raise ValueError("it is a zip archive, but not one of torch.save or np.savez")


@contextlib.contextmanager
def _explained(kind: str) -> Iterator[None]:
    """A block in which another library parses a file. Those raise errors of every type."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if asked := re.search(r"GLOBAL (\S+)", str(error)):
            problem = f"it needs {asked[1]}, and loading runs no code. Save a dict of tensors"
        elif "allow_pickle" in str(error):
            problem = "it holds Python objects, and loading runs no code. Save only plain arrays"
        else:
            # PyTorch puts advice to load unsafely around the cause, which it keeps as the context.
            cause = error.__context__ or error
            problem = f"it is a truncated, damaged or unsupported {kind} ({cause})"
        raise ValueError(problem) from None


def _from_numpy(array: np.ndarray, name: str, to_tensor: ToTensor) -> Any:
    if array.dtype.kind in "SU":  # labels beside the numbers
        return array
    try:
        dtype = dtypes.as_dtype(array.dtype)
    except TypeError:
        raise ValueError(f"{name!r} has the dtype {array.dtype}, which plugrad lacks") from None
    return to_tensor(np.asarray(array, dtype, order="C"), name)


def _read_npy(path: Path, to_tensor: ToTensor) -> Any:
    with _explained("NumPy file"):
        array = np.load(path, allow_pickle=False)
    return _from_numpy(array, path.name, to_tensor)


def _read_npz(path: Path, to_tensor: ToTensor) -> dict[str, Any]:
    contents = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with _explained("NumPy archive"), archive.open(member) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
            name = member.removesuffix(".npy")
            contents[name] = _from_numpy(array, name, to_tensor)
    return contents


def _read_torch(path: Path, to_tensor: ToTensor) -> Any:
    try:
        import torch
    except ImportError:
        raise ValueError(
            "torch.save wrote it, and reading that needs PyTorch: pip install torch"
        ) from None
    if torch.__version__ < _SAFE_TORCH:  # it compares as a version
        raise ValueError(f"reading it without running code needs PyTorch {_SAFE_TORCH} or later")

    def convert(x: Any, place: tuple[Any, ...]) -> Any:
        if isinstance(x, torch.Tensor):
            name = ".".join(map(str, place))
            try:
                array = to_host_array(x)  # a copy, since the file's tensors may overlap
            except (TypeError, RuntimeError) as error:
                raise ValueError(f"{name!r} cannot become a tensor ({error})") from None
            return to_tensor(array, name)
        if isinstance(x, tuple):
            return tuple(convert(list(x), place))
        if isinstance(x, dict | list):
            # In place, so that PyTorch's tensors are freed one by one.
            for key in list(x) if isinstance(x, dict) else range(len(x)):
                x[key] = convert(x[key], (*place, key))
        return x

    with _explained("PyTorch file"), path.open("rb") as file:  # given a name, it trusts the suffix
        root = torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    try:
        return convert(root, ())
    except RecursionError:
        raise ValueError("it is nested too deeply; does a container hold itself?") from None
