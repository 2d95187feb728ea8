"""PyTorch's functions whose names NumPy does not use for something else."""

from __future__ import annotations

from collections.abc import Sequence

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.functions.arguments import AxisLike, ShapeLike, as_tensors
from plugrad.functions.creation import DeviceLike
from plugrad.functions.sorting import TopK
from plugrad.functions.tensor.tensor import Tensor


def cat(tensors: Sequence[ArrayLike], dim: int = 0, *, axis: int = 0) -> Tensor:
    """Join along an existing axis: `concat`."""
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


def clone(input: ArrayLike) -> Tensor:
    """A copy that keeps its history."""
    return pg.asarray(input).clone()


def rsqrt(input: ArrayLike) -> Tensor:
    """1 / sqrt(x)."""
    return pg.asarray(input).rsqrt()


def clamp(input: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """`input` limited to [min, max]: `clip`."""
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


def gather(input: ArrayLike, dim: int, index: ArrayLike, *, sparse_grad: bool = False) -> Tensor:
    """`take_along_axis`, except that `index` is not broadcast."""
    return pg.asarray(input).gather(dim, index)


def index_select(input: ArrayLike, dim: int, index: ArrayLike) -> Tensor:
    """The slices at `index` along `dim`."""
    return pg.asarray(input).index_select(dim, index)


def topk(
    input: ArrayLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> TopK:
    """The `k` largest (or smallest) elements along `dim`, best first, and their indices."""
    return pg.asarray(input).topk(k, dim, largest)


def amax(input: ArrayLike, dim: AxisLike = None, keepdim: bool = False) -> Tensor:
    """The maximum over `dim`."""
    return pg.asarray(input).amax(dim, keepdim)


def amin(input: ArrayLike, dim: AxisLike = None, keepdim: bool = False) -> Tensor:
    """The minimum over `dim`."""
    return pg.asarray(input).amin(dim, keepdim)


def norm(
    input: ArrayLike,
    p: float | str | None = "fro",
    dim: AxisLike = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The `p`-norm of the elements over `dim`. `linalg.norm` is NumPy's."""
    return pg.asarray(input).norm(p, dim, keepdim, dtype)


def tensor_split(
    input: ArrayLike, indices_or_sections: ShapeLike, dim: int = 0
) -> tuple[Tensor, ...]:
    """Cut into so many nearly equal parts, or at the given indices: `array_split`."""
    return tuple(pg.array_split(input, indices_or_sections, dim))


def div(input: ArrayLike, other: ArrayLike, *, rounding_mode: str | None = None) -> Tensor:
    """input / other. `rounding_mode` is "floor" or "trunc", and keeps integers integers."""
    return (
        as_tensors([input, other])[0].div(other, rounding_mode=rounding_mode)
        if rounding_mode
        else pg.divide(input, other)
    )


def mul(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input * other."""
    return pg.multiply(input, other)


def eq(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input == other."""
    return pg.equal(input, other)


def ne(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input != other."""
    return pg.not_equal(input, other)


def lt(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input < other."""
    return pg.less(input, other)


def le(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input <= other."""
    return pg.less_equal(input, other)


def gt(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input > other."""
    return pg.greater(input, other)


def ge(input: ArrayLike, other: ArrayLike) -> Tensor:
    """input >= other."""
    return pg.greater_equal(input, other)


def mm(input: ArrayLike, mat2: ArrayLike) -> Tensor:
    """The product of two matrices."""
    return pg.matmul(input, mat2)


def bmm(input: ArrayLike, mat2: ArrayLike) -> Tensor:
    """The products of two stacks of matrices."""
    return pg.matmul(input, mat2)


def baddbmm(
    input: ArrayLike, batch1: ArrayLike, batch2: ArrayLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta * input + alpha * (batch1 @ batch2). With `beta=0`, NaN in `input` is ignored."""
    return alpha * pg.matmul(batch1, batch2) + (pg.multiply(beta, input) if beta else 0)
