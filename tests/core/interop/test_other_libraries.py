"""Matplotlib and einops take tensors, and the wrappers that see to it are in place."""

import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import other_libraries

PLOTS = """
ax.plot(x, y); ax.plot([y[0], y[1]]); ax.plot("u", "v", data={"u": x, "v": y}); ax.semilogy(x, y)
ax.scatter(x, y, c=y, s=x * 9); ax.errorbar(x, y, yerr=y / 9); ax.fill_between(x, y, x)
ax.bar(x, y)[0].set_height(y[3]); ax.barh(x, y)[0].set_width(y[3]); ax.boxplot([x, y])
ax.hist2d(x, y); ax.hist(y); ax.hist([x, y], bins=x); ax.stem(x, y)
ax.imshow(Z, vmin=x[0]).set_data(X); ax.quiver(Z, Z).set_UVC(X, Y)
ax.contourf(X, Y, Z, levels=x); ax.figure.colorbar(ax.pcolormesh(X, Y, Z / 2), ticks=x)
ax.matshow(Z); ax.spy(Z - 1); plt.close(plt.matshow(Z).figure); plt.imsave(io.BytesIO(), Z)
ax.tripcolor(*mesh, Z.ravel()); ax.tricontourf(*mesh, Z.ravel()); ax.tricontour(*mesh, Z.ravel())
ax.triplot(*mesh); ax.triplot(matplotlib.tri.Triangulation(*mesh))
ax.axhline(y[1]); ax.axvline(y[2]); ax.axhspan(*x[:2]); ax.axvspan(*x[:2]); ax.axline(x[:2], y[:2])
ax.text(x[1], y[1], "a"); ax.annotate("b", (x[4], y[4])); ax.arrow(*x[:4])
ax.plot(x)[0].set_data(x, y); ax.set_xticks(x); ax.set_xlim(x[0], x[3]); ax.set(ylim=(x[0], x[4]))
(dots := ax.scatter(x, y)).set_offsets(Z[:, :2]); dots.set_sizes(y * 99); dots.set_array(y)
ax.scatter(x, y, c=plt.cm.viridis(y)); ax.plot(plt.Normalize()(y))
ax.add_patch(plt.Circle(x[:2], x[1])); ax.add_patch(plt.Polygon(Z[:3, 3:5]))
ax.add_patch(plt.Rectangle(x[:2], *x[:2])); ax.add_collection(LineCollection([Z[:, :2]]))
space.plot_surface(X, Y, Z); space.plot_wireframe(X, Y, Z); space.plot_trisurf(*mesh, Z.ravel())
space.scatter(x, y, x); space.plot(x, y, x)[0].set_data_3d(y, x, x); space.plot3D(x, y, y)
space.text(*x[:3], "a"); space.set(xlim=x[:2], ylim=x[:2], zlim=x[:2])
""".strip().splitlines()


@pytest.mark.filterwarnings("error:.*drops this tensor's gradient", "ignore:.*is ambiguous")
@pytest.mark.parametrize("plot", PLOTS, ids=lambda plot: plot.partition("(")[0] or "dots")
def test_matplotlib_draws_what_it_would_for_arrays(plot):
    matplotlib = pytest.importorskip("matplotlib")
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.collections import LineCollection

    def picture(x):
        canvas = FigureCanvasAgg(plt.Figure(figsize=(1, 1), dpi=40))
        ax = canvas.figure.add_subplot(projection="3d" if "space" in plot else None)
        X, Y = np.meshgrid(x, x)
        data = {"x": x, "y": x * x, "X": X, "Y": Y, "Z": X * Y, "mesh": (X.ravel(), Y.ravel())}
        tools = {"io": io, "matplotlib": matplotlib, "plt": plt, "LineCollection": LineCollection}
        exec(plot, {"ax": ax, "space": ax} | data | tools)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    data = np.linspace(0.1, 1, 6)
    expected = picture(data)
    assert np.array_equal(picture(pg.tensor(data)), expected)
    assert np.array_equal(picture(pg.tensor(data, requires_grad=True)), expected)


def test_a_function_that_matplotlib_calls_back_keeps_its_gradient():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    x, slopes = pg.ones(2, requires_grad=True), []

    def on_change(ax):
        slopes.append(pg.autograd.grad(np.sum(np.cumsum(x)), x)[0].tolist())
        with pytest.raises(TypeError, match="would lose its gradient"):
            np.asarray(x)

    (ax := figure.add_subplot()).callbacks.connect("xlim_changed", on_change)
    ax.set_xlim(0, x[0])
    assert slopes == [[2, 1]]


@pytest.mark.parametrize(
    ("module", "names"), [row[1:] for row in other_libraries.WRAPPED], ids=lambda x: x[:30]
)
def test_every_wrapped_name_is_there(module, names):
    if names == "VectorFunction":
        pytest.importorskip("scipy", "1.16")
    cls, _, functions = names.rpartition(":")
    owner = getattr(pytest.importorskip(module), cls) if cls else pytest.importorskip(module)
    for name in functions.split():
        assert getattr(owner, name).__code__.co_filename == other_libraries.__file__


THEIRS = """
from scipy.optimize import least_squares, minimize
from scipy.sparse import eye_array
from matplotlib.figure import Figure
from einops import rearrange
"""
USES = """
x, square = pg.ones(2, requires_grad=True), lambda x: pg.sum((x - 3) ** 2)
assert (eye_array(2) @ rearrange(x, "n -> n 1")).requires_grad
assert round(minimize(square, [0.0], jac=pg.grad(square), method="L-BFGS-B").x[0]) == 3
assert round(least_squares(pg.log, pg.ones(1) * 3, pg.jacfwd(pg.log), method="dogbox").x[0]) == 1
assert Figure().add_subplot().imshow(x[None]).get_array().tolist() == [[1, 1]]
"""
OURS = "import plugrad as pg"
ALONE = "import sys; assert not {'einops', 'matplotlib', 'scipy'} & sys.modules.keys()"


@pytest.mark.parametrize("imports", [(THEIRS, OURS), (OURS, ALONE, THEIRS)], ids=["last", "first"])
def test_plugrad_may_be_imported_first_or_last(imports):
    pytest.importorskip("einops"), pytest.importorskip("matplotlib")
    subprocess.run([sys.executable, "-c", "\n".join([*imports, USES])], check=True, timeout=120)


def test_einops(maybe_jit):
    einops = pytest.importorskip("einops")

    def program(x):
        heads = einops.rearrange(x, "b (h d) -> h b d", h=2)
        pair = einops.rearrange([heads, heads**2], "two h b d -> b (d h) two")
        pooled = einops.reduce(
            einops.repeat(pair, "b n t -> b n t r", r=3), "b n t r -> t n", "mean"
        )
        packed, _ = einops.pack([x, pooled], "* n")
        return einops.einsum(packed, x, "i n, j n -> i j")

    data = np.random.default_rng(0).normal(size=(3, 4))
    assert_allclose(maybe_jit(program)(pg.tensor(data)).numpy(), program(data))
    assert pg.gradcheck(program, data)


def test_einops_compiles_in_a_program_that_also_uses_it_with_pytorch():
    einops, torch = pytest.importorskip("einops"), pytest.importorskip("torch")
    expected = einops.reduce(torch.arange(8.0).reshape(2, 4), "b (h d) -> h b", "mean", h=2)
    pool = pg.jit(lambda x: einops.reduce(x, "b (h d) -> h b", "mean", h=2))
    for _ in range(4):  # a function that runs uncompiled would warn
        assert pool(pg.arange(8.0).reshape(2, 4)).tolist() == expected.tolist()


SCRIPT = """
import einops, plugrad as pg
traces = []
@pg.jit
def turn(x):
    pg.while_tracing(traces.append, 1)
    return einops.rearrange(x, "a b -> b a")
for epoch in range(5):
    turn(pg.ones((2, 3)))
assert len(traces) <= 2, len(traces)
"""


def test_einops_looking_at_the_imported_modules_guards_nothing_in_them():
    pytest.importorskip("einops")
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
