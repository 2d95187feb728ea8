"""PyTorch's functions whose names NumPy does not use for something else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.functions.arguments import AxisLike, ShapeLike, as_tensors
from plugrad.functions.creation import DeviceLike
from plugrad.functions.pytorch.unused import Format, Out, check_unused
from plugrad.functions.sorting import ValuesAndIndices
from plugrad.functions.tensor.tensor import Tensor


def cat(
    tensors: Sequence[ArrayLike], dim: int = 0, *, axis: int = 0, **unused: Unpack[Out]
) -> Tensor:
    """Join along an existing axis: `concat`."""
    if unused:
        check_unused("cat", unused, Out)
    return pg.concat(tensors, axis, dim=dim)


def as_tensor(data: ArrayLike, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """`data` as a tensor: `asarray`."""
    return pg.asarray(data, dtype, device=device)


def from_numpy(array: ArrayLike, /) -> Tensor:
    """A copy of a NumPy array. Unlike PyTorch's, it shares no memory."""
    return pg.asarray(array, device="cpu")


def is_tensor(obj: object, /) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


def clone(input: ArrayLike, **unused: Unpack[Format]) -> Tensor:
    """A copy that keeps its history."""
    if unused:
        check_unused("clone", unused, Format)
    return pg.asarray(input).clone()


def rsqrt(input: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """1 / sqrt(x)."""
    if unused:
        check_unused("rsqrt", unused, Out)
    return pg.asarray(input).rsqrt()


def clamp(
    input: ArrayLike,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    **unused: Unpack[Out],
) -> Tensor:
    """`input` limited to [min, max]: `clip`."""
    if unused:
        check_unused("clamp", unused, Out)
    return pg.asarray(input).clamp(min, max)


def flatten(input: ArrayLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`."""
    return pg.asarray(input).flatten(start_dim, end_dim)


def unsqueeze(input: ArrayLike, dim: int) -> Tensor:
    """Insert an axis of length 1."""
    return pg.asarray(input).unsqueeze(dim)


def permute(input: ArrayLike, dims: Sequence[int]) -> Tensor:
    """Reorder the axes."""
    return pg.asarray(input).permute(dims)


def unbind(input: ArrayLike, dim: int = 0) -> tuple[Tensor, ...]:
    """The slices along `dim`."""
    return pg.asarray(input).unbind(dim)


def chunk(input: ArrayLike, chunks: int, dim: int = 0) -> list[Tensor]:
    """Cut into at most `chunks` parts, all of one length except perhaps the last."""
    return pg.asarray(input).chunk(chunks, dim)


def repeat_interleave(
    input: ArrayLike, repeats: ArrayLike, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each element along `dim` several times in a row: `repeat`."""
    return pg.asarray(input).repeat_interleave(repeats, dim)


def gather(
    input: ArrayLike,
    dim: int,
    index: ArrayLike,
    *,
    sparse_grad: bool = False,
    **unused: Unpack[Out],
) -> Tensor:
    """`take_along_axis`, except that `index` is not broadcast."""
    if unused:
        check_unused("gather", unused, Out)
    return pg.asarray(input).gather(dim, index)


def index_select(input: ArrayLike, dim: int, index: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """The slices at `index` along `dim`."""
    if unused:
        check_unused("index_select", unused, Out)
    return pg.asarray(input).index_select(dim, index)


def topk(
    input: ArrayLike,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    **unused: Unpack[Out],
) -> ValuesAndIndices:
    """The `k` largest (or smallest) elements along `dim`, best first, and their indices."""
    if unused:
        check_unused("topk", unused, Out)
    return pg.asarray(input).topk(k, dim, largest)


def amax(
    input: ArrayLike, dim: AxisLike = None, keepdim: bool = False, **unused: Unpack[Out]
) -> Tensor:
    """The maximum over `dim`."""
    if unused:
        check_unused("amax", unused, Out)
    return pg.asarray(input).amax(dim, keepdim)


def amin(
    input: ArrayLike, dim: AxisLike = None, keepdim: bool = False, **unused: Unpack[Out]
) -> Tensor:
    """The minimum over `dim`."""
    if unused:
        check_unused("amin", unused, Out)
    return pg.asarray(input).amin(dim, keepdim)


def norm(
    input: ArrayLike,
    p: float | str | None = "fro",
    dim: AxisLike = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike = None,
    **unused: Unpack[Out],
) -> Tensor:
    """The `p`-norm of the elements over `dim`. `linalg.norm` is NumPy's."""
    if unused:
        check_unused("norm", unused, Out)
    return pg.asarray(input).norm(p, dim, keepdim, dtype)


def tensor_split(
    input: ArrayLike, indices_or_sections: ShapeLike, dim: int = 0
) -> tuple[Tensor, ...]:
    """Cut into so many nearly equal parts, or at the given indices: `array_split`."""
    return tuple(pg.array_split(input, indices_or_sections, dim))


def div(
    input: ArrayLike, other: ArrayLike, *, rounding_mode: str | None = None, **unused: Unpack[Out]
) -> Tensor:
    """input / other. `rounding_mode` is "floor" or "trunc", and keeps integers integers."""
    if unused:
        check_unused("div", unused, Out)
    return (
        as_tensors([input, other])[0].div(other, rounding_mode=rounding_mode)
        if rounding_mode
        else pg.divide(input, other)
    )


def mul(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input * other."""
    if unused:
        check_unused("mul", unused, Out)
    return pg.multiply(input, other)


def eq(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input == other."""
    if unused:
        check_unused("eq", unused, Out)
    return pg.equal(input, other)


def ne(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input != other."""
    if unused:
        check_unused("ne", unused, Out)
    return pg.not_equal(input, other)


def lt(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input < other."""
    if unused:
        check_unused("lt", unused, Out)
    return pg.less(input, other)


def le(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input <= other."""
    if unused:
        check_unused("le", unused, Out)
    return pg.less_equal(input, other)


def gt(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input > other."""
    if unused:
        check_unused("gt", unused, Out)
    return pg.greater(input, other)


def ge(input: ArrayLike, other: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """input >= other."""
    if unused:
        check_unused("ge", unused, Out)
    return pg.greater_equal(input, other)


def mm(input: ArrayLike, mat2: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """The product of two matrices."""
    if unused:
        check_unused("mm", unused, Out)
    return pg.matmul(input, mat2)


def bmm(input: ArrayLike, mat2: ArrayLike, **unused: Unpack[Out]) -> Tensor:
    """The products of two stacks of matrices."""
    if unused:
        check_unused("bmm", unused, Out)
    return pg.matmul(input, mat2)


def baddbmm(
    input: ArrayLike,
    batch1: ArrayLike,
    batch2: ArrayLike,
    *,
    beta: float = 1,
    alpha: float = 1,
    **unused: Unpack[Out],
) -> Tensor:
    """beta * input + alpha * (batch1 @ batch2). With `beta=0`, NaN in `input` is ignored."""
    if unused:
        check_unused("baddbmm", unused, Out)
    return alpha * pg.matmul(batch1, batch2) + (pg.multiply(beta, input) if beta else 0)
