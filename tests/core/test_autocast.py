"""`autocast`, against float64 arithmetic on operands that NumPy has rounded."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import linalg, nn, optim
from tests.core.exporting.c.building import run_exported

X, W, G = np.random.default_rng(0).standard_normal((3, 24, 24), np.float32)


def rounded(x, precision=pg.bfloat16):
    return np.asarray(x, np.float32).astype(precision).astype(float)


def assert_near(found, wanted):
    """A hundred times nearer than rounding to bfloat16 leaves it."""
    assert found.dtype == pg.float32
    found = found.detach().numpy() if isinstance(found, pg.Tensor) else found
    assert_allclose(found, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


def is_rounded():
    x = pg.tensor([[1.001]], pg.float32)
    return (x @ x).item() == 1


PRODUCTS = {
    "matmul": lambda x, w: x @ w,
    "vector": lambda x, w: x[0] @ w,
    "linear": lambda x, w: F.linear(x, w, pg.ones_like(w[0]) / 3),
    "einsum": lambda x, w: pg.einsum("ij,kj->ki", x, w),
    "tensordot": lambda x, w: pg.tensordot(x, w, 1),
    "conv1d": lambda x, w: F.conv1d(x[None], w.reshape(8, 24, 3), padding=1),
    "conv_transpose1d": lambda x, w: F.conv_transpose1d(x[None], w.reshape(24, 8, 3), stride=2),
}


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_each_product_rounds_its_operands_and_its_cotangent(backend, maybe_jit, precision):
    def with_gradients(x, w, cotangent_of):
        results = []
        for product in PRODUCTS.values():
            y, pull = pg.vjp(product, x, w)
            results += [y, *pull(cotangent_of(pg.arange(y.size).reshape(y.shape)))]
        return results

    def cotangent(n):
        return ((n % 37).float() - 17) * (1 + 2**-13)

    with pg.autocast(dtype=precision):
        found = maybe_jit(lambda x, w: with_gradients(x, w, cotangent))(*map(pg.tensor, (X, W)))
    with pg.use_backend("numpy"):
        operands = (pg.tensor(rounded(x, precision)) for x in (X, W))
        wanted = with_gradients(*operands, lambda n: (n % 37 - 17).double())
    for x, y in zip(found, wanted, strict=True):
        assert_near(x, y.numpy())


def doubly_custom(product):
    function = pg.custom_vjp(product)
    function.defvjp(lambda x, w: (product(x, w), (x, w)), lambda s, g: (g @ s[1].T, s[0].T @ g))
    return function


WAYS = {
    "jit": pg.jit,
    "checkpoint": pg.checkpoint,
    "vmap": lambda f: pg.vmap(f, (0, None)),
    "scan": lambda f: lambda x, w: pg.scan(lambda _, row: (None, f(row, w)), None, x)[1],
    "cond": lambda f: lambda x, w: pg.cond(x.sum() < 1e9, f, pg.add, x, w),
    "custom_vjp": doubly_custom,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("inside", [False, True])
def test_backward_outside_the_block_rounds_as_forward_did(way, inside, maybe_jit):
    x, w = pg.tensor(X, requires_grad=True), pg.tensor(W, requires_grad=True)
    mode = pg.autocast("cpu")
    inside = inside and way != "custom_vjp"  # its rule runs in the mode that it was called in
    function = WAYS[way](mode(pg.matmul)) if inside else mode(WAYS[way](pg.matmul))
    y = maybe_jit(function)(x, w)
    y.backward(pg.tensor(G))
    assert_near(y, rounded(X) @ rounded(W))
    assert_near(x.grad, rounded(G) @ rounded(W).T)
    assert_near(w.grad, rounded(X).T @ rounded(G))


@pytest.mark.parametrize("way", WAYS)
def test_backward_inside_the_block_stays_exact_if_forward_was(way):
    x = pg.tensor(X, requires_grad=True)
    y = WAYS[way](pg.matmul)(x, pg.tensor(W))
    with pg.autocast():
        y.backward(pg.tensor(G))
    assert_near(x.grad, G.astype(float) @ W.T)


def test_forward_mode_and_second_derivatives(backend):
    x, w, g = map(pg.tensor, (X, W, G))
    with pg.autocast():
        tangent = pg.jvp(pg.matmul, (x, w), (g, g))[1]
        curvature = pg.jvp(pg.grad(lambda x: ((x @ w) * x).sum()), (x,), (g,))[1]
    assert_near(tangent, rounded(G) @ rounded(W) + rounded(X) @ rounded(G))
    assert_near(curvature, rounded(G) @ (rounded(W) + rounded(W).T))


def test_jit_follows_the_mode_of_each_call():
    layer, x = nn.Linear(24, 24, bias=False), pg.tensor(X)
    weight, function = layer.weight.detach().numpy(), pg.jit(layer)
    for precision in [pg.float32, pg.bfloat16, pg.float16] * 3:
        with pg.autocast(dtype=precision), pg.no_grad():
            assert_near(function(x), rounded(X, precision) @ rounded(weight, precision).T)


def test_blocks_nest_and_keep_to_their_thread_and_kind_of_device():
    seen = []
    with pytest.raises(KeyError), pg.autocast("cpu"):
        with pg.autocast("cpu", enabled=False):
            seen.append(is_rounded())
        with pg.autocast("cuda", enabled=False):
            seen.append(is_rounded())
        (thread := threading.Thread(target=lambda: seen.append(is_rounded()))).start()
        thread.join()
        raise KeyError
    with pg.autocast("cuda"):
        assert [*seen, is_rounded()] == [False, True, False, False]


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int32", "float16"])
def test_only_float32_is_rounded(dtype):
    x = pg.tensor(X * 9).astype(dtype)
    with pg.autocast():
        inside = x @ x
    assert_array_equal(inside.numpy(), (x @ x).numpy(), strict=True)


def after_a_step(kind, a):
    weight = nn.Parameter(a.clone())
    weight.grad = a * a
    kind([weight], lr=0.1).step()
    return weight.detach()


LIBRARY = {
    "solve": lambda a: linalg.solve(a, a[::-1]),
    "gradient of solve": pg.grad(lambda a: linalg.solve(a, a[0] + 1).sum()),
    "gradient of cholesky": pg.grad(lambda a: linalg.cholesky(a).sum()),
    "gradient of eigh": pg.grad(lambda a: linalg.eigh(a)[1].abs().sum()),
    "pinv": linalg.pinv,
    "expm": lambda a: linalg.expm(a / 50),
    "lstsq": lambda a: linalg.lstsq(a, a[0])[0],
    "cov": np.cov,
    "interpolate": lambda a: F.interpolate(a[None, None], size=(31, 9), mode="bicubic"),
    "avg_pool": lambda a: F.adaptive_avg_pool2d(a[None, None], 5),
    "muon": lambda a: after_a_step(optim.Muon, a),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_products_that_are_part_of_something_else_stay_exact(name):
    a = pg.tensor(X @ X.T + np.eye(24, dtype=np.float32))
    with pg.autocast():
        inside = LIBRARY[name](a)
    assert_array_equal(inside.numpy(), LIBRARY[name](a).numpy())


def test_training_follows_float32_and_keeps_its_state_there(backend):
    def losses(enabled):
        pg.random.seed(0)
        model = nn.TransformerEncoderLayer(24, 2, 32, dropout=0.0)
        optimizer = optim.Adam(model.parameters(), lr=1e-2)

        @pg.jit
        def step(x, y):
            optimizer.zero_grad()
            with pg.autocast(enabled=enabled):
                loss = F.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        found = [step(pg.tensor(X[:, None]), pg.tensor(G[:, None])).item() for _ in range(12)]
        held = pg.tree_leaves([optimizer.state_dict(), [(p, p.grad) for p in model.parameters()]])
        assert {x.dtype for x in held if getattr(x, "ndim", 0)} == {pg.float32}
        return found

    narrow, exact = losses(True), losses(False)
    assert narrow != exact and exact[-1] < exact[0] / 2
    assert_allclose(narrow, exact, rtol=2e-2)


def test_an_imported_model():
    torch = pytest.importorskip("torch")
    original = torch.nn.Linear(24, 24)
    weight, bias = (p.detach().numpy() for p in original.parameters())
    model = nn.from_torch(original)
    for enabled, operand in [(True, rounded), (False, np.asarray), (True, rounded)]:
        with pg.autocast(enabled=enabled):
            assert_near(model(pg.tensor(X)), operand(X) @ operand(weight).T + bias)


@pg.autocast()
def with_w(x):
    return x @ pg.tensor(W)


def test_export_to_onnx(to_onnx):
    assert_near(to_onnx(with_w, pg.tensor(X))(G)[0], rounded(G) @ rounded(W))


def test_export_to_c(tmp_path):
    pg.export(with_w, (pg.tensor(X),), tmp_path / "model.c")
    assert_near(run_exported(tmp_path, [(G,)], [G])[0][0], rounded(G) @ rounded(W))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (["cpus"], ValueError, "device_type must be"),
        ([pg.bfloat16], ValueError, "device_type must be"),
        (["cpu", "int8"], ValueError, "bfloat16 or float16, not int8"),
        ([pg.matmul], TypeError, "needs a call"),
    ],
)
def test_mistakes(arguments, error, words):
    with pytest.raises(error, match=words):
        pg.autocast(*arguments)


def test_threads_may_share_one_block():
    shared, seen, meeting = pg.autocast(enabled=False), {}, threading.Barrier(2, timeout=30)

    def enter_first_and_leave_first():
        with shared:
            meeting.wait()
            meeting.wait()
        seen["plain"] = is_rounded()
        meeting.wait()

    (thread := threading.Thread(target=enter_first_and_leave_first)).start()
    meeting.wait()
    with pg.autocast():
        with shared:
            meeting.wait()
            meeting.wait()
        seen["inside"] = is_rounded()
    thread.join()
    assert seen == {"plain": False, "inside": True}


@pytest.mark.parametrize(
    ("mode", "is_on"), [(pg.autocast(), is_rounded), (pg.no_grad, lambda: not pg.is_grad_enabled())]
)
def test_a_decorated_generator_has_the_mode_only_while_it_runs(mode, is_on):
    @mode
    def steps():
        try:
            yield (yield is_on()), is_on()
        except KeyError:
            return is_on()

    generator = steps()
    assert next(generator) and not is_on()
    assert generator.send(7) == (7, True) and not is_on()
    with pytest.raises(StopIteration, match="True"):
        generator.throw(KeyError())


def test_an_imported_model_can_ask_for_the_mode_and_turn_it_off(maybe_jit):
    torch = pytest.importorskip("torch")

    class Guarded(torch.nn.Module):
        def forward(self, x, w):
            with torch.autocast("cpu", enabled=not torch.is_autocast_enabled("cpu")):
                exact = x @ w, self.ours(x)
            return *exact, x @ w, self.ours(x)

    model = nn.from_torch(Guarded())
    model.ours = nn.Linear(24, 24, bias=False)
    model.ours.weight.data = pg.tensor(W.T)
    with pg.autocast():
        found = maybe_jit(model)(pg.tensor(X), pg.tensor(W))
    for y, operand in zip(found, [np.float64] * 2 + [rounded] * 2, strict=True):
        assert_near(y, operand(X) @ operand(W))
    assert not torch.is_autocast_enabled("cpu")
