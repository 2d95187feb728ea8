"""The Tensor: a mutable cell that points at an immutable value."""

from __future__ import annotations

import copy
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

import numpy as np

import plugrad as pg
from plugrad.engine import cell
from plugrad.engine.aliasing import copies, sharing, views, writes
from plugrad.engine.aliasing.cuts import Cut, Step
from plugrad.engine.autodiff import node as nodes, tape
from plugrad.engine.cell import read, write
from plugrad.engine.dtypes import DType, DTypeLike
from plugrad.engine.errors import CrossesTrace, TraceError
from plugrad.engine.history import detached
from plugrad.engine.host import download
from plugrad.engine.operands import ArrayLike
from plugrad.engine.spec import Device, Shape, Spec
from plugrad.functions.pytorch.methods import TorchNames
from plugrad.functions.pytorch.size import Size, size_of
from plugrad.functions.pytorch.unused import Storage, check_unused
from plugrad.functions.tensor.elements import Elements
from plugrad.functions.tensor.methods import ArrayMethods
from plugrad.functions.tensor.operators import Operators
from plugrad.functions.tensor.reductions import Reductions

UNKNOWN_ELEMENTS = "tensor(<traced "


class Tensor(Operators, Elements, Reductions, ArrayMethods, TorchNames):
    """An array on some backend that can take part in differentiation.

    The data is copied in. Slices, transposes and reshapes are views, as in NumPy.
    """

    __slots__ = ()

    def __init__(
        self,
        data: ArrayLike,
        dtype: DTypeLike = None,
        *,
        requires_grad: bool = False,
        backend: str | None = None,
        device: Device | str | None = None,
    ) -> None:
        source = pg.asarray(data, dtype=dtype, copy=True, backend=backend, device=device)
        cell.initialize(self, detached(read(source)) if requires_grad else read(source))
        copies.as_array(self)
        if requires_grad:
            self.requires_grad = True

    # What it is

    @property
    def _spec(self) -> Spec:
        return read(self).spec

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return read(self).spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return read(self).spec.ndim

    @property
    def size(self) -> Size:
        """The number of elements. It can also be called, as in PyTorch.

        >>> x = pg.ones((2, 3))
        >>> x.size, x.size(), x.size(-1)
        (6, (2, 3), 3)
        """
        return size_of(read(self).spec.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return read(self).spec.dtype

    @property
    def device(self) -> Device:
        """Where the elements are. Passed as `device=`, it selects the backend too."""
        return read(self).spec.device

    @property
    def backend(self) -> str:
        """The name of the backend that holds the elements."""
        return read(self).spec.device.backend.name

    # The tape

    @property
    def requires_grad(self) -> bool:
        """Whether reverse mode tracks this tensor. Only a leaf's can be set."""
        return nodes.history(read(self), self) is not None

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        value = read(self)
        history = nodes.history(value, self)
        if bool(flag) == (history is not None):
            return
        if history == "computed":
            raise RuntimeError("only a leaf can stop requiring a gradient; use x.detach()")
        if value.level is not None:
            raise TraceError(
                f"requires_grad cannot be set inside {value.level.name}; nest pg.grad instead"
            )
        if not value.spec.inexact:
            raise TypeError(
                f"only floating and complex tensors can require a gradient, not "
                f"{value.spec.dtype.name}. Write 1.0 for 1, or pass dtype=pg.float32"
            )
        if views.settle(self):
            value = read(self)
        if type(view := self._scope) is views.View:
            views.require_inside(self, "sets requires_grad on a view from outside it")
            view.has_history = True
        elif type(copies.origin_of(self)) is copies.Link:
            views.place_of(self).origin = None
        write(self, value.with_node(nodes.leaf_of(self) if flag else None))
        copies.as_array(self)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor has no recorded history."""
        return nodes.history(read(self), self) != "computed"

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has added up so far, or None."""
        grad = cell.read_grad(self)
        return None if grad is None else copies.as_array(grad)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None:
            spec = self._spec
            gradient = pg.asarray(gradient, dtype=spec.dtype, device=spec.device)
            if gradient.shape != spec.shape:
                raise ValueError(f"grad: expected shape {spec.shape}, got {gradient.shape}")
            views.settle(gradient)
            if copies.is_scalar(gradient) or views.path_of(gradient)[1].is_read_only:
                gradient = gradient.clone()
        cell.write_grad(self, gradient)

    def backward(
        self,
        gradient: ArrayLike | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it depends on.

        Args:
            gradient: The weight of each element; needed unless this is a scalar.
            retain_graph: Keep the history for another call. Defaults to `create_graph`.
            create_graph: Record the backward pass too, for higher derivatives.
            inputs: Add to the `.grad` of these tensors only.
        """
        tape.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad` although this tensor is not a leaf."""
        if nodes.history(read(self), self) != "leaf":
            tape.observed_node(self, "retain_grad").keeper = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> tape.HookHandle:
        """Call `hook` with this tensor's gradient. What it returns, unless None, replaces it."""
        return tape.HookHandle(tape.observed_node(self, "register_hook"), hook)

    def detach(self) -> Tensor:
        """A view with no history. It stops `grad` and `jvp` as well as the tape."""
        return sharing.detach(self)

    # Writing

    def _update(self, result: Tensor) -> Self:
        writes.as_writer((self,), writes.store, self, read(result))
        return self

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. A tensor that is assigned to it shares its elements with this."""
        return sharing.detach(self)

    @data.setter
    def data(self, data: Any) -> None:
        source = data if isinstance(data, Tensor) else pg.asarray(data, device=self.device)
        writes.as_writer((self, source), sharing.share, self, source)

    # Leaving plugrad

    def numpy(self, *, force: bool = False) -> np.ndarray:
        """A NumPy copy of the elements. Unlike PyTorch's, it needs no `detach()` or `force`.

        >>> pg.ones(2, requires_grad=True).numpy()
        array([1., 1.])
        """
        return np.array(download(read(self), "numpy()"))

    def tolist(self) -> Any:
        """The elements as nested Python lists."""
        return download(read(self), "tolist()").tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("item()")

    def _only_element(self, purpose: str) -> Any:
        value = read(self)
        if value.spec.size != 1:
            raise ValueError(
                f"{purpose} needs one element, but the shape is {value.spec.shape}. "
                "Reduce it first, as in .sum(), .any() or .all()"
            )
        return download(value, purpose).item()

    def _untransformed_element(self, purpose: str) -> Any:
        element, level = self._only_element(purpose), read(self).level
        if level is not None:
            raise TraceError(
                f"{purpose} inside {level.name} would lose the derivative. Use plugrad's or "
                "NumPy's functions rather than `math`'s, or .item() if you mean to drop it"
            )
        if read(self).node is not None and pg.is_grad_enabled():
            warnings.warn(
                f"{purpose} drops this tensor's gradient, as do `math` functions and storing it "
                "in a NumPy array. Use .item() if you mean to drop it",
                stacklevel=3,
            )
        return element

    def __bool__(self) -> bool:
        return bool(self._only_element("`if` or bool()"))

    def __int__(self) -> int:
        return int(self._only_element("int()"))

    def __float__(self) -> float:
        return float(self._untransformed_element("float()"))

    def __complex__(self) -> complex:
        return complex(self._untransformed_element("complex()"))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._only_element("round()"), ndigits)

    def __hash__(self) -> int:
        if not self._stands_for_a_float():
            return object.__hash__(self)
        try:
            return hash(self.item())
        except TraceError as error:
            raise CrossesTrace("a traced function uses a float argument as a key") from error

    def _stands_for_a_float(self) -> bool:
        value = self._value
        return value.spec.weak and not value.spec.ndim and value.level is None

    def __index__(self) -> int:
        if self._spec.kind not in "iu" or self.ndim:
            raise TypeError(f"only an integer scalar can serve as a Python int, not {self._spec}")
        return int(self._only_element("use as a Python int"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        value = read(self)
        if value.level is not None or (value.node is not None and pg.is_grad_enabled()):
            download(value, "conversion to a NumPy array")
            raise TypeError(
                "converting this tensor to a NumPy array would lose its gradient. Use pg.asarray "
                "or pg.stack to keep it, or x.detach().numpy() to drop it"
            )
        if copy is False:
            raise ValueError("a tensor cannot become a NumPy array without a copy")
        return np.array(download(value, "conversion to a NumPy array"), dtype=dtype)

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if format_spec else str(self)

    def __str__(self) -> str:
        text = repr(self)
        is_number = self._stands_for_a_float() and UNKNOWN_ELEMENTS not in text
        return str(self.item()) if is_number else text

    def __repr__(self) -> str:
        try:
            value = read(self)
            text = np.array2string(download(value, "repr"), separator=", ", prefix="tensor(")
        except TraceError:
            return f"{UNKNOWN_ELEMENTS}{self._value.spec}>)"
        spec = value.spec
        notes = [text, f"dtype={spec.dtype.name}"]
        if spec.size == 0:
            notes.append(f"shape={spec.shape}")
        if self.backend != "numpy":
            notes.append(f"backend={self.backend!r}")
        if spec.device != "cpu":
            notes.append(f"device={spec.device.name!r}")
        if self.requires_grad:
            notes.append("requires_grad=True")
        return f"tensor({', '.join(notes)})"

    # A copy of a leaf is a new leaf with the same `requires_grad` and `.grad`, and so is a pickle.
    # A copy of anything else that is being differentiated keeps its history.

    def __copy__(self) -> Tensor:
        return self._copied(None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._copied(memo)

    def _copied(self, memo: dict[int, Any] | None) -> Tensor:
        if read(self).level is not None or not self.is_leaf or copies.is_scalar(self):
            return self.clone()
        twin = _rebuild(type(self), self, self.device, self.requires_grad, None)
        grad, attributes = self.grad, getattr(self, "__dict__", {})
        if memo is not None:
            memo[id(self)] = twin
            grad, attributes = copy.deepcopy((grad, attributes), memo)
            if (tie := self._tie()) is not None:
                _tied(twin, copy.deepcopy(tie[0], memo), tie[1])
        twin.grad = grad
        getattr(twin, "__dict__", {}).update(attributes)
        return twin

    def _tie(self) -> tuple[Any, Any] | None:
        """For a parameter or a buffer that is a view of another: that one, and the steps."""
        root, path = views.path_of(self)
        is_tied = root is not self and Tensor not in (type(self), type(root)) and path.is_fixed
        return (root, [step[:2] for step in path.steps]) if is_tied else None

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self.numpy(), self.device, self.requires_grad, self.grad, *(self._tie() or ()))
        return _rebuild, (type(self), *state), getattr(self, "__dict__", None) or None


def _rebuild(
    cls: type[Tensor],
    array: Any,
    device: Device,
    requires_grad: bool,
    grad: Tensor | None,
    *tie: Any,
) -> Tensor:
    tensor = object.__new__(cls)
    Tensor.__init__(tensor, array, requires_grad=requires_grad, device=device)
    tensor.grad = grad
    return _tied(tensor, *tie) if tie else tensor


def _tied(tensor: Tensor, base: Tensor, steps: Sequence[tuple[Any, ...]]) -> Tensor:
    views.attach(tensor, base, Cut(base._spec, [Step(*step) for step in steps]), is_detached=True)
    return tensor


def tensor(
    data: ArrayLike,
    dtype: DTypeLike = None,
    *,
    requires_grad: bool = False,
    backend: str | None = None,
    device: Device | str | None = None,
    **unused: Unpack[Storage],
) -> Tensor:
    """A new tensor holding a copy of `data`: a number, nested lists, an array or tensors.

    Args:
        requires_grad: Make a leaf for the tape. Otherwise the copy keeps the history of `data`,
            where PyTorch's would detach.
        backend: The name of a backend. By default, that of `data` or else `get_backend()`.
        device: A `Device`, or a name such as "gpu:0".

    >>> x = pg.tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    tensor([2., 4.], dtype=float64)
    """
    if unused:
        check_unused("tensor", unused, Storage)
    return Tensor(data, dtype, requires_grad=requires_grad, backend=backend, device=device)
