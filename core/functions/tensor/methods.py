"""The operators and array methods of a Tensor. Each forwards to the function of the same name."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import read
from plugrad.engine.plugins.selection import sort_targets
from plugrad.engine.references import is_unnamed
from plugrad.functions import indexing
from plugrad.functions.arguments import gather_ints, normalize_axis
from plugrad.functions.tensor import views
from plugrad.functions.tensor.lost_writes import WAYS_OUT
from plugrad.functions.tensor.protocols import Protocols
from plugrad.functions.tensor.torch_names import TorchNames
from plugrad.ops import conversion, shape as shape_ops

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.spec import Device

_NOT_OPERANDS = (type(None), str, bytes, dict, type, type(Ellipsis), slice)
_TORCH_KEYWORDS = (("dim", "axis"), ("keepdim", "keepdims"))
_CORRECTION = "It divides by n, as NumPy does; correction=1 gives PyTorch's result"
_INDICES = "It returns only the values, as NumPy does; argmax and argmin give the indices"
_NAMESPACE = vars(pg)  # filled in once the package has finished importing


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = _NAMESPACE[name](self, *args, **kwargs)
        return result

    method.__name__, method.__doc__ = name, f"See `plugrad.{name}`."
    return method


def _along_axis(name: str) -> Callable[..., Tensor]:
    """A method that means the same in PyTorch, so that it can take `dim` and `keepdim` too."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        for theirs, ours in _TORCH_KEYWORDS if kwargs else ():
            if theirs in kwargs and ours not in kwargs:
                kwargs[ours] = kwargs.pop(theirs)
        result: Tensor = _NAMESPACE[name](self, *args, **kwargs)
        return result

    method.__name__, method.__doc__ = name, f"See `plugrad.{name}`."
    return method


def _unlike_torch(name: str, difference: str) -> Callable[..., Tensor]:
    """A method that means something else in PyTorch, whose keywords it therefore refuses."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        if kwargs and not kwargs.keys().isdisjoint(("dim", "keepdim", "unbiased")):
            raise TypeError(f"{name}: write axis= and keepdims=. {difference}")
        result: Tensor = _NAMESPACE[name](self, *args, **kwargs)
        return result

    method.__name__, method.__doc__ = name, f"See `plugrad.{name}`."
    return method


def _operator(name: str) -> Callable[[Any, Any], Tensor]:
    def operator(self: Any, other: Any) -> Any:
        return _NAMESPACE[name](self, other)

    return operator


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    def operator(self: Any, other: Any) -> Any:
        return NotImplemented if isinstance(other, _NOT_OPERANDS) else _NAMESPACE[name](self, other)

    return operator


def _reflected(name: str) -> Callable[[Any, Any], Tensor]:
    def operator(self: Any, other: Any) -> Any:
        return _NAMESPACE[name](other, self)

    return operator


def _combined(name: str, x: Any, *args: Any, **kwargs: Any) -> Tensor:
    """`plugrad.name(x, ...)` in the shape and dtype of `x`, ready to be written back."""
    if x._writes_through:
        x._catch_up()
    result: Tensor = _NAMESPACE[name](x, *args, **kwargs)
    spec = x._spec
    if spec.weak:
        return result
    if result.shape != spec.shape:
        raise ValueError(f"{name}: cannot write shape {result.shape} into shape {spec.shape}")
    if dtypes.RANK[result._spec.kind] > dtypes.RANK[spec.kind]:
        raise TypeError(
            f"{name}: cannot write {result.dtype.name} into {spec.dtype.name} in place; "
            "write x = x + y rather than x += y"
        )
    return result if result.dtype == spec.dtype else result.astype(spec.dtype)


def _in_place(name: str) -> Callable[[Any, Any], Tensor]:
    def operator(self: Any, other: Any) -> Any:
        # The temporary of `x[i] += v` is about to be assigned, so it needs no write of its own.
        is_copy = self._place is not None and not (self._writes_through or views.is_view(self))
        is_temporary = is_copy and is_unnamed(self)
        result = _combined(name, self, other)
        # A weak tensor stands for a Python float, which `+=` replaces.
        return result if is_temporary or self._spec.weak else self._update(result)

    return operator


def _in_place_method(name: str) -> Callable[..., Tensor]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = _combined(name, self, *args, **kwargs)
        return result if self._spec.weak else self._update(result, as_torch=True)

    method.__doc__ = f"`plugrad.{name}`, written back into this tensor."
    return method


class ArrayMethods(Protocols, TorchNames):
    """The part of Tensor that mirrors the array functions."""

    __slots__ = ()
    __hash__ = object.__hash__
    _writes_through = False

    __add__, __radd__, __iadd__ = _operator("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __isub__, __imul__ = _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ifloordiv__ = _in_place("divide"), _in_place("floor_divide")
    __imod__, __ipow__, __imatmul__ = _in_place("remainder"), _in_place("pow"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__, __irshift__ = _in_place("bitwise_left_shift"), _in_place("bitwise_right_shift")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("abs"), _method("bitwise_invert")

    sum, prod, mean = _along_axis("sum"), _along_axis("prod"), _along_axis("mean")
    var, std = _unlike_torch("var", _CORRECTION), _unlike_torch("std", _CORRECTION)
    max, min = _unlike_torch("max", _INDICES), _unlike_torch("min", _INDICES)
    argmax, argmin = _along_axis("argmax"), _along_axis("argmin")
    any, all = _along_axis("any"), _along_axis("all")
    softmax, log_softmax = _along_axis("softmax"), _along_axis("log_softmax")
    logsumexp = _along_axis("logsumexp")
    abs, sign, sqrt, square = _method("abs"), _method("sign"), _method("sqrt"), _method("square")
    exp, log, sin, cos = _method("exp"), _method("log"), _method("sin"), _method("cos")
    tanh, sigmoid, relu = _method("tanh"), _method("sigmoid"), _method("relu")
    pow, clip, round, conj = _method("pow"), _method("clip"), _method("round"), _method("conj")
    astype, squeeze, swapaxes = _method("astype"), _along_axis("squeeze"), _method("swapaxes")
    cumsum, cumprod, argsort = _along_axis("cumsum"), _along_axis("cumprod"), _along_axis("argsort")
    ravel, repeat, take = _method("ravel"), _method("repeat"), _method("take")
    diagonal, trace, dot = _method("diagonal"), _method("trace"), _method("dot")
    tril, triu, flip, matmul = _method("tril"), _method("triu"), _method("flip"), _method("matmul")
    log1p, expm1, reciprocal = _method("log1p"), _method("expm1"), _method("reciprocal")
    floor, ceil, conjugate = _method("floor"), _method("ceil"), _method("conj")
    isnan, isinf, isfinite = _method("isnan"), _method("isinf"), _method("isfinite")
    searchsorted = _method("searchsorted")

    add_, sub_ = _in_place_method("add"), _in_place_method("subtract")
    mul_, div_ = _in_place_method("multiply"), _in_place_method("divide")
    clamp_ = clip_ = _in_place_method("clip")

    def copy_(self: Any, source: Any) -> Tensor:
        """Overwrite the elements with `source`, broadcast and cast to fit."""
        spec = self._spec
        fitted = pg.asarray(source, dtype=spec.dtype, device=spec.device)
        result: Tensor = self._update(pg.broadcast_to(fitted, spec.shape), as_torch=True)
        return result

    def fill_(self: Any, value: Any) -> Tensor:
        """Set every element to `value`."""
        result: Tensor = self._update(pg.full_like(self, value), as_torch=True)
        return result

    def zero_(self) -> Tensor:
        """Set every element to zero."""
        return self.fill_(0)

    def __getitem__(self: Any, key: Any) -> Tensor:
        return indexing.get_item(self, key)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if not self._writes_through and is_unnamed(self) and not views.is_view(self):
            raise TypeError(
                "this assignment would be lost: x[i][j] = v writes to a temporary copy, so write "
                f"x[i, j] = v. {WAYS_OUT}"
            )
        if self._writes_through:
            self._catch_up()
            changed = self.clone()
            indexing.set_item(changed, key, value)
            self._update(changed)
        else:
            indexing.set_item(self, key, value)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return pg.floor_divide(self, other), pg.remainder(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return pg.floor_divide(other, self), pg.remainder(other, self)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length and cannot be iterated; use .item()")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, element: Any) -> bool:
        return bool(pg.any(pg.equal(self, element)))

    def clone(self) -> Tensor:
        """A copy that keeps its history."""
        return conversion.identity(self)

    copy = clone

    def reshape(self, *shape: Any) -> Tensor:
        """See `plugrad.reshape`. The shape may be spread over the arguments."""
        return pg.reshape(self, gather_ints(shape))

    def flatten(self: Any, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """Merge the axes from `start_dim` to `end_dim`: by default all, into a copy."""
        shape = self.shape or (1,)
        start, end = (normalize_axis(axis, len(shape), "flatten") for axis in (start_dim, end_dim))
        if start > end:
            raise ValueError(f"flatten: the first axis, {start}, comes after the last, {end}")
        merged = math.prod(shape[start : end + 1])
        params = (("shape", (*shape[:start], merged, *shape[end + 1 :])),)
        return views.cut(self, ((shape_ops.reshape, params),), (start_dim, end_dim) == (0, -1))

    def transpose(self, *axes: Any) -> Tensor:
        """Swap two axes given as bare integers. Any other form permutes, as in NumPy."""
        if len(axes) == 2:
            return pg.swapaxes(self, *axes)
        is_packed = len(axes) == 1 and not hasattr(axes[0], "__index__")
        return pg.transpose(self, axes[0] if is_packed else axes or None)

    def sort(self: Any, axis: int = -1) -> None:
        """Sort in place, as NumPy's method does. `plugrad.sort` returns a sorted copy."""
        self._update(pg.sort(self, axis.__index__()))

    def nonzero(self) -> tuple[Tensor, ...]:
        """See `plugrad.nonzero`."""
        return pg.nonzero(self)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return read(self).spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return read(self).spec.size * self.itemsize

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return pg.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return pg.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return pg.real(self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return pg.imag(self)

    def to(
        self,
        *targets: Any,
        backend: str | None = None,
        device: Device | str | None = None,
        dtype: dtypes.DTypeLike = None,
    ) -> Tensor:
        """This tensor on another backend or device, or in another dtype. Gradients flow back.

        A positional target is a backend's name, a device, a dtype, or a tensor to be like.
        """
        backend, device, dtype = sort_targets(targets, backend, device, dtype)
        return pg.asarray(self, dtype=dtype, backend=backend, device=device)

    def to_device(self, device: Device | str, /, *, stream: Any = None) -> Tensor:
        """The Array API's name for `to(device=device)`."""
        if stream is not None:
            raise ValueError("to_device: streams are not supported")
        return self.to(device=device)

    def cpu(self) -> Tensor:
        """This tensor on the CPU: on its own backend if that has one, otherwise on numpy."""
        return self.to(device="cpu")

    def gpu(self, id: int = 0) -> Tensor:
        """This tensor on a GPU: on its own backend if that has one, otherwise on cupy."""
        return self.to(device=f"gpu:{id}")
