"""`save` and `load`. Loading a file never runs code."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.cell import wrap
from plugrad.engine.dtypes import DType, DTypeLike
from plugrad.engine.errors import BackendError
from plugrad.engine.plugins.selection import resolve_device
from plugrad.engine.spec import Device, Spec
from plugrad.engine.value import Value
from plugrad.functions.pytorch.unused import Loading, Saving, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.storage import archives, reader, shards, structure, writer
from plugrad.storage.atomic import replacing
from plugrad.storage.writer import MAX_HEADER_BYTES as MAX_HEADER_BYTES

FORMAT = 1
_VERSION_KEY, _STRUCTURE_KEY = "plugrad.format", "plugrad.structure"
# In a dotted name: step counts, and the two parts of an optimizer's state dict.
_BOOKKEEPING = re.compile(r"(^|\.)(step$|state\.\d+\.|param_groups\.\d+\.)")


def save(obj: object, path: str | os.PathLike[str], **unused: Unpack[Saving]) -> None:
    """Write `obj` to a safetensors file. If this fails or is killed, an earlier file stays whole.

    Tensors go straight to the file, with no second copy in memory.

    Args:
        obj: Tensors, NumPy arrays, numbers, strings and None, in nested dicts, lists and tuples.
        path: The file to create or replace. A link is replaced, not followed.

    >>> import tempfile
    >>> import plugrad as pg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pg.save({"w": pg.arange(2), "epoch": 3}, f"{folder}/run.safetensors")
    ...     pg.load(f"{folder}/run.safetensors")
    {'w': tensor([0, 1], dtype=int64), 'epoch': 3}
    """
    check_unused("save", unused, Saving)
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save(obj, path): path is a {type(path).__name__}, not a file name")
    text, arrays = structure.encode(obj)
    # Hugging Face's loaders want to be told that weights have PyTorch's layout.
    metadata = {"format": "pt", _VERSION_KEY: str(FORMAT), _STRUCTURE_KEY: text}
    with replacing(Path(path)) as draft:
        try:
            with draft.open("wb") as file:
                writer.write(file, arrays, metadata)
        except OSError as error:
            raise OSError(f"save: cannot write {path}: {error}") from error


def load(
    path: str | os.PathLike[str],
    *,
    backend: str | None = None,
    device: Device | str | None = None,
    dtype: DTypeLike = None,
    **unused: Unpack[Loading],
) -> Any:
    """Read what `save` wrote, or the tensors of another safetensors, NumPy or PyTorch file.

    No code from the file is run. Reading what `torch.save` wrote needs PyTorch.

    Args:
        path: A file, the `.index.json` of a sharded checkpoint, or a folder with one of those.
        backend: Where the tensors go, if not to the default backend. They keep their dtypes, so
            one whose dtype is missing there stays on numpy, for `load_state_dict` to convert.
        device: Likewise, the device.
        dtype: A floating dtype for the floating tensors. Each is converted as it is read, so
            weights that are stored in another precision than the model's are never held twice.
            Scalars, step counts and an optimizer's state are never rounded to it.

    Raises:
        ValueError: The file is damaged, of another kind or of a newer format. It says which.

    >>> import tempfile
    >>> import plugrad as pg
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pg.save({"w": pg.arange(2)}, f"{folder}/model.safetensors")
    ...     pg.load(folder, backend="numpy")
    {'w': tensor([0, 1], dtype=int64)}
    """
    if unused:
        check_unused("load", unused, Loading)
    floating = None if dtype is None else dtypes.as_dtype(dtype)
    if floating is not None and dtypes.KINDS[floating] != "f":
        raise TypeError(f"load: dtype must be a floating dtype, not {floating.name}")
    to_tensor = functools.partial(_adopt, resolve_device(backend, device), floating)
    file = Path(path)
    try:
        if file.is_dir():
            file = shards.checkpoint_in(file)
        if shards.is_index(file):
            return shards.load(file, to_tensor)
        if read := archives.reader_for(file):
            return read(file, to_tensor)
        with reader.opened(file) as arrays:
            if _VERSION_KEY not in arrays.metadata:
                return {name: to_tensor(array, name) for name, array in arrays.items()}
            _check_version(arrays.metadata[_VERSION_KEY])
            return structure.decode(arrays.metadata.get(_STRUCTURE_KEY, ""), arrays, to_tensor)
    except ValueError as error:
        raise ValueError(f"cannot load {file}: {error}") from None


def _adopt(device: Device, floating: DType | None, array: np.ndarray, name: str) -> Tensor:
    """A tensor that takes over `array`, which nothing else holds."""
    if floating is not None and dtypes.KINDS[array.dtype] == "f":
        is_exact = array.ndim == 0 or _BOOKKEEPING.search(name)
        if not is_exact or np.can_cast(array.dtype, floating):
            array = array.astype(floating, copy=False)
    try:
        spec = Spec(array.shape, array.dtype, device)
    except BackendError:  # it lacks the dtype
        spec = Spec(array.shape, array.dtype, resolve_device("numpy", None))
    return wrap(Value(spec.device.backend.from_numpy(array, spec.device.name), spec))


def _check_version(version: str) -> None:
    if version == str(FORMAT):
        return
    if version.isdecimal() and int(version) > FORMAT:
        raise ValueError(
            f"it has format {version}, which is newer than this release's {FORMAT}. Upgrade plugrad"
        )
    raise ValueError(f"it is damaged: its format version is {version!r:.20}")
