"""A function's result is a view, a new array or a scalar where that of NumPy or PyTorch is."""

import itertools
import warnings

import numpy as np
import pytest

import plugrad as pg
from plugrad.interop.functions import FUNCTIONS

SHAPES = [(), (1,), (3,), (1, 1), (2, 2), (2, 2, 2)]
OTHER = object()  # stands for a second array like the first
EXTRAS = [(), (0,), (1,), (2,), ((),), ([0],), ([1, 0], 1), (0, 0), (1, 0), (2, 1), (OTHER,)]

# Where NumPy returns its argument because there is nothing to do, and PyTorch a copy.
COPIED = {"diff", "matrix_power", "fft2", "fftn", "ifft2", "ifftn"}
# Our new arrays are all row-major, and `where` or `tensordot` gives a scalar as other ops do.
BY_DESIGN = {("new", "scattered"), ("scalar", "new")}
# Without `like=`, NumPy does not ask the tensor.
NOT_DISPATCHED = {"array", "asarray", "asanyarray", "empty", "full", "ones", "zeros"}


def elements(shape):
    diagonal = 4 * np.eye(shape[-1]) if len(shape) > 1 else 0
    return np.array(np.arange(1.0, 1 + np.prod(shape)).reshape(shape) + diagonal)


def values(x):
    return np.array(x.tolist())


def kind_of(result, sources):
    """What writing to `result` shows it to be."""
    before, alias = [values(x) for x in sources], result
    if not isinstance(result, pg.Tensor | np.ndarray | np.generic) or 0 in result.shape:
        return None
    try:
        if values(result).dtype == bool:
            alias ^= True
        else:
            alias += 1
    except (ValueError, RuntimeError):
        return "read-only"
    if alias is not result:
        return "scalar"
    if hasattr(result, "fill_"):
        result.add_(True)  # which may reach further
    is_same = all(map(np.array_equal, before, map(values, sources)))
    if not is_same:
        return "view"
    result[...] = 1
    result.reshape(-1)[...] = 0
    return "scattered" if values(result).any() else "new"


def kinds(function, make, shape, extra):
    sources = [make(elements(shape)) for _ in range(2)]
    with warnings.catch_warnings(action="ignore"):
        try:
            result = function(sources[0], *(sources[1] if x is OTHER else x for x in extra))
        except Exception:
            return []  # not a call that it takes
        parts = result if isinstance(result, list | tuple) else [result]
        return [kind_of(part, sources) for part in parts]


def differences(ours, theirs, make, is_allowed):
    found = {}
    for shape, extra in itertools.product(SHAPES, EXTRAS):
        actual = kinds(ours, pg.tensor, shape, extra)
        expected = kinds(theirs, make, shape, extra) if actual else []
        for pair in zip(actual, expected, strict=False):
            if None not in pair and pair[0] != pair[1] and not is_allowed(*pair):
                found.setdefault(pair, (shape, extra))
    return found


def differences_from_numpy(name, ours, theirs):
    def is_allowed(actual, expected):
        if expected == "read-only":  # a program that is right in NumPy never writes to it
            return True
        if actual == "read-only":  # NumPy warns that its own will be so too
            return name == "broadcast_arrays"
        return (actual, expected) in BY_DESIGN or (name in COPIED and expected == "view")

    return differences(ours, theirs, np.array, is_allowed)


def test_numpys_functions():
    asked = [f for f in FUNCTIONS if f.__name__ not in NOT_DISPATCHED]
    found = {f.__name__: differences_from_numpy(f.__name__, f, f) for f in asked}
    assert {name: cases for name, cases in found.items() if cases} == {}


@pytest.mark.parametrize("name", ["", "linalg", "fft"])
def test_our_functions_of_the_same_names(name):
    ours, theirs = (getattr(library, name) if name else library for library in (pg, np))
    names = set(ours.__all__) & set(dir(theirs)) - {"load", "save"}
    found = {n: differences_from_numpy(n, getattr(ours, n), getattr(theirs, n)) for n in names}
    assert {name: cases for name, cases in found.items() if cases} == {}


def test_methods():
    def member(name):
        return lambda x, *extra: got(*extra) if callable(got := getattr(x, name)) else got

    names = {name for name in dir(np.ndarray) if name[0] != "_"} & set(dir(pg.Tensor))
    names -= {"data", "flatten"}  # these are PyTorch's
    found = {name: differences_from_numpy(name, member(name), member(name)) for name in names}
    assert {name: cases for name, cases in found.items() if cases} == {}


@pytest.mark.parametrize(
    "expression",
    [
        "np.array(x, like=x)",
        "np.array(x, copy=None, like=x)",
        "np.array(x[0, 0], like=x)",
        "np.asarray(x, like=x)",
        "np.asarray(x, copy=True, like=x)",
        "np.asarray(x[0, 0], like=x)",
        "np.copy(x[0, 0])",
        "np.reshape(x, -1, copy=True)",
        "np.reshape(x.T, -1, order='F', copy=True)",
        "np.ravel(x.T, order='F')",
        "np.ravel(x[:, 0], order='F')",
        "np.meshgrid(x[0], copy=False)[0]",
        "np.nan_to_num(x, copy=False)",
        "np.einsum('ii->i', x)",
        "np.einsum('ij->ji', x)",
    ],
)
def test_options_that_decide_it(expression):
    def function(x):
        return eval(expression, {"np": np, "x": x})

    assert kinds(function, pg.tensor, (2, 2), ()) == kinds(function, np.array, (2, 2), ()) != []


@pytest.mark.parametrize(
    "expression",
    [
        "lib.diag(x[0])",
        "lib.flip(x, dims=(0,))",
        "x.tile(1)",
        "x.tile(2)",
        "x.repeat(1, 1, 1)",
        "x.repeat_interleave(1)",
        "x.repeat_interleave(2, 1)",
        "x.index_select(1, lib.tensor([1, 0]))",
        "lib.sort(x, dim=0)[1]",
        "x.topk(1, 1)[0]",
        "x.topk(2, 0)[1]",
        "x.cumsum(0)",
        "F.pad(x, (0, 0))",
        "F.pad(x, (0, 0), 'reflect')",
        "F.pad(x, (1, 1), 'replicate')",
        "F.interpolate(x, scale_factor=1)",
        "F.interpolate(x, scale_factor=2)",
        "F.interpolate(x, scale_factor=1, mode='linear')",
        "F.avg_pool1d(x, 1)",
        "F.max_pool1d(x, 1)",
        "F.adaptive_avg_pool1d(x, 2)",
        "F.adaptive_max_pool1d(x, 2)",
        "F.adaptive_avg_pool2d(x, 2)",
        "F.unfold(x[None], 1)",
        "F.fold(x, (2, 1), 1)",
        "F.pixel_shuffle(x, 1)",
        "F.pixel_unshuffle(x, 1)",
        "F.conv1d(x, x[..., :1])",
        "F.linear(x, x[0])",
        "F.embedding(lib.tensor(0), x[0])",
        "F.softmax(x, 0)",
        "F.group_norm(x, 2)",
        "F.dropout(x, training=False)",
        "F.relu(x, inplace=True)",
        "lib.nn.utils.parameters_to_vector([x])",
        "lib.nn.utils.rnn.pad_sequence([x[0]])",
        "lib.nn.utils.rnn.pad_sequence([x[0], x[1]])",
    ],
)
def test_pytorchs_functions(expression):
    """It writes through `view(-1)`, which reaches the result only if that is contiguous."""
    torch = pytest.importorskip("torch")

    def outcome(lib):
        x = lib.tensor(elements((2, 2, 2)))
        result = eval(expression, {"lib": lib, "F": lib.nn.functional, "x": x})
        result.view(-1).fill_(-1)
        return result.tolist(), x.tolist()

    assert outcome(pg) == outcome(torch)


def test_a_sparse_transpose_shares_its_values():
    scipy_sparse = pytest.importorskip("scipy.sparse")

    def outcome(sparse):
        matrix = sparse.csr_array(elements((2, 2)))
        matrix.T.data[0] = 0
        matrix.tocsr().data[1] = 0
        matrix.tocsc().data[3] = 0
        return matrix.toarray().tolist()

    assert outcome(pg.sparse) == outcome(scipy_sparse)
