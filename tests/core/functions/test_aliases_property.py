"""Random programs of views, scalars and writes do what NumPy does with the same text."""

import os

import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies as st

import plugrad as pg

# A write to one of two tensors that overlap runs uncompiled, by design.
pytestmark = pytest.mark.filterwarnings("ignore:jit. .* also reaches by another tensor")

SCALE = int(os.environ.get("PLUGRAD_ALIAS_EXAMPLES", "1"))  # multiplies the number of programs
SMALL, LARGE = (3, 4), (96, 100)  # writes to a large array are made in place

HELPERS = """
def bump(x, s):
    x += s
    return x

def halve_tail(x):
    tail = x[len(x) // 2 :]
    tail *= 0.5
    return tail

def blend(x, y):
    x[0] = np.mean(y)
    return np.mean(x) - np.mean(y)

def both(x, y):
    x *= 0.9
    y += np.mean(x)
    return y, x

def parts(x, y):
    return x[::-1], y.T, np.mean(x) * np.mean(y)

def flat(x):
    return x.reshape(-1)

def twins(x):
    y = np.cos(x).copy()
    return y, y[-1:]

def first(x):
    kept = x[(0,) * x.ndim]
    x[...] = np.sin(x)
    return kept
"""

# x and y name arrays, s and t scalars, z a 0-d array; A, B, S and Z are new names of those kinds.
CUTS = [
    "{A} = {x}[{n} % len({x}) :]",
    "{A} = {x}[:: [2, -1][{n} % 2]]",
    "{A} = {x}[{n} % len({x})] if {x}.ndim > 1 else {x}[None]",
    "{A} = {x}[..., {n} % {x}.shape[-1], None]",
    "{A} = {x}.T",
    "{A} = {x}.reshape(-1)",
    "{A} = {x}.reshape({x}.shape[::-1])",
    "{A} = np.ravel({x})",
    "{A} = np.swapaxes({x}, 0, -1)",
    "{A} = np.expand_dims({x}, {n} % {x}.ndim)",
    "{A} = np.array_split({x}, min(2, len({x})))[-1]",
    "{A} = np.flip({x})",
    "{A} = next(iter({x}[None]))",
    "{A} = {x}.real",
    "{A} = {x}.copy()",
    "{A} = {x}.flatten()",
    "{A} = {x}[[{n} % len({x})]].copy()",
    "{Z} = {x}[(-1,) * {x}.ndim + (...,)]",
    "{A} = {z}[None]",
    "{x} = {x}[::-1]",
    "{A} = {x}.copy().T",
    "{A} = {x}.copy()[..., ::2]",
]
WRITES = [
    "{x} += {s}",
    "{x} *= np.cos({s})",
    "{x}[0] = {s}",
    "{x}[[-1]] = {s} * {t}",
    "{x}[...] = {x}[::-1]",
    "{x}[1:] += {x}[:-1]",
    "{x}[(0,) * {x}.ndim] -= np.mean({y})",
    "np.sin({x}, out={x})",
    "np.copyto({x}[:1], {s})",
    "np.add.at({x}, [0, 0], {s})",
    "{z} += {s}",
    "{z}[...] = {s}",
]
SCALARS = [
    "{S} = np.mean({x})",
    "{S} = {x}[(-1,) * {x}.ndim]",
    "{S} = next(iter({x}.reshape(-1)))",
    "{S} = {z}[()]",
    "{S} = {z} * 1",
    "{S} = {s}",
    "{s} += {t}",
    "{s} *= np.cos({z})",
    "{A} = {s}.reshape(1)",
    "kept.append({s}); {s} -= 0.5",
    "kept.append({z})",
    "kept[{n} % len(kept)] += {s}",
    "{S} = sum(kept) / len(kept)",
    "{A} = np.stack([{s}, {t}])",
]
CALLS = [
    "{A} = bump({x}, {s})",
    "{S} = bump({s}, {t})",
    "{Z} = bump({z}, {s})",
    "{A} = halve_tail({x})",
    "{S} = blend({x}, {y})",
    "{S} = blend({x}[:1], {x}[-1:])",
    "{A}, {B} = both({x}, {y})",
    "{A}, {B} = both({x}[..., :1], {x}[..., -1:])",
    "{A}, {B}, {S} = parts({x}, {y})",
    "{A} = flat({x})",
    "{A}, {B} = twins({x})",
    "{S} = first({x})",
    "for i in range(3): {A} = bump({x}[i % len({x}) :][:1], {s})",
    "f = jit(lambda: halve_tail({x})); f(); {y} *= 0.5; {A} = f()",
    "f = jit(lambda: {x}.T); f(); {y} += {s}; {A} = f()",
    "f = jit(lambda v: blend(v, {y})); f({x}); {y} *= 0.5; {S} = f({x})",
    "f = jit(lambda v: bump({z}, np.mean(v))); f({x}); {Z} = f({y})",
]
CHOICE = st.integers(0, 11)


def text_of(statements):
    """A function that returns whatever its statements have named, as that ends up."""
    names = {"a": ["a0"], "s": ["s0"], "z": ["z0"]}
    lines = ["a0 = start * 1", "s0 = np.mean(a0 * a0)", "z0 = np.zeros_like(s0)", "kept = [s0]"]
    for template, first, second in statements:
        fields = {"n": second}
        for field, kind, back in zip("xystz", "aassz", [first, second] * 2 + [first], strict=True):
            fields[field] = names[kind][-1 - back % len(names[kind])]
        for field, kind in zip("ABSZ", "aasz", strict=True):
            if "{" + field + "}" in template:
                fields[field] = f"{kind}{len(names[kind])}"
                names[kind].append(fields[field])
        lines.append(template.format(**fields))
    lines.append(f"return [{', '.join(name for kind in names.values() for name in kind)}, *kept]")
    return "\n    ".join(["def program(start):", *lines])


def programs(count, shortest=3):
    """Run a test on `count` programs, the same ones each time."""
    templates = st.one_of(*map(st.sampled_from, (CUTS, WRITES, SCALARS, CALLS)))
    statements = st.lists(st.tuples(templates, CHOICE, CHOICE), min_size=shortest, max_size=12)
    seeded = settings(
        max_examples=count * SCALE, deadline=None, derandomize=True, phases=[Phase.generate]
    )
    return lambda test: seeded(given(text=statements.map(text_of))(test))


def load(text, jit=lambda function: function):
    helpers = {}
    exec(HELPERS, {"np": np}, helpers)
    scope = {name: jit(helper) for name, helper in helpers.items()} | {"np": np, "jit": jit}
    exec(text, scope)
    return scope["program"]


def start_of(shape, turn=0):
    return np.sin(turn + np.arange(np.prod(shape), dtype=float)).reshape(shape)


def scored(program):
    def score(start):
        ramps = [(x, np.arange(x.size).reshape(x.shape)) for x in program(start)]
        return sum(np.mean(np.sin(x + ramp)) for x, ramp in ramps)

    return score


def check_values(text, program, shape, calls=1):
    """The results have NumPy's values, and go on sharing as NumPy's do."""
    for turn in range(calls):
        actual, expected = (
            program(pg.tensor(start_of(shape, turn))),
            load(text)(start_of(shape, turn)),
        )
        for _ in range(2):
            for place, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
                np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-9, err_msg=f"{place}")
            for results in (actual, expected):
                for place in range(len(results)):
                    results[place] += place


def slope_of(text, shape):
    """A direction, and the score's slope along it by finite differences in NumPy."""
    score, start, direction = scored(load(text)), start_of(shape), start_of(shape, 2)
    slope = (score(start + 1e-6 * direction) - score(start - 1e-6 * direction)) / 2e-6
    return direction, pytest.approx(slope, rel=1e-5, abs=1e-6)


def gradient_on_the_tape(program, shape):
    leaf = pg.tensor(start_of(shape), requires_grad=True)
    scored(program)(leaf).backward()
    return leaf.grad.numpy()


@pytest.mark.parametrize("shape", [SMALL, LARGE], ids=["small", "large"])
@programs(80)
def test_values(shape, text):
    check_values(text, load(text), shape)


@programs(30)
def test_derivatives_and_batches(text):
    program, start = load(text), start_of(SMALL)
    score, (direction, slope) = scored(program), slope_of(text, SMALL)
    assert np.sum(pg.grad(score)(start).numpy() * direction) == slope
    assert pg.jvp(score, (start,), (direction,))[1].item() == slope
    assert np.sum(gradient_on_the_tape(program, SMALL) * direction) == slope
    batch = pg.vmap(score)(np.stack([start, -start]))
    assert batch.tolist() == pytest.approx([score(start), score(-start)])


@programs(10)
def test_the_tape_keeps_what_it_needs_of_a_large_array(text):
    direction, slope = slope_of(text, LARGE)
    assert np.sum(gradient_on_the_tape(load(text), LARGE) * direction) == slope


@pytest.mark.parametrize("shape", [SMALL, LARGE], ids=["small", "large"])
@programs(8, shortest=8)
def test_jitted_helpers(shape, text):
    check_values(text, load(text, pg.jit), shape, calls=3)


@programs(4, shortest=8)
def test_derivatives_through_jitted_helpers(text):
    program, (direction, slope) = load(text, pg.jit), slope_of(text, SMALL)
    for _ in range(2):
        assert np.sum(gradient_on_the_tape(program, SMALL) * direction) == slope
    assert np.sum(pg.grad(scored(program))(start_of(SMALL)).numpy() * direction) == slope


@pytest.mark.parametrize("name", ["numpy", pytest.param("jax", marks=pytest.mark.extended)])
@programs(3, shortest=8)
def test_a_jitted_program(name, text):
    pytest.importorskip(name)
    direction, slope = slope_of(text, SMALL)
    with pg.use_backend(name):
        check_values(text, pg.jit(load(text, pg.jit)), SMALL, calls=2)
        gradient = pg.jit(pg.grad(scored(load(text))))(start_of(SMALL))
    assert np.sum(gradient.numpy() * direction) == slope
