"""Wrappers around those functions of SciPy and Matplotlib that no protocol lets a tensor into.

They change only what happens to tensors. Each is put in place when the program imports its module.
A name that a release lacks is passed over; a test checks that the newest has them all.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from plugrad.functions.tensor.tensor import Tensor
from plugrad.import_hook import after_import

Function: TypeAlias = Callable[..., Any]


def _deferring(matmul: Function) -> Function:
    """`scipy_matrix @ x` makes an array of `x`, whatever its `__array_priority__`."""
    return lambda matrix, x: NotImplemented if isinstance(x, Tensor) else matmul(matrix, x)


def _solving(solver: Function) -> Function:
    """For `solver(fun, x0, jac, ...)`, which takes `np.atleast_1d` for a way to get an ndarray."""

    def adapted(x: Any) -> Any:
        return functools.partial(_call_back, x) if callable(x) else _as_array(x)

    def solve(*args: Any, **kwargs: Any) -> Any:
        named = {key: adapted(kwargs[key]) for key in kwargs.keys() & {"fun", "x0", "jac"}}
        return solver(*map(adapted, args[:3]), *args[3:], **kwargs | named)

    return solve


def _call_back(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _as_array(function(*args, **kwargs))


def _as_array(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Tensor) else x  # which refuses to lose a gradient


class _NumPyForLeastSquares:
    """That function does the same in its body: with `x0`, and in SciPy 1.15 with every result."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        return (lambda x: found(_as_array(x))) if name in ("atleast_1d", "atleast_2d") else found


def _plotting(function: Function) -> Function:
    """Matplotlib asks for `to_numpy` or units only here and there, and mostly calls NumPy."""
    return lambda *args, **kwargs: function(
        *map(_plain, args), **{key: _plain(x) for key, x in kwargs.items()}
    )


def _plain(x: Any) -> Any:
    """A picture has no use for a gradient."""
    if isinstance(x, Tensor):
        return x.numpy()[()]
    kinds = set(map(type, x)) if type(x) in (list, tuple) else ()  # quick, for many numbers
    if not any(issubclass(kind, Tensor | list | tuple) for kind in kinds):
        return x
    items = list(map(_plain, x))
    return x if all(map(operator.is_, items, x)) else type(x)(items)


_LEAST_SQUARES = "scipy.optimize._lsq.least_squares"
_SPARSE = [
    f"{layout}_{kind}: __matmul__"
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
]

# The wrapper, the module, and the functions. "Class: a b" stands for two methods.
WRAPPED = [
    *((_deferring, "scipy.sparse", names) for names in _SPARSE),
    # A program may have taken `minimize` by name already. So these are what it and its like call.
    (_solving, "scipy.optimize._lbfgsb_py", "_prepare_scalar_function"),
    (_solving, "scipy.optimize._slsqp_py", "_prepare_scalar_function"),
    (_solving, _LEAST_SQUARES, "VectorFunction"),
    # Every plot that takes `data=` passes its arguments through the first.
    (_plotting, "matplotlib.cbook", "safe_masked_invalid sanitize_sequence"),
    (_plotting, "matplotlib.axes", "Axes: annotate arrow axhline axhspan axline axvline axvspan"),
    (_plotting, "matplotlib.axes", "Axes: barh matshow plot set_xlim set_ylim spy text"),
    (_plotting, "matplotlib.axes", "Axes: tricontour tricontourf tripcolor triplot"),
    (_plotting, "matplotlib.axis", "Axis: set_ticks"),
    (_plotting, "matplotlib.collections", "Collection: __init__ set_offsets"),
    (_plotting, "matplotlib.collections", "LineCollection: set_segments"),
    (_plotting, "matplotlib.collections", "PathCollection: set_sizes"),
    (_plotting, "matplotlib.colors", "Colormap: __call__"),
    (_plotting, "matplotlib.colors", "Normalize: __call__"),
    (_plotting, "matplotlib.figure", "Figure: colorbar"),
    (_plotting, "matplotlib.image", "imsave"),
    (_plotting, "matplotlib.lines", "Line2D: set_xdata set_ydata"),
    (_plotting, "matplotlib.patches", "Circle: __init__"),
    (_plotting, "matplotlib.patches", "Polygon: set_xy"),
    (_plotting, "matplotlib.patches", "Rectangle: __init__ set_height set_width"),
    (_plotting, "matplotlib.pyplot", "matshow"),
    (_plotting, "matplotlib.quiver", "Quiver: set_UVC"),
    (_plotting, "matplotlib.tri", "Triangulation: __init__"),
    (_plotting, "mpl_toolkits.mplot3d", "Axes3D: plot plot3D set_xlim set_ylim set_zlim text"),
    (_plotting, "mpl_toolkits.mplot3d", "Axes3D: plot_surface plot_trisurf plot_wireframe"),
    (_plotting, "mpl_toolkits.mplot3d.art3d", "Line3D: set_data_3d"),
]


def install() -> None:
    """Have each module of the table wrapped once it is there."""
    for wrapper, module, names in WRAPPED:
        after_import(module, functools.partial(_wrap, wrapper, names))
    after_import(_LEAST_SQUARES, lambda module: setattr(module, "np", _NumPyForLeastSquares()))


def _wrap(wrapper: Function, names: str, module: ModuleType) -> None:
    cls, _, functions = names.rpartition(":")
    owner = getattr(module, cls, None) if cls else module
    for name in functions.split():
        if (function := getattr(owner, name, None)) is not None:
            setattr(owner, name, functools.wraps(function)(wrapper(function)))
