"""How other libraries talk to a Tensor: NumPy's dispatch, the Array API and DLPack."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

import plugrad as pg
from plugrad.engine.cell import Cell, read
from plugrad.engine.dlpack import DLPACK_CPU, to_capsule
from plugrad.functions.supplied import Supplied

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


class Protocols(Cell):
    """The part of Tensor that other libraries call."""

    __slots__ = ()
    __array_priority__ = 1000

    if TYPE_CHECKING:  # it makes each part of Tensor an ArrayLike

        def __array__(self) -> np.ndarray: ...

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return Supplied.interop().array_ufunc(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Supplied.interop().array_function(func, types, args, kwargs, self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in _API_VERSIONS:
            raise ValueError(
                f"Array API version {api_version!r} is not one of {', '.join(_API_VERSIONS)}"
            )
        return pg

    def __dlpack_device__(self) -> tuple[int, int]:
        value = read(self)
        if value.spec.device == "cpu":
            return DLPACK_CPU, 0
        kind, index = value.data.__dlpack_device__()
        return kind, index

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export a copy: a consumer that wrote to the original would write behind the tape."""
        value = read(self)
        if copy is False:
            raise BufferError("a tensor cannot be exported without a copy")
        if value.level is not None or (value.node is not None and pg.is_grad_enabled()):
            raise BufferError("exporting this tensor would lose its gradient; export x.detach()")
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        if value.spec.device == "cpu":
            return to_capsule(np.array(self), **options)
        return value.spec.device.backend.to_dlpack(value.data, **options)
