"""Reading and writing by index, against NumPy."""

import hypothesis.extra.numpy as arrays
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from numpy.testing import assert_array_equal

import plugrad as pg


@st.composite
def shapes_and_keys(draw):
    """A shape, and a valid index that may mix every kind of item."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    count, key, axis, skipped = draw(st.integers(0, 3)), [], 0, False
    while axis < len(shape):
        size = shape[axis]
        kinds = ["slice", "new", "mask", *(["int", "array", "list"] if size else [])]
        kind = draw(st.sampled_from(kinds if skipped else [*kinds, "ellipsis"]))
        used = 1
        if kind == "slice":
            key.append(draw(st.slices(size)))
        elif kind == "new":
            key.append(draw(st.sampled_from([None, True])))
            used = 0
        elif kind == "ellipsis":
            key.append(...)
            used, skipped = draw(st.integers(0, len(shape) - axis)), True
        elif kind == "mask":
            used = draw(st.integers(1, len(shape) - axis))
            mask = np.zeros(shape[axis : axis + used], bool)
            trues = count if count <= mask.size else min(mask.size, 1)
            if count and not trues:
                key.append(slice(None))
                used = 1
            else:
                mask.flat[draw(st.permutations(range(mask.size)))[:trues]] = True
                key.append(mask)
        elif kind == "int":
            key.append(draw(st.integers(-size, size - 1)))
        else:
            index_shape = draw(st.sampled_from([(), (1,), (count,), (2, 1), (2, count)]))
            index = draw(arrays.arrays("i2", index_shape, elements=st.integers(-size, size - 1)))
            key.append(index.tolist() if kind == "list" else index)
        axis += used
    return shape, tuple(key)


def check_reading_and_writing(shape, key, wrap):
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    ours = tuple(pg.asarray(i) if wrap and isinstance(i, np.ndarray) else i for i in key)
    weights = 1 + np.arange(x[key].size, dtype=float).reshape(x[key].shape)

    read, pull = pg.vjp(lambda x: x[ours], pg.asarray(x))
    assert_array_equal(read.numpy(), x[key], strict=True)
    added = np.zeros(x.size)
    np.add.at(added, x[key].astype(int).ravel(), weights.ravel())
    assert_array_equal(pull(pg.asarray(weights))[0].numpy(), added.reshape(shape))

    def write(x, values):
        x = x.clone()
        x[ours] = values
        return x

    expected = x.copy()
    expected[key] = -weights
    in_place = pg.tensor(x)
    in_place[ours] = -weights
    assert_array_equal(in_place.numpy(), expected)
    written, pull = pg.vjp(write, pg.asarray(x), pg.asarray(-weights))
    assert_array_equal(written.numpy(), expected)
    by_x, by_values = pull(pg.ones_like(written))
    assert_array_equal(by_x.numpy(), expected >= 0)
    assert_array_equal(by_values.numpy(), np.isin(-weights, expected))


@pytest.mark.on_jax("extended")
def test_any_index_reads_writes_and_differentiates_as_numpy_does(backend):
    @settings(
        max_examples=200 if backend == "numpy" else 10,  # the others compile each new shape
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(shapes_and_keys(), st.booleans())
    def check(shape_and_key, wrap):
        check_reading_and_writing(*shape_and_key, wrap)

    check()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, "index 2 is out of range for axis 0 of size 2"),
        ((0, -4), "out of range for axis 1 of size 3"),
        ([0, 2], "out of range for axis 0"),
        ((slice(None), np.array([2**64 - 1], np.uint64)), "out of range for axis 1"),
        ((0, 0, 0), "too many indices"),
        ((..., ...), "one ... at most"),
        (0.5, "not float64"),
        ("a", "an index must be"),
        (np.ones(3, bool), r"mask of shape \(3,\)"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
    ],
)
def test_a_bad_index_raises_and_writes_nothing(backend, key, message):
    x = pg.zeros((2, 3))
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 1
    assert not x.any()


def test_assigned_values_broadcast_and_cast(backend):
    x, expected = pg.zeros((2, 3), pg.int32), np.zeros((2, 3), np.int32)
    for key, value in [
        (0, 1.9),
        ((slice(None), 1), np.array([[5, 6]])),
        (([1, 0], slice(2, None)), np.array([7.5])),
        (np.array([False, True]), [1, 2, 3]),
    ]:
        x[key] = expected[key] = value
        assert_array_equal(x.numpy(), expected, strict=True)
    with pytest.raises(ValueError, match=r"cannot assign shape \(2,\) to a selection of \(3,\)"):
        x[0] = [1, 2]


@pytest.mark.filterwarnings("ignore:this write")
def test_writes_reach_views_and_no_copies(backend):
    source = np.arange(4.0)
    x = pg.asarray(source)
    views, copy = [x[:], x.reshape(2, 2), x.detach(), x[::-1][::-1]], x.clone()
    x[0] = 9
    x[1:] = x[:-1]
    assert [view.flatten().tolist() for view in views] == [[9, 9, 1, 2]] * 4
    assert copy.tolist() == source.tolist() == [0, 1, 2, 3]


def test_chained_assignment(backend):
    x = pg.zeros((2, 2))
    x[0][1] = 1
    assert x.tolist() == [[0, 1], [0, 0]]


def test_masks_and_index_arrays_can_be_traced(backend, maybe_jit):
    def edit(x, index):
        x = x.clone()
        x[x < 0] = 0
        x[index] += 10
        return x

    x, index = pg.tensor([[-1.0, 2, 3], [4, -5, 6]]), pg.tensor([[0], [-1]])
    assert maybe_jit(pg.vmap(edit))(x, index).tolist() == [[10, 2, 3], [4, 0, 16]]


def test_without_checks_an_index_is_clamped(backend):
    pg.set_index_checks(False)
    try:
        assert pg.arange(3)[pg.tensor([7, -9])].tolist() == [2, 0]
    finally:
        pg.set_index_checks(True)


def test_jax_does_not_compile_for_each_position(caplog):
    jax = pytest.importorskip("jax")
    x = pg.zeros((37, 3), backend="jax")
    with jax.log_compiles():
        x[0] = x[1]
        assert "Compiling" in caplog.text
        caplog.clear()
        for row in range(1, 36):
            x[row] = x[row + 1]
    assert "Compiling" not in caplog.text
