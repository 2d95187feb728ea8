"""Hugging Face's layout: a folder with one file of weights, or with an index of several."""

from __future__ import annotations

import collections
import json
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from plugrad.functions.tensor.tensor import Tensor
from plugrad.storage import archives, reader
from plugrad.storage.structure import ToTensor

MAX_INDEX_BYTES = 32 * 2**20
# What a folder stands for: the first of these that it has.
_PATTERNS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin",
    "*.bin.index.json",
    "*.bin *.pt *.pth *.npz",
)


def checkpoint_in(folder: Path) -> Path:
    """The file or the index that a folder stands for."""
    for patterns in _PATTERNS:
        if found := [name for pattern in patterns.split() for name in _named(folder, pattern)]:
            break
    else:
        raise FileNotFoundError(
            f"cannot load {folder}: it has no .safetensors, .bin, .pt, .pth or .npz file or index"
        )
    has_index = patterns.endswith(".json")
    if len(found) > 1:
        lack = "" if has_index else " and no index"
        raise ValueError(f"it has several checkpoints{lack}. Name one: {_some(found)}")
    if not has_index and (part := re.search(r"-\d+-of-(\d+)\b", found[0])) and int(part[1]) > 1:
        raise ValueError(f"it has {found[0]}, but neither the other shards nor their index")
    return folder / found[0]


def _named(folder: Path, pattern: str) -> list[str]:
    # Hidden files, such as the ._model.safetensors that macOS leaves, are no checkpoints.
    files = (path for path in folder.glob(pattern) if path.is_file())
    return sorted(path.name for path in files if not path.name.startswith("."))


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def is_index(path: Path) -> bool:
    """Whether `path` is meant as an index. `save` takes any name, so the name is not enough."""
    if path.suffix.lower() != ".json":
        return False
    with path.open("rb") as file:
        return not reader.has_header(file.read(9))


def load(index: Path, to_tensor: ToTensor) -> dict[str, Tensor]:
    """Every tensor in the shards of `index`: those that it lists in its order, then any others."""
    places = _read_index(index)
    shards = collections.defaultdict(list)
    for name, shard in places.items():
        shards[shard.removeprefix("./")].append(name)
    for shard in shards:
        _require_plain_name(shard)
    # A link is followed: Hugging Face's cache makes each file a link to its store.
    if absent := [shard for shard in shards if not (index.parent / shard).is_file()]:
        raise FileNotFoundError(f"cannot load {index}: its folder lacks {_some(absent)}")

    listed: dict[str, Tensor] = {}
    unlisted: dict[str, Tensor] = {}
    for shard, names in shards.items():
        try:
            tensors = _read_shard(index.parent / shard, to_tensor)
            if lacking := [name for name in names if name not in tensors]:
                raise ValueError(f"it lacks {_some(lacking)}, which the index puts there")
            if repeated := [name for name in tensors if name in unlisted]:
                raise ValueError(f"it repeats {_some(repeated)}, which the index does not place")
        except ValueError as error:
            raise ValueError(f"in its shard {shard}: {error}") from None
        listed |= {name: tensors[name] for name in names}
        unlisted |= {name: x for name, x in tensors.items() if name not in places}
    return {name: listed[name] for name in places} | unlisted


def _read_shard(path: Path, to_tensor: ToTensor) -> dict[str, Tensor]:
    if read := archives.reader_for(path):
        if not isinstance(tensors := read(path, to_tensor), dict):
            raise ValueError(f"it holds a {type(tensors).__name__}, not a dict of tensors")
        return tensors
    with reader.opened(path) as arrays:
        return {name: to_tensor(array, name) for name, array in arrays.items()}


def _read_index(index: Path) -> dict[str, str]:
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_INDEX_BYTES >> 20} MiB for an index")
    raw = index.read_bytes()
    reader.refuse_pointer(raw)
    try:
        root = json.loads(raw, object_pairs_hook=_consistent)  # given bytes, it honours any BOM
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    places = root.get("weight_map") if isinstance(root, dict) else None
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise ValueError('it is no index: it lacks a "weight_map" from tensor names to file names')
    return places


def _consistent(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    for key, value in pairs:
        if value is not entries[key] and value != entries[key]:
            raise ValueError(f"it lists {key!r:.80} twice")
    return entries


def _require_plain_name(name: str) -> None:
    # Windows' rules are the stricter: both kinds of slash separate, and a colon names a drive.
    if PureWindowsPath(name).name != name or name in ("", "..") or "\0" in name or len(name) > 255:
        raise ValueError(f"an index may name only files in its own folder, not {name!r:.80}")
