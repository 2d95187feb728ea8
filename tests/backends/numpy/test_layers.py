"""The hand-written kernels: products, convolution, attention and half precision."""

import contextlib
import io

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.numpy.compiler import toolchain
from plugrad.backends.numpy.compiler.lowering.rounding import has_paired_dots
from tests.fuzz import layers
from tests.fuzz.compiled import THREADS, compiling_for

each_half = pytest.mark.parametrize("dtype", sorted(HALVES, key=str), ids=str)


def normal(*shape, seed=0):
    return pg.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def scratch_bytes(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as report:
        function.explain(*arguments)
    return int(report.getvalue().split("scratch: ")[1].split()[0].replace(",", ""))


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.extended
def test_random_layers_agree_with_numpys_kernels(threads):
    for seed in range(7 * threads, 7 * threads + 7):
        layers.check(seed, threads)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("shape", [(28, 50, 66), (3, 700, 41)])
def test_the_gradient_of_a_gather_on_any_axis(threads, shape):
    rng = np.random.default_rng(0)
    x, picks = normal(*shape), [rng.integers(n, size=n + 5) for n in shape]
    weights = normal(*map(len, picks), seed=1)
    expected = np.zeros(shape)
    np.add.at(expected, np.ix_(*picks), weights.numpy())

    def weighted(x):
        return (x[picks[0]][:, picks[1]][:, :, picks[2]] * weights).sum()

    with compiling_for(threads):
        for gradient in (pg.grad(weighted), pg.jit(pg.grad(weighted))):
            np.testing.assert_allclose(gradient(x).numpy(), expected, atol=2e-5)


@each_half
def test_every_half_precision_number_is_widened_exactly(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    expected = every.astype(np.float32)
    doubled = pg.jit(lambda x: x.astype("float32") * 1 * 1)(pg.tensor(every))
    np.testing.assert_array_equal(doubled.numpy(), expected)

    # In a product, as the right operand in each layout.
    matrix = np.where(np.isfinite(expected), every, every[0]).reshape(256, 256)
    for rows in (1, 256):
        picks = pg.eye(256, dtype=dtype)[:rows]
        for turned in (False, True):
            product = pg.jit(lambda a, b: (a @ (b.mT if turned else b))[::-1])  # noqa: B023
            found = product(picks, pg.tensor(matrix)).numpy()[::-1].astype(np.float32)
            wanted = (matrix.T if turned else matrix)[:rows].astype(np.float32)
            if dtype == pg.bfloat16 and has_paired_dots():  # which read a subnormal number as 0
                wanted[(abs(wanted) < 2.0**-126) & (found == 0)] = 0
            np.testing.assert_array_equal(found, wanted)


@each_half
def test_rounding_to_half_precision_is_to_the_nearest_even(dtype):
    exact = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    with np.errstate(all="ignore"):
        ties = exact[:-1] / 2 + exact[1:] / 2
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        x = np.concatenate([exact, ties, *near, np.float32([65519, 65520, 3.4e38, 1e-45])])
        expected = x.astype(dtype).astype(np.float32)
    found = pg.jit(lambda x: (x * 1).astype(dtype))(pg.tensor(x))
    np.testing.assert_array_equal(found.numpy().astype(np.float32), expected)


@each_half
@pytest.mark.parametrize("width", [3, 500])
def test_half_precision_rounds_after_each_op_of_a_loop_as_numpy_does(dtype, width):
    def step(state, row):
        state = state * row + 0.3
        return state, state / 3

    rows = normal(20, width).astype(dtype)
    state, expected = np.ones(width, dtype), []
    for row in rows.numpy():
        state = ((state * row).astype(np.float32) + np.float32(0.3)).astype(dtype)
        expected.append(state / dtype.type(3))
    _, found = pg.jit(lambda rows: pg.scan(step, pg.ones(width, dtype), rows))(rows)
    np.testing.assert_array_equal(found.numpy().view(np.uint16), np.stack(expected).view(np.uint16))


def test_half_precision_weights_are_not_copied():
    x, weight = normal(1, 512).astype("bfloat16"), normal(2048, 512).astype("bfloat16")
    assert scratch_bytes(pg.jit(lambda x, w: F.silu(F.linear(x, w))), x, weight) < weight.nbytes / 2


def test_attention_never_holds_all_its_scores():
    def loss(q):
        return F.scaled_dot_product_attention(q, q, q, is_causal=True).sum()

    with compiling_for(2):
        assert scratch_bytes(pg.jit(pg.grad(loss)), normal(2, 2048, 16)) < 2048 * 2048 * 4 / 2


def test_a_hidden_key_may_hold_anything():
    q, k, v = (normal(2, 40, 8, seed=seed) for seed in range(3))
    mask = pg.arange(40) % 3 > 0
    attend = pg.jit(lambda k: F.scaled_dot_product_attention(q, k, v, mask))
    np.testing.assert_array_equal(attend(pg.where(mask[:, None], k, np.nan)), attend(k))


def test_convolution_has_no_im2col_buffer():
    x, weight = normal(2, 32, 40, 40), normal(32, 32, 5, 5)
    with compiling_for(2):
        assert scratch_bytes(pg.jit(lambda x, w: F.conv2d(x, w) + 1), x, weight) < 4 * x.nbytes


def convolved(x, w, g):
    y, pull = pg.vjp(lambda x, w: F.conv2d(x, w, padding=1), x, w)
    return y, *pull(g)


@pytest.mark.parametrize("side", [24, 14])
@pytest.mark.parametrize("spot", [1, 1e6, np.inf, np.nan])
@pytest.mark.parametrize("where", ["image", "cotangent"])
def test_winograds_method_keeps_each_pixel_to_its_windows(side, spot, where):
    rng = np.random.default_rng(side)
    x, g = np.zeros((2, 8, 64, side, side), np.float32)
    x[:, :, 1:4, 2:5], g[:, :, 4:, 3:] = rng.uniform(0.5, 1, (2, 8, 64, 1, 1))
    (x if where == "image" else g)[0, 5, *((2, 3) if where == "image" else (5, 5))] = spot
    w = rng.uniform(0.5, 1, (64, 64, 3, 3)).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = convolved(*(pg.tensor(a, pg.float64) for a in (x, w, g)))
    for got, want in zip(pg.jit(convolved)(*map(pg.tensor, (x, w, g))), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=2e-3)


def test_a_dilated_mask_has_no_stray_pixels():
    mask = pg.zeros((1, 64, 32, 32), pg.float32)
    mask[:, :, 10:19, 7:18] = 1
    reached = pg.jit(lambda m: F.conv2d(m, pg.ones((64, 64, 3, 3), pg.float32), padding=1) > 0)
    assert reached(mask).sum((2, 3)).tolist() == [[11 * 13] * 64]


def test_scratch_memory_hardly_grows_with_threads():
    def sizes(threads):
        with compiling_for(threads):
            gradient = pg.jit(pg.grad(lambda w, x: (F.conv2d(x, w, stride=2) ** 2).sum()))
            return scratch_bytes(gradient, normal(256, 256, 3, 3), normal(4, 256, 29, 29))

    assert sizes(16) - sizes(2) < 14 * 2**19


class TestUpdatesInPlace:
    @staticmethod
    def training(compile):
        pg.random.seed(0)
        model = nn.Sequential(nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 100))
        optimizer = optim.AdamW(model.parameters(), lr=1e-2)

        def step(x, labels):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            return loss

        return model, compile(step)

    def test_they_agree_with_eager_steps_and_keep_their_memory(self):
        (model, step), (reference, eager_step) = self.training(pg.jit), self.training(lambda f: f)
        x, labels, addresses = normal(32, 200), pg.arange(32), []
        for _ in range(5):
            np.testing.assert_allclose(
                step(x, labels).item(), eager_step(x, labels).item(), rtol=1e-4
            )
            addresses.append(model[0].weight._value.data.ctypes.data)
        assert len(set(addresses[2:])) == 1
        np.testing.assert_allclose(model[2].bias.detach(), reference[2].bias.detach(), atol=1e-4)

    def test_an_earlier_value_that_is_still_held_stays_as_it_was(self):
        model, step = self.training(pg.jit)
        x, labels = normal(32, 200), pg.arange(32)
        for hold in (lambda w: w.detach().numpy(), lambda w: w.clone(), lambda w: w.mT[:5].clone()):
            step(x, labels)
            held = hold(model[0].weight)
            before = np.array(pg.asarray(held).detach())
            step(x, labels)
            np.testing.assert_array_equal(pg.asarray(held).detach(), before)

    def test_a_failed_step_changes_nothing(self):
        model, step = self.training(pg.jit)
        x, labels = normal(32, 200), pg.arange(32)
        for _ in range(3):
            step(x, labels)
        before = np.array(model[0].weight.detach())
        with pytest.raises(IndexError):
            step(x, labels + 90)
        np.testing.assert_array_equal(model[0].weight.detach(), before)

    @pytest.mark.parametrize("turn", [lambda x: x.mT, lambda x: x[::-1], lambda x: x[0]])
    def test_an_update_that_reads_other_elements(self, turn):
        x, y = normal(256, 256), normal(256, 256, seed=1)
        a, b = x.numpy().copy(), y.numpy().copy()

        @pg.jit
        def step():
            old = x.clone()
            x.add_(turn(x))
            y.add_(old @ old / 256)

        for _ in range(3):
            step()
            a, b = a + turn(a), b + a @ a / 256
        np.testing.assert_array_equal(x, a)
        np.testing.assert_allclose(y, b, atol=1e-3)


def test_a_transformer_at_a_new_length_needs_no_new_code(monkeypatch):
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)

    @pg.jit
    def step(x, padding):
        layer.zero_grad()
        layer(x, src_key_padding_mask=padding).sum().backward()

    def run(length):
        step(normal(4, length, 128), pg.zeros((4, length), bool))

    with compiling_for(2):
        run(96)
        monkeypatch.setattr(toolchain, "_build", None)
        monkeypatch.setattr(toolchain, "_load_cached", None)
        for length in (90, 77, 48):
            run(length)
