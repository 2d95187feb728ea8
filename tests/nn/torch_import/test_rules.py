"""Where PyTorch's rules are not NumPy's, the table follows PyTorch's."""

import numpy as np
import pytest

import plugrad as pg

torch = pytest.importorskip("torch")
F = torch.nn.functional


def imported(function):
    from plugrad.nn.torch_import import crossing, versions

    versions.require_known_hooks()
    return lambda *tensors: crossing.call(function, tensors)


def array(x):
    from plugrad.nn.torch_import.arrays import as_array

    return as_array(x).copy()


@pytest.fixture(params=["eager", "jit"])
def same(request):
    """`same(function, *tensors)`: we give what PyTorch gives, or raise as it does."""

    def check(function, *tensors, rtol=0, raises=False):
        ours = pg.jit(imported(function)) if request.param == "jit" else imported(function)
        given = [pg.tensor(array(x)) for x in tensors]
        if raises:
            with pytest.raises((IndexError, RuntimeError)):
                function(*tensors)
            with pytest.raises((IndexError, RuntimeError)):
                ours(*given)
            return
        found, expected = ours(*given), function(*(x.clone() for x in tensors))
        for number, pair in enumerate(zip(*map(pg.tree_leaves, (found, expected)), strict=True)):
            x, y = pair
            if not torch.is_tensor(y):
                assert x == y, number
                continue
            x, y = x.numpy(), array(y)
            assert (x.shape, x.dtype) == (y.shape, y.dtype), number
            np.testing.assert_allclose(x.astype(float), y.astype(float), rtol, err_msg=str(number))

    return check


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scalars_beside_half_precision(same, dtype):
    def function(keep, x, big):
        return [
            (1 - keep) * -1e9,
            keep.clone().mul_(1e9),
            x / 65536,
            x * 1e-8,
            x * 0.1,
            x // 0.1,
            x * big,
            x / big,
            x + 0.1,
            x - 1e5,
            x == 0.1,
            x.masked_fill(keep == 0, -torch.inf),
            torch.where(keep == 0, x, 0.1),
        ]

    keep, x = torch.tensor([1, 0, 1, 1], dtype=dtype), torch.tensor([0, 0.1, 3, 999], dtype=dtype)
    same(function, keep, x, torch.tensor(1e5))


def test_the_gradient_of_a_large_mean_in_half_precision():
    from plugrad.nn.torch_import import calls

    ones, op = torch.ones((256, 256), dtype=torch.float16), torch.ops.aten.div.Scalar
    divide, expected = calls.of(op), array(op(ones, 65536))
    assert expected.all()
    for gradient in (pg.grad(imported(torch.mean)), lambda g: divide((g, 65536), {})):
        for run in (gradient, pg.jit(gradient)):
            np.testing.assert_array_equal(run(pg.tensor(array(ones))), expected, strict=True)


REFUSING = {
    "gather": lambda x, i: x.gather(1, i[None]),
    "index_select": lambda x, i: x.index_select(1, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "scatter": lambda x, i: x.scatter(1, i[None], 7.0),
    "scatter_": lambda x, i: x.clone().scatter_(1, i[None], x),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[None], x, "amax"),
    "index_add": lambda x, i: x.index_add(0, i, x[:2], alpha=2),
    "index_add_": lambda x, i: x.clone().index_add_(1, i, x[:, :2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_reduce": lambda x, i: x.index_reduce(0, i, x[:2], "amax"),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "nll_loss": lambda x, i: F.nll_loss(x[:2], i),
    "nll_loss2d": lambda x, i: F.nll_loss(x[None, :, None, :2], i[None, None]),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x[:2], i),
    "one_hot": lambda x, i: F.one_hot(i, 3),
    "max_unpool": lambda x, i: F.max_unpool1d(x[:1, :2], i[None], 2, output_size=[3]),
}
MATRIX = torch.arange(9.0, dtype=torch.float64).reshape(3, 3)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", REFUSING)
def test_indices_that_may_not_be_negative(same, name):
    same(REFUSING[name], MATRIX, torch.tensor([2, 0]), rtol=1e-12)
    for bad in (-1, 3):
        same(REFUSING[name], MATRIX, torch.tensor([bad, 0]), raises=True)


def test_indices_that_count_from_the_end(same):
    def function(x, i):
        return [
            x[i],
            x[:, i],
            x.index_put((i,), x[0]),
            x.index_put((i,), x[0], accumulate=True),
            x.take(i),
            x.put(i, x[0, :2]),
            x.index_fill(1, i, 7.0),
            x.index_fill(0, i, x[1, 1]),
            x.take_along_dim(i[None], 1),
            F.cross_entropy(x[:2], i, ignore_index=-1),
            F.nll_loss(x[:2], i, ignore_index=-1),
        ]

    same(function, MATRIX, torch.tensor([-1, 0]), rtol=1e-12)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
def test_integers_that_a_dtype_cannot_hold(same, dtype):
    def function(x, n):
        return [
            *(x != -100, x == 356, x < -100, x >= 300, x != n, x > n),
            *(x + 300, x - -100, x * -100, 300 - x, x // -100, x % 300, x & -100, x / 300, x + n),
            x.add(x, alpha=-100),
            x.clamp(min=-100),
            x.masked_fill(x > 0, -100),
            x.clone().fill_(-100),
            torch.full_like(x, -100),
            x.new_full((2,), -100),
            torch.where(x > 0, x, -100),
            torch.where(x > 0, x, n),
            x.scatter(0, torch.tensor([0]), -100),
            x.index_fill(0, torch.tensor([0]), -100),
            torch.constant_pad_nd(x, (1, 0), -100),
            torch.isin(x, -100),
        ]

    same(function, torch.tensor([0, 100, 156, 255]).to(dtype), torch.tensor(-100))


@pytest.mark.parametrize(("dtype", "number"), [(torch.uint8, 300), (torch.float16, -1e9)])
def test_a_number_that_overflows_does_not_fill(same, dtype, number):
    x = torch.ones(2, dtype=dtype)
    same(lambda x: x.masked_fill(x > 0, number), x, raises=True)
    same(lambda x: torch.full_like(x, number), x, raises=True)
    same(lambda x: x.clamp(min=number), x, raises=True)


def test_labels_in_bytes(same):
    labels = torch.tensor([2, 0, 1], dtype=torch.uint8)
    same(lambda x, y: [F.cross_entropy(x, y), F.nll_loss(x, y)], MATRIX, labels, rtol=1e-12)


def test_frames_of_one_channel(same):
    def function(stereo):
        left, right, made = stereo[:, 0], stereo[2:, 1], (stereo * 2)[:, 1]
        frames = [x.as_strided((3, 4), (2 * x.stride(0), x.stride(0))) for x in (left, right, made)]
        across = (stereo.t() + 1).as_strided((3, 2), (1, 3), 2)
        return [*frames, across, left.as_strided((4,), (1,), 3), left.unfold(0, 4, 2)]

    same(function, torch.arange(24.0).reshape(12, 2))


LAYOUTS = {
    "select": lambda x: x[:, 1],
    "slice": lambda x: x[1:, :, ::2],
    "permute": lambda x: x.permute(0, 2, 3, 1),
    "expand": lambda x: x[:, :1].expand(-1, 3, -1, -1),
    "unsqueeze": lambda x: x.mT[:, None],
    "squeeze": lambda x: x[:, 1:2].squeeze(1),
    "diagonal": lambda x: x.diagonal(1, 2, 3),
    "unbind": lambda x: x.unbind(2)[1],
    "squeeze all": lambda x: x[:1, 1:, 1:2].squeeze(),
    "split": lambda x: x.split(2, 2)[1],
    "view": lambda x: x[..., 1].view(6, 4),
    "detach": lambda x: x[1].mT.detach(),
    "arithmetic": lambda x: x.mT * 2,
    "clone": lambda x: x.mT.clone(),
    "cast": lambda x: x.mT.double(),
    "contiguous": lambda x: x.mT.contiguous(),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "zeros_like": lambda x: torch.zeros_like(x.mT),
    "empty_strided": lambda x: torch.empty_strided((2, 3), (1, 2)).zero_(),
    "as_strided": lambda x: x.as_strided((3, 2), (2, 7), 1),
    "part of as_strided": lambda x: x.as_strided((3, 2), (2, 7), 1)[1:].t(),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_strides(same, name):
    def function(x):
        y = LAYOUTS[name](x)
        strides = [step for step, n in zip(y.stride(), y.shape, strict=True) if n > 1]
        return [y, *strides, y.storage_offset(), y.is_contiguous()]

    same(function, torch.arange(120.0).reshape(2, 3, 4, 5))


def test_a_write_to_frames_reaches_the_signal(same):
    def function(stereo):
        stereo = stereo.clone()
        stereo[:, 1].as_strided((2, 2), (6, 2)).mul_(-1)
        stereo.chunk(3)[1].unbind(1)[0].add_(0.5)
        stereo.as_strided((2, 2), (1, 4)).contiguous().zero_()
        stereo.diagonal().add_(100)
        stereo[6:].unfold(0, 2, 3).zero_()
        return stereo

    same(function, torch.arange(24.0).reshape(12, 2))


GOOD = torch.tensor([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]], dtype=torch.float64)
MATRICES = torch.stack([GOOD, -GOOD, GOOD * 0, GOOD * 0 + 1, GOOD * torch.tensor([1, 0, 1])])
MATRICES = torch.cat([MATRICES, MATRICES[-1:].mT])


@pytest.mark.parametrize("name", ["cholesky", "inv"])
def test_a_bad_matrix_gives_a_code(same, name):
    plain, coded = getattr(torch.linalg, name), getattr(torch.linalg, f"{name}_ex")
    same(lambda x: [coded(x).info, coded(x)[0][0], plain(x[0])], MATRICES, rtol=1e-12)
    same(plain, MATRICES, raises=True)
    same(lambda x: coded(x, check_errors=True), MATRICES, raises=True)
    codes = pg.vmap(imported(lambda x: coded(x).info))(pg.tensor(array(MATRICES)))
    assert codes.tolist() == coded(MATRICES).info.tolist()


def test_cholesky_reads_one_triangle(same):
    def function(x):
        return [torch.linalg.cholesky(x.tril()), torch.linalg.cholesky(x.triu(), upper=True)]

    same(function, GOOD, rtol=1e-12)


def test_a_multivariate_normal_under_transforms(same):
    def density(x):
        normal = torch.distributions.MultivariateNormal(x[0], x, validate_args=False)
        return normal.log_prob(x[1]) + x.inverse().sum()

    same(density, GOOD, rtol=1e-12)
    x, (value, slope) = pg.tensor(array(GOOD)), torch.autograd.functional.jvp(density, GOOD, GOOD)
    assert pg.vmap(imported(density))(x[None]).item() == pytest.approx(value.item())
    assert pg.jvp(imported(density), (x,), (x,))[1].item() == pytest.approx(slope.item())


MODES = [(mode, rank, False) for mode in ("nearest", "nearest-exact", "area") for rank in (1, 2, 3)]
MODES += [("linear", 1, False), ("trilinear", 3, False)]
MODES += [(mode, 2, smooths) for mode in ("bilinear", "bicubic") for smooths in (False, True)]


@pytest.mark.parametrize(("mode", "rank", "antialias"), MODES)
def test_a_factor_that_keeps_or_doubles_a_length(same, mode, rank, antialias):
    x = torch.arange(3.0**rank, dtype=torch.float64).reshape(1, 1, *[3] * rank) ** 2 + 1
    factors = [(1.3, 2.3, 1.7)[:rank], (2.3, 1.3, 1.3)[:rank], (1.3, 50.0, 1.0)[:rank]]
    options = [{"scale_factor": f, "mode": mode, "antialias": antialias} for f in factors]
    same(lambda x: [F.interpolate(x, **named) for named in options], x, rtol=1e-9)
    for named in options:
        native = pg.nn.functional.interpolate(pg.tensor(array(x)), **named)
        np.testing.assert_allclose(native.numpy(), array(F.interpolate(x, **named)), 1e-9)
