"""`vmap`. Inside it the batch axis is always the first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.cell import read, wrap
from plugrad.engine.op import Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Device
from plugrad.engine.tensor import Tensor
from plugrad.engine.value import Level, Value
from plugrad.transforms import trees

Randomness = Literal["error", "different", "same"]


class BatchLevel(Level):
    """Its boxes hide the leading axis of the value inside."""

    __slots__ = ("randomness", "size")
    name = "vmap"

    def __init__(self, size: int, randomness: Randomness) -> None:
        super().__init__()
        self.size, self.randomness = size, randomness

    def box(self, value: Value) -> Value:
        return Value(value, value.spec.like(value.spec.shape[1:]), None, self)

    def example_index(self, device: Device) -> Tensor:
        """Each example's position in the batch."""
        # Made at this level's own depth, so that a loop body traced since takes it as an operand.
        with context.changed(scope=self, trace=self.trace):
            index = self.box(read(pg.arange(self.size, device=device)))
        return wrap(index)

    def process(self, plan: Plan, values: Sequence[Value]) -> list[Value]:
        batched = [value.level is self for value in values]
        outputs, flags = plan.op.map(list(map(wrap, self.unbox(values))), batched, plan.params)
        return [
            self.box(read(x)) if flag else read(x) for x, flag in zip(outputs, flags, strict=True)
        ]


def map_flat(
    function: Callable[..., Tensors],
    inputs: Tensors,
    batched: Sequence[bool],
    size: int | None = None,
    randomness: Randomness = "error",
) -> tuple[list[Tensor], list[bool]]:
    """Map over the first axis of the flagged inputs. Says which results have that axis."""
    values = list(map(read, inputs))
    if size is None:
        size = values[list(batched).index(True)].spec.shape[0]
    level = BatchLevel(size, randomness)
    with level.running(vmaps=(*context.current().vmaps, level)):
        arguments = [wrap(level.box(v) if b else v) for v, b in zip(values, batched, strict=True)]
        results = list(map(read, function(*arguments)))
    return list(map(wrap, level.unbox(results))), [value.level is level for value in results]


def map_by_looping(
    function: Callable[..., Tensors], inputs: Tensors, batched: Sequence[bool]
) -> list[Tensor]:
    """The last resort for an op with no batching rule."""
    pairs = list(zip(inputs, batched, strict=True))
    size = next(x.shape[0] for x, flag in pairs if flag)
    if size == 0:
        blanks = [pg.zeros(x.shape[1:], x.dtype, device=x.device) if b else x for x, b in pairs]
        return [pg.broadcast_to(out, (0, *out.shape)) for out in function(*blanks)]
    rows = [function(*(x[i] if flag else x for x, flag in pairs)) for i in range(size)]
    return [pg.stack(column) for column in zip(*rows, strict=True)]


def _axis_per_leaf(axes: Any, structure: trees.TreeDef, name: str) -> list[int | None]:
    """Spread `axes`, a prefix of the structure, over its leaves."""
    try:
        return trees.spread_prefix(axes, structure)
    except ValueError:
        message = f"vmap: {name}={axes!r} does not match the structure {structure}"
        raise ValueError(message) from None


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    randomness: Randomness = "error",
) -> Callable[..., Any]:
    """A function that applies `fun` along an axis of its arguments, all at once.

    Args:
        in_axes: The axis to map over, or None not to: one for all, or a pytree prefix of the
            positional arguments. Keyword arguments are mapped over axis 0.
        out_axes: Where the mapped axis goes in the results, likewise.
        axis_size: The length of that axis, needed only if no argument is mapped.
        randomness: Whether a random draw is an "error", "different" for each example, or the
            "same" for all.
    """
    if randomness not in ("error", "different", "same"):
        raise ValueError(f"vmap: randomness must be error, different or same, not {randomness!r}")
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

        def call(*boxes: Tensor) -> Any:
            replaced = dict(zip(chosen, boxes, strict=True))
            merged = [replaced.get(i, x) for i, x in enumerate(leaves)]
            args, kwargs = trees.tree_unflatten(structure, merged)
            return fun(*args, **kwargs)

        flat = trees.FlatFunction(call, trees.flatten(tuple(inputs))[1], "vmap")
        outputs, flags = map_flat(flat, inputs, [True] * len(inputs), size, randomness)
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
