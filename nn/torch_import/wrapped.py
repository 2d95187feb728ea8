"""The methods of `torch.Tensor` that do not reach its dispatcher, for one that holds ours."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
import torch

from plugrad import Tensor, _internal
from plugrad.nn.parameter import Parameter
from plugrad.nn.torch_import import sizes
from plugrad.nn.torch_import.arrays import THEIR_DTYPES

_CPU = torch.device("cpu")
_PLAIN = torch._C.TensorBase


class _History:
    """Stands for a `grad_fn`."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"plugrad's tape records an imported module, so no grad_fn has {name}")


class Wrapping(torch.Tensor, _internal.Wrapper):
    """PyTorch knows only its dtype, and asks for the rest. To PyTorch's autograd it is a constant.

    Attributes:
        is_loose: Whether it is a plain attribute of a module, which follows that to any device.
        is_draw: Whether it is one number from `torch.rand`.
    """

    is_loose = is_draw = False
    known_dtype: Any

    def __new__(cls, inner: Tensor) -> Self:
        dtype = _internal.read(inner).spec.dtype
        self = torch.Tensor._make_wrapper_subclass(
            cls, (), dtype=THEIR_DTYPES[dtype], device=_CPU, dispatch_sizes_strides_policy="sizes"
        )
        self.inner, self.known_dtype = inner, dtype
        return self

    def follow_cast(self) -> None:
        """Tell PyTorch if the tensor has been cast in place, as a module's are."""
        if self.inner._value.spec.dtype is not self.known_dtype:
            fresh = type(self)(self.inner)
            self.known_dtype = fresh.known_dtype
            _PLAIN.data.__set__(self, fresh)

    # What it is

    @property
    def shape(self) -> torch.Size:
        spec = _internal.read(self.inner).spec
        return torch.Size(spec.shape if spec.symbols is None else map(sizes.theirs, spec.shape))

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.inner.ndim

    ndim = property(dim)

    def numel(self) -> Any:
        return sizes.theirs(_internal.read(self.inner).spec.size)

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def dtype(self) -> torch.dtype:
        return THEIR_DTYPES[self.inner.dtype]

    @property
    def device(self) -> torch.device:
        return _CPU

    @property
    def _is_param(self) -> bool:
        """It is what `isinstance(x, torch.nn.Parameter)` asks, and what `Parameter(x)` sets."""
        return isinstance(self.inner, Parameter)

    @_is_param.setter
    def _is_param(self, flag: bool) -> None:
        if flag and not self._is_param:
            self.inner = Parameter(self.inner, self.inner.requires_grad)

    # The tape

    @property
    def requires_grad(self) -> bool:
        return self.inner.requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        if _internal.read(self.inner).level is None:  # a transform chooses for itself
            self.inner.requires_grad = flag

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        return self.inner.is_leaf

    @property
    def grad_fn(self) -> _History | None:
        return None if self.is_leaf else _History()

    @property
    def grad(self) -> Self | None:
        return None if (grad := self.inner.grad) is None else type(self)(grad)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        self.inner.grad = gradient

    def retain_grad(self) -> None:
        self.inner.retain_grad()

    @property
    def data(self) -> Self:
        return type(self)(self.inner.detach())

    @data.setter
    def data(self, source: Any) -> None:
        self.inner.data = getattr(source, "inner", source)

    # Leaving

    def item(self) -> Any:
        return self.inner.item()

    def __bool__(self) -> bool:
        return bool(self.inner)

    def tolist(self) -> Any:
        return self.inner.tolist()

    def numpy(self, *, force: bool = False) -> np.ndarray:
        """A copy, so it refuses the writes that PyTorch's would pass on."""
        array = self.inner.numpy()
        array.flags.writeable = False
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=True if copy else None)

    def __dlpack__(self, **options: Any) -> Any:
        return self.inner.__dlpack__(**options)

    def data_ptr(self) -> int:
        raise RuntimeError(
            "the tensors of an imported module have no memory of PyTorch's. For code that needs "
            "it, go back to the original: original.load_state_dict(model.torch_state_dict())"
        )

    const_data_ptr = untyped_storage = storage = share_memory_ = data_ptr

    def __repr__(self) -> str:
        return repr(self.inner)

    def __format__(self, specification: str) -> str:
        return format(self.inner, specification)

    def _own_attributes(self) -> dict[str, Any]:
        internal = ("inner", "known_dtype", "_capsule", "_capsule_len")
        return {name: x for name, x in vars(self).items() if not name.endswith(internal)}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.inner,), self._own_attributes()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self)(copy.deepcopy(self.inner, memo))
        twin.__dict__.update(copy.deepcopy(self._own_attributes(), memo))
        return twin
