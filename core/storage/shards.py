"""Hugging Face's layout: a folder with one file of weights, or with an index of several."""

from __future__ import annotations

import collections
import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from plugrad.functions.tensor.tensor import Tensor
from plugrad.storage import reader

MAX_INDEX_BYTES = 32 * 2**20
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")
_PICKLES = ("*.bin", "*.pt", "*.pth")


def checkpoint_in(folder: Path) -> Path:
    """The file or the index that a folder stands for."""
    for name in _USUAL_NAMES:
        if (folder / name).is_file():
            return folder / name
    indexes, files = (_named(folder, f"*.safetensors{end}") for end in (".index.json", ""))
    if len(found := indexes or files) > 1:
        lack = "" if indexes else " and no index"
        raise ValueError(f"it has several checkpoints{lack}. Name one: {_some(found)}")
    if not found:
        pickles = [name for pattern in _PICKLES for name in _named(folder, pattern)]
        hint = f". Convert {_some(pickles)} with safetensors.torch.save_file" if pickles else ""
        raise FileNotFoundError(f"cannot load {folder}: it has no .safetensors file or index{hint}")
    if not indexes and (part := re.search(r"-\d+-of-(\d+)\b", found[0])) and int(part[1]) > 1:
        raise ValueError(f"it has {found[0]}, but neither the other shards nor their index")
    return folder / found[0]


def _named(folder: Path, pattern: str) -> list[str]:
    # Hidden files, such as the ._model.safetensors that macOS leaves, are no checkpoints.
    return sorted(path.name for path in folder.glob(pattern) if not path.name.startswith("."))


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def is_index(path: Path) -> bool:
    """Whether `path` is meant as an index. `save` takes any name, so the name is not enough."""
    if path.suffix.lower() != ".json":
        return False
    with path.open("rb") as file:
        return not reader.has_header(file.read(9))


def load(index: Path, to_tensor: Callable[[np.ndarray], Tensor]) -> dict[str, Tensor]:
    """Every tensor that `index` lists, in its order."""
    places = _read_index(index)
    shards = collections.defaultdict(list)
    for name, shard in places.items():
        shards[shard].append(name)
    for shard in shards:
        _require_plain_name(shard)
    # A link is followed: Hugging Face's cache makes each file a link to its store.
    if absent := [shard for shard in shards if not (index.parent / shard).is_file()]:
        raise FileNotFoundError(f"cannot load {index}: its folder lacks {_some(absent)}")

    tensors: dict[str, Tensor] = {}
    unlisted: list[str] = []
    for shard, names in shards.items():
        try:
            with reader.opened(index.parent / shard) as arrays:
                if lacking := [name for name in names if name not in arrays]:
                    raise ValueError(f"it lacks {_some(lacking)}, which the index puts there")
                unlisted += [name for name in arrays if name not in places]
                tensors |= {name: to_tensor(arrays[name]) for name in names}
        except ValueError as error:
            raise ValueError(f"in its shard {shard}: {error}") from None
    if unlisted:
        warnings.warn(f"load: left out {_some(unlisted)}, which {index} omits", stacklevel=3)
    return {name: tensors[name] for name in places}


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


def _require_plain_name(shard: str) -> None:
    # Windows' rules are the stricter: both kinds of slash separate, and a colon names a drive.
    name = shard.removeprefix("./")
    if PureWindowsPath(name).name != name or name in ("", "..") or "\0" in name or len(name) > 255:
        raise ValueError(f"an index may name only files in its own folder, not {shard!r:.80}")
