"""`vmap`: from pytrees and axes to the engine's batching."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack

import plugrad as pg
from plugrad.engine.batching import Randomness, map_flat
from plugrad.engine.cell import read
from plugrad.functions.pytorch.keywords import axis_or_dim
from plugrad.functions.pytorch.unused import Chunking, check_unused
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _axis_per_leaf(axes: Any, structure: trees.TreeDef, name: str) -> list[int | None]:
    """Spread `axes`, a prefix of the structure, over its leaves."""
    try:
        return trees.spread_prefix(axes, structure)
    except ValueError:
        message = f"vmap: {name}={axes!r} does not match the structure {structure}"
        raise ValueError(message) from None


def vmap(
    fun: Callable[Arguments, Result],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    randomness: Randomness = "error",
    in_dims: Any = 0,
    out_dims: Any = 0,
    **unused: Unpack[Chunking],
) -> Callable[Arguments, Result]:
    """A function that applies `fun` along an axis of its arguments, all at once.

    Args:
        in_axes: The axis to map over, or None not to: one for all, or a pytree prefix of the
            positional arguments. Keyword arguments are mapped over axis 0.
        out_axes: Where the mapped axis goes in the results, likewise.
        axis_size: The length of that axis, needed only if no argument is mapped.
        randomness: Whether a random draw is an "error", "different" for each example, or the
            "same" for all.
        in_dims: PyTorch's name for `in_axes`.
        out_dims: PyTorch's name for `out_axes`.

    >>> rows, v = pg.tensor([[1.0, 2.0], [3.0, 4.0]]), pg.tensor([1.0, 10.0])
    >>> pg.vmap(pg.dot, in_axes=(0, None))(rows, v).tolist()
    [21.0, 43.0]
    """
    if randomness not in ("error", "different", "same"):
        raise ValueError(f"vmap: randomness must be error, different or same, not {randomness!r}")
    check_unused("vmap", unused, Chunking)
    in_axes, out_axes = axis_or_dim(in_axes, in_dims, 0), axis_or_dim(out_axes, out_dims, 0)
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        axes = _axis_per_leaf(in_axes, structure.child(0), "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        chosen = {index: axis for index, axis in enumerate(axes) if axis is not None}
        tensors = trees.to_tensors([leaves[index] for index in chosen], "vmap: mapped arguments")
        if any(x.ndim == 0 for x in tensors):
            raise ValueError("vmap: a scalar has no axis to map over; give it None in in_axes")
        inputs = [pg.moveaxis(x, axis, 0) for x, axis in zip(tensors, chosen.values(), strict=True)]
        sizes = {x.shape[0] for x in inputs} | ({axis_size} if axis_size is not None else set())
        if len(sizes) != 1:
            raise ValueError(f"vmap: needs mapped axes of one length, got lengths {sorted(sizes)}")
        (size,) = sizes

        written: list[int] = []

        def call(*boxes: Tensor) -> Any:
            replaced = dict(zip(chosen, boxes, strict=True))
            merged = [replaced.get(i, x) for i, x in enumerate(leaves)]
            args, kwargs = trees.tree_unflatten(structure, merged)
            return fun(*args, **kwargs)

        flat = trees.FlatFunction(call, trees.flatten(tuple(inputs))[1], "vmap")

        def with_writes(*boxes: Tensor) -> list[Tensor]:
            before, results = list(map(read, boxes)), flat(*boxes)
            written.extend(i for i, box in enumerate(boxes) if read(box) is not before[i])
            return results + [boxes[i] for i in written]

        outputs, flags = map_flat(with_writes, inputs, [True] * len(inputs), size, randomness)
        for index in reversed(written):
            inputs[index][...] = _place_axis(outputs.pop(), flags.pop(), 0, size)
            if trees.is_mutable_array(given := leaves[list(chosen)[index]]):
                trees.write_to_array(given, tensors[index])
        targets = _axis_per_leaf(out_axes, flat.structure, "out_axes")
        placed = [_place_axis(*each, size) for each in zip(outputs, flags, targets, strict=True)]
        return trees.rebuild(flat.structure, placed)

    return mapped


def _place_axis(x: Tensor, is_batched: bool, axis: int | None, size: int) -> Tensor:
    if axis is None:
        if is_batched:
            raise ValueError("vmap: out_axes is None for a result that differs between examples")
        return x
    return pg.moveaxis(x if is_batched else pg.broadcast_to(x, (size, *x.shape)), 0, axis)
