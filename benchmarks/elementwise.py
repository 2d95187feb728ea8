"""Every elementwise function of floats and every activation, alone on a large array."""

import math
import time

import numpy as np

LINE, POSITIVE, FRACTION, ABOVE_ONE = (-6, 6), (0.01, 20), (0.01, 0.99), (1.01, 20)


def _calls(module, names, *ranges):
    arguments = ", ".join("xy"[: len(ranges)])
    prefix = "" if module == "pg" else f"{module}."
    return {prefix + name: (f"{module}.{name}({arguments})", ranges) for name in names.split()}


# An expression in x and y, and the range that each of them is drawn from.
FUNCTIONS = {
    **_calls("pg", "abs negative sign signbit square reciprocal ceil floor round trunc", LINE),
    **_calls("pg", "isfinite isinf isnan nan_to_num relu sigmoid", LINE),
    **_calls("pg", "exp expm1 sin cos tan sinh cosh tanh atan asinh", LINE),
    **_calls("pg", "sqrt log log1p log2 log10", POSITIVE),
    **_calls("pg", "asin acos atanh", (-0.99, 0.99)),
    **_calls("pg", "acosh", ABOVE_ONE),
    **_calls("pg", "add subtract multiply divide floor_divide remainder", LINE, LINE),
    **_calls("pg", "maximum minimum equal less copysign nextafter", LINE, LINE),
    **_calls("pg", "atan2 hypot logaddexp", LINE, LINE),
    **_calls("pg", "pow", POSITIVE, LINE),
    **_calls("special", "erf erfc ndtr log_ndtr", LINE),
    **_calls("special", "gammaln digamma", POSITIVE),
    **_calls("special", "erfinv ndtri logit", FRACTION),
    **_calls("special", "xlogy xlog1py", LINE, POSITIVE),
    **_calls("F", "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid", LINE),
    **_calls("F", "mish relu6 selu silu softplus softsign", LINE),
    "F.gelu tanh": ("F.gelu(x, 'tanh')", [LINE]),
    "F.prelu": ("F.prelu(x, x[:1])", [LINE]),
    "F.glu": ("F.glu(x[: len(x) // 2 * 2])", [LINE]),
    "F.softmax": ("F.softmax(x)", [LINE]),
    "F.log_softmax": ("F.log_softmax(x)", [LINE]),
    "clip": ("pg.clip(x, -1, 1)", [LINE]),
    "where": ("pg.where(x > 0, x, y)", [LINE, LINE]),
    "log(1+exp(x))": ("pg.log(1 + pg.exp(x))", [LINE]),
    "tanh(x)*2+x": ("pg.tanh(x) * 2 + x", [LINE]),
}


def build(name, dtype, size):
    """The function, not compiled, and its arguments."""
    import plugrad as pg
    from plugrad import nn, special

    expression, ranges = FUNCTIONS[name]
    modules = {"pg": pg, "special": special, "F": nn.functional}
    rng = np.random.default_rng(0)
    arguments = [pg.tensor(rng.uniform(*ends, size).astype(dtype)) for ends in ranges]
    return eval(f"lambda x, y=None: {expression}", modules), arguments


def jit_and_eager(name, dtype, size, seconds=0.05):
    """The best time of each. Neither includes compiling."""
    import plugrad as pg

    eager, arguments = build(name, dtype, size)
    best = {pg.jit(eager): math.inf, eager: math.inf}
    for function in best:
        function(*arguments)
    turns, end = 0, time.perf_counter() + seconds
    while turns < 3 or time.perf_counter() < end:
        turns += 1
        for function in best:
            start = time.perf_counter()
            function(*arguments)
            best[function] = min(best[function], time.perf_counter() - start)
    return list(best.values())
