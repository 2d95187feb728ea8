"""Random layers through the hand-written kernels, against NumPy's kernels in float64.

python -m tests.fuzz.layers --count 2000
"""

import argparse
import itertools
import random
import sys

import numpy as np

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import _internal
from tests.fuzz.compiled import THREADS, compiling_for, on_numpy_s_kernels

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCES["autocast"] = TOLERANCES["float32"]
QUANTIZED_TOLERANCE = 6e-5  # the inputs become 16-bit integers


def product(rng):
    sizes = [1, 2, 3, 5, 7, 16, 17, 49, 64, 65, 100, 257, 300, 600]
    rows, depth, columns = (rng.choice(sizes) for _ in range(3))
    stacks = [rng.choice([(), (), (3,), (2, 1), (2, 3)]) for _ in range(2)]
    if rows * depth * columns > 2**21:
        stacks = (), ()
    turned = [rng.random() < 0.5 for _ in range(2)]
    shapes = [
        (*stack, *(pair[::-1] if turn else pair))
        for stack, pair, turn in zip(stacks, [(rows, depth), (depth, columns)], turned, strict=True)
    ]

    def multiply(*operands):
        left, right = (x.mT if turn else x for x, turn in zip(operands, turned, strict=True))
        return (left @ right) * 0.5

    return multiply, shapes


def convolution(rng):
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3])
    inputs, outputs = (groups * rng.choice([1, 3, 16, 17, 40]) for _ in range(2))
    if rng.random() < 0.25:
        inputs = outputs = groups = rng.choice([16, 24, 33, 128])
    size, stride, dilation, padding = (
        [rng.choice(options) for _ in range(rank)]
        for options in ([1, 2, 3, 3, 4 - rank // 3], [1, 1, 2, 3], [1, 1, 1, 2, 3], [0, 1, 1, 4])
    )
    spans = [gap * (extent - 1) + 1 for gap, extent in zip(dilation, size, strict=True)]
    space = [
        max(1, s - 2 * p) + rng.randrange(36 // rank**2)
        for s, p in zip(spans, padding, strict=True)
    ]
    layer = getattr(F, f"conv{rank}d")
    shapes = [(rng.choice([1, 2, 5]), inputs, *space), (outputs, inputs // groups, *size)]
    return lambda x, w: layer(x, w, None, stride, padding, dilation, groups), shapes


def wide_convolution(rng):
    """Large enough for Winograd's method."""
    inputs, outputs = (rng.choice([64, 64, 72, 128]) for _ in range(2))
    image = rng.choice([1, 2, 3]), inputs, rng.randrange(8, 26), rng.randrange(8, 26)
    padding = rng.choice([0, 1, 1, 3, (2, 0)])
    return lambda x, w: F.conv2d(x, w, padding=padding), [image, (outputs, inputs, 3, 3)]


def after_convolution(rng):
    """What follows meets an image whose channels are innermost."""
    steps = [
        lambda y: F.max_pool2d(y, 3, 2, 1),
        lambda y: F.max_pool2d(y, 4, 2),
        lambda y: F.avg_pool2d(y, 3, 2, 1),
        lambda y: F.batch_norm(y, None, None, training=True),
        lambda y: F.group_norm(y, 2),
        lambda y: F.pad(y, (1, 2, 2, 1), mode="reflect"),
        lambda y: F.pad(y, (1, 2, 0, 1), value=0.5),
        lambda y: F.interpolate(y, scale_factor=2, mode="bilinear"),
        lambda y: F.interpolate(y, scale_factor=2),
        lambda y: pg.concat([y, pg.sin(y)], 1),
        lambda y: pg.concat([y[:, :, ::-1], y], 2),
        lambda y: y[:, :, 1:] * y[:, :, :-1],
        lambda y: y.mT + 1,
        lambda y: pg.softmax(y, 1),
        lambda y: (y.flatten(1) * 2).reshape(y.shape),
    ]
    chosen = rng.sample(steps, 2)

    def layers(x, w):
        return chosen[1](chosen[0](F.conv2d(x, w, padding=1)))

    return layers, [(2, 16, rng.randrange(12, 20), 16), (rng.choice([16, 34]), 16, 3, 3)]


def attention(rng):
    batch, shared, group = rng.choice([1, 2]), rng.choice([1, 3]), rng.choice([1, 1, 2])
    queries, keys = (rng.choice([1, 1, 3, 5, 9, 16, 17, 64, 70, 130, 300]) for _ in range(2))
    features, values = (rng.choice([4, 16, 24, 64, 80]) for _ in range(2))
    shapes = [
        (batch, queries, shared * group, features),
        (batch, keys, shared, features),
        (batch, keys, shared, values),
    ]
    numbers, mask = np.random.default_rng(rng.getrandbits(32)), None
    extent = rng.choice([(queries, keys), (batch, 1, 1, keys), (shared * group, queries, 1)])
    kind, is_causal = rng.choice(["none", "sparse", "band", "learned"]), rng.random() < 0.4
    if kind == "sparse":
        mask = numbers.random(extent) < rng.choice([0.1, 0.8])
    elif kind == "band":
        mask = abs(np.arange(queries)[:, None] - np.arange(keys)) < 20
    elif kind == "learned":
        shapes.append(extent)

    def attend(*operands):
        q, k, v = (x.swapaxes(1, 2) for x in operands[:3])
        bias = operands[3] if kind == "learned" else mask
        return F.scaled_dot_product_attention(q, k, v, bias, is_causal=is_causal, enable_gqa=True)

    return attend, shapes


def quantized(rng):
    rows, columns = rng.choice([1, 1, 2, 5, 16, 17, 70]), rng.choice([1, 3, 16, 33, 100, 300, 700])
    groups, numbers = (
        rng.choice([1, 3, 4, 5, 7, 18, 40]),
        np.random.default_rng(rng.getrandbits(32)),
    )
    kind, per_group = rng.choice([(np.int8, 32), (np.uint8, 16)])
    integers = pg.tensor(numbers.integers(256, size=(columns, groups * per_group)).astype(kind))
    scales = pg.tensor(numbers.standard_normal((columns, groups)) / 64).astype("bfloat16")
    scales = scales.astype(rng.choice(["bfloat16", "bfloat16", "float16", "float32"]))
    multiply = pg.extend.get_op("quantized_matmul")
    # Errors go by the largest result. Where there are few they may all cancel, so one is typical.
    spread = (74 if kind is np.int8 else 4.6) * (32 * groups) ** 0.5 / 64

    def layer(x):
        return F.pad(multiply(x, integers, scales, transposed=True), (0, 1), value=spread)

    return layer, [(rows, 32 * groups)]


KINDS = product, convolution, attention, after_convolution, product, convolution, wide_convolution
KINDS += (quantized,)


def check(seed, threads, resizes=0, dtype=None):
    """Raise unless the layer of this seed has the right value and gradients when compiled.

    With `resizes`, it is called so many more times, each with other lengths for the same few axes.
    """
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    layer, shapes = kind(rng)
    dtype = dtype or rng.choice(
        ["float32"] * 4 + ["float64", "float16", "bfloat16", "autocast"] * 2
    )
    if kind is after_convolution:  # a maximum may be another element in another precision
        dtype = "float64"

    # With `weights`, all operands but the first are tensors that the jitted function closes over.
    weights = [pg.zeros(()) for _ in shapes[1:]] if rng.random() < 0.3 else []

    def with_gradients(*operands):
        with pg.autocast(enabled=dtype == "autocast"):
            out, pull = pg.vjp(layer, *operands)
        cotangent = pg.arange(out.size).reshape(out.shape) * 37 % 11 - 5
        return out, *pull(cotangent.astype(out.dtype))

    jitted = pg.jit(lambda *operands: with_gradients(*operands, *weights))
    lengths = sorted({*itertools.chain(*shapes)} - {1})
    changing = rng.sample(lengths, min(2, len(lengths)))
    for number in range(1 + resizes):
        new = {n: max(n + rng.choice([-3, -2, -1, 1, 2, 4, 7]), 2) for n in changing if number}
        sized = [[new.get(n, n) for n in shape] for shape in shapes]
        operands = [pg.tensor(numbers.standard_normal(shape)) for shape in sized]
        operands = [x.astype("float32" if dtype == "autocast" else dtype) for x in operands]
        held = [x.astype("bfloat16") if dtype == "autocast" else x for x in operands]
        try:
            with on_numpy_s_kernels():
                expected = with_gradients(*(x.astype("float64") for x in held))
        except ValueError:
            if not number:
                raise
            changing = rng.sample(lengths, 1)  # the layer does not fit those
            continue
        _internal.assign(zip(weights, operands[1:], strict=False))
        with compiling_for(threads):
            actual = jitted(*operands[: len(operands) - len(weights)])
        compare(actual, expected, kind, dtype, f"seed {seed}, shapes {sized}")


def compare(actual, expected, kind, dtype, case):
    """Under autocast, `expected` is for rounded operands. Only attention rounds anything more."""
    tolerance = TOLERANCES["bfloat16" if dtype == "autocast" and kind is attention else dtype]
    if kind is quantized and dtype in ("float32", "autocast"):
        tolerance = max(tolerance, QUANTIZED_TOLERANCE)
    largest = max(1, *(abs(x).max().item() for x in expected[1:]))
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        size = largest if number and kind is attention else max(1, abs(wanted).max().item())
        np.testing.assert_allclose(
            found.astype("float64").numpy(),
            wanted.numpy(),
            rtol=0,
            atol=tolerance * size,
            err_msg=f"{case}: result {number} of {kind.__name__} on {dtype}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--threads", type=int, nargs="+", default=THREADS)
    parser.add_argument("--resizes", type=int, default=4, help="more calls, at other sizes")
    parser.add_argument("--dtype", choices=list(TOLERANCES), help="by default, each in its turn")
    options, failures = parser.parse_args(), 0
    for seed in range(options.first, options.first + options.count):
        try:
            check(
                seed, options.threads[seed % len(options.threads)], options.resizes, options.dtype
            )
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error!r:.400}", flush=True)
    print(f"{options.count} layers, {failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
