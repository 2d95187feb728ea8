"""Nested containers as JSON, with the arrays taken out and named.

Lists and the scalars that JSON has stand for themselves. Everything else is an object with one
key, which names its kind: `{"tuple": [0.9, 0.999]}`, `{"tensor": "model.0.weight"}`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.cell import read, wrap
from plugrad.functions.pytorch.size import Size
from plugrad.functions.tensor.tensor import Tensor
from plugrad.storage.writer import Stored, on_host

MAX_DEPTH = 64
_PLAIN = (type(None), bool, int, Size, float, str)

ToTensor: TypeAlias = Callable[[np.ndarray, str], Tensor]
"""Makes a tensor of an array that nothing else holds, given its dotted name in the file."""


def encode(root: Any) -> tuple[str, dict[str, Stored]]:
    """The JSON text for `root`, and the arrays that it refers to. None is copied."""
    arrays: dict[str, Stored] = {}

    def store(array: Stored, path: tuple[Any, ...]) -> Any:
        name = ".".join(map(str, path))
        while name in arrays or name == "__metadata__":
            name += "_"
        if dtypes.as_dtype(array.dtype) == dtypes.complex128:  # which safetensors lacks
            whole = on_host(array)
            arrays[name] = whole[..., None].view(whole.real.dtype)
            return {"pairs": name}
        arrays[name] = array
        return name

    def visit(x: Any, path: tuple[Any, ...]) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"save: nested over {MAX_DEPTH} deep; does a container hold itself?")
        if type(x) is float and not math.isfinite(x):
            return {"float": repr(x)}
        if type(x) in _PLAIN:
            return x
        if isinstance(x, Tensor):
            return {"tensor": store(wrap(read(x)), path)}  # its present value, come what may
        if type(x) in (np.ndarray, np.memmap):
            return {"array": store(x, path)}
        if isinstance(x, np.generic):
            return {"scalar": store(np.asarray(x), path)}
        if isinstance(x, list | tuple):
            items = [visit(item, (*path, i)) for i, item in enumerate(x)]
            return items if isinstance(x, list) else {"tuple": items}
        if isinstance(x, Mapping):
            for key in x:
                if type(key) not in _PLAIN:
                    raise TypeError(f"save: keys must be strings or Python numbers, not {key!r}")
            return {"dict": [[visit(key, path), visit(x[key], (*path, key))] for key in x]}
        where = "".join(f"[{key!r}]" for key in path) or "the top"
        advice = (
            "Save its .state_dict() instead"
            if hasattr(x, "state_dict")
            else "Use dicts, lists, tuples, tensors, NumPy arrays, numbers, strings and None"
        )
        raise TypeError(f"save: cannot store the {type(x).__name__} at {where}. {advice}")

    return json.dumps(visit(root, ()), separators=(",", ":")), arrays


def decode(text: str, arrays: MutableMapping[str, np.ndarray], to_tensor: ToTensor) -> Any:
    """Undo `encode`, emptying `arrays`. Raises ValueError for any text that it cannot write."""

    def take(reference: Any) -> np.ndarray:
        match reference:
            # Each array is handed out once, so a small file cannot unfold into a huge object.
            case str() if reference in arrays:
                return arrays.pop(reference)
            case {"pairs": str(name)}:
                pairs = take(name)
                if pairs.dtype == dtypes.float64 and pairs.shape[-1:] == (2,):
                    return pairs.view(dtypes.complex128)[..., 0]
        raise ValueError(f"its structure refers to a tensor that it lacks: {reference!r:.60}")

    def entry(pair: Any, depth: int) -> tuple[Any, Any]:
        if type(pair) is not list or len(pair) != 2 or type(visit(pair[0], depth)) not in _PLAIN:
            raise ValueError("its structure has a malformed dict")
        return visit(pair[0], depth), visit(pair[1], depth)

    def visit(node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise RecursionError
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [visit(item, depth + 1) for item in node]
            case {"tuple": list(items)}:
                return tuple(visit(items, depth))
            case {"dict": list(pairs)}:
                return dict(entry(pair, depth + 1) for pair in pairs)
            case {"float": "nan" | "inf" | "-inf" as word}:
                return float(word)
            case {"tensor": reference}:
                return to_tensor(take(reference), str(reference))
            case {"array": reference}:
                return take(reference)
            case {"scalar": reference}:
                return take(reference)[()]
        raise ValueError(f"its structure has an unknown entry: {node!r:.60}")

    try:
        root = visit(json.loads(text), 0)
    except RecursionError:
        raise ValueError(f"its structure is nested over {MAX_DEPTH} deep") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"its structure is not valid JSON ({error})") from None
    if arrays:
        raise ValueError(f"its structure leaves out the tensor {next(iter(arrays))!r:.60}")
    return root
