"""Matplotlib and einops take tensors."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

PLOTS = """
ax.plot(x, y); ax.scatter(x, y, c=y, s=x * 9); ax.errorbar(x, y, yerr=y / 9); ax.bar(x, y)
ax.hist(y); ax.hist2d(x, y); ax.fill_between(x, y, x); ax.boxplot(y); ax.imshow(Z)
ax.contourf(X, Y, Z); ax.pcolormesh(X, Y, Z); ax.quiver(X, Y, Z, Z); ax.plot([y[0], y[1]])
space.plot_surface(X, Y, Z); space.scatter(x, y, x)
"""


@pytest.mark.parametrize("requires_grad", [False, True])
def test_matplotlib_draws_what_it_would_for_arrays(requires_grad):
    agg = pytest.importorskip("matplotlib.backends.backend_agg")
    from matplotlib.figure import Figure

    def picture(x):
        figure = agg.FigureCanvasAgg(Figure(figsize=(2, 1), dpi=60)).figure
        ax, space = figure.add_subplot(121), figure.add_subplot(122, projection="3d")
        X, Y = np.meshgrid(x, x)
        exec(PLOTS, {"ax": ax, "space": space, "x": x, "y": x * x, "X": X, "Y": Y, "Z": X * Y})
        figure.canvas.draw()
        return np.asarray(figure.canvas.buffer_rgba())

    data = np.linspace(0.1, 1, 6)
    assert np.array_equal(picture(pg.tensor(data, requires_grad=requires_grad)), picture(data))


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
