"""Array functions and constants."""

from math import e, inf, nan, pi

from plugrad.functions.creation import empty, empty_like, from_dlpack
from plugrad.functions.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum, diff
from plugrad.functions.data_types import can_cast, finfo, iinfo, isdtype
from plugrad.functions.diagonals import diag, diagonal, trace, tril, triu
from plugrad.functions.elementwise import allclose, isclose, nan_to_num
from plugrad.functions.inspection import __array_namespace_info__
from plugrad.functions.manipulation import concat as concatenate, ravel
from plugrad.functions.products import dot, einsum, outer, tensordot, vecdot
from plugrad.functions.reduction import count_nonzero
from plugrad.functions.sets import nonzero, unique_all, unique_counts, unique_inverse, unique_values
from plugrad.functions.sorting import argsort, searchsorted, sort, top_k
from plugrad.functions.tiling import array_split, meshgrid, repeat, roll, split, tile
from plugrad.ops.floating_point import copysign, hypot, logaddexp, nextafter, signbit
from plugrad.random import rand, randn

newaxis = None

__all__ = [
    "__array_namespace_info__",
    "allclose",
    "argsort",
    "array_split",
    "can_cast",
    "concatenate",
    "copysign",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "diag",
    "diagonal",
    "diff",
    "dot",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "finfo",
    "from_dlpack",
    "hypot",
    "iinfo",
    "inf",
    "isclose",
    "isdtype",
    "logaddexp",
    "meshgrid",
    "nan",
    "nan_to_num",
    "newaxis",
    "nextafter",
    "nonzero",
    "outer",
    "pi",
    "rand",
    "randn",
    "ravel",
    "repeat",
    "roll",
    "searchsorted",
    "signbit",
    "sort",
    "split",
    "tensordot",
    "tile",
    "top_k",
    "trace",
    "tril",
    "triu",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "vecdot",
]
