"""The conformance table's samples, in ONNX Runtime."""

import numpy as np
import pytest
import scipy.special

import plugrad as pg
from plugrad.backends.conformance.comparison import difference
from plugrad.backends.conformance.ops import probes_of
from plugrad.backends.conformance.probes import values
from plugrad.backends.conformance.table import rows_of, sample_families

FAMILIES = [family for family in sample_families() if family != "plugins"]
# ONNX has no factorization, no view of a float's bits, no call to the host and no network.
REFUSED = {
    "nextafter",
    "pure_callback",
    "sparse_solve",
    *(row.op for row in rows_of("distributed")),
}
REFUSED |= {row.op for row in rows_of("linalg")} - {"expm", "tilt", "unknown_slope"}
REAL_ONLY = {"pow", "sqrt", *(row.op for row in rows_of("transcendental"))} - {"exp", "tanh_slope"}


def is_expressible(probe):
    if any(x.dtype.kind == "c" for x in probe.operands):
        is_derived = probe.row.op == "tanh_slope" and probe.kind == "derivatives"  # through tanh
        if probe.row.op in REAL_ONLY or is_derived:
            return False
    return probe.row.op not in REFUSED or (probe.row.op, probe.kind) == ("det", "float32")


def passed(x):
    """ONNX Runtime's Python interface lacks bfloat16, and ONNX keeps complex numbers in pairs."""
    if x.dtype.kind == "c":
        return np.stack([x.real, x.imag], axis=-1)
    return x.astype(np.float32) if x.dtype == pg.bfloat16 else x


def check(probe, to_onnx):
    def widened(tensors):
        return [x.float() if x.dtype == pg.bfloat16 else x for x in tensors]

    def program(*inputs):
        pairs = zip(inputs, probe.operands, strict=True)
        return widened(probe.function(*(x.astype(given.dtype) for x, given in pairs)))

    model = to_onnx(program, *widened(map(pg.tensor, probe.operands)))
    for got, want in zip(model(*map(passed, probe.operands)), probe.expected, strict=True):
        if want.dtype.kind == "c":
            got = got.view(want.dtype)[..., 0]
        elif want.dtype == pg.bfloat16:
            got = got.astype(want.dtype)
        problem = difference(pg.tensor(got), want, probe.tolerance, probe.floor)
        assert not problem, f"{probe.row.op}, {probe.kind}: {problem}"


def all_probes(row):
    """Runtimes have other kernels for float32, so the edge cases run in that too."""
    yield from probes_of(row, frozenset())
    for case in row.edges if "float32" in row.narrow else ():
        wide = [x for x in case.operands if x.dtype == pg.float64]
        if wide and all((abs(x[np.isfinite(x)]) < 1e38).all() for x in wide):
            yield values(row, case, "float32", "edge values in float32")


def is_of_values(probe):
    return not probe.kind.startswith(("derivatives", "vmap", "non-contiguous", "large"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "of_values",
    [
        pytest.param(True, id="values", marks=pytest.mark.extended),
        pytest.param(False, id="the rest", marks=pytest.mark.slow),
    ],
)
def test_every_sample(family, of_values, to_onnx):
    for probe in (probe for row in rows_of(family) for probe in all_probes(row)):
        if is_of_values(probe) == of_values and is_expressible(probe):
            check(probe, to_onnx)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_sample_runs_or_is_refused(family, to_onnx):
    for probe in (values(row, case) for row in rows_of(family) for case in row.cases[:1]):
        if is_expressible(probe):
            check(probe, to_onnx)
        else:
            with pytest.raises(pg.ExportError, match="ONNX has no such operator"):
                check(probe, to_onnx)


SIZES = np.geomspace(1e-30, 1e30, 601)
LINE = np.concatenate([SIZES, -SIZES, np.linspace(-30, 30, 1201)])
UNIT = np.concatenate([SIZES[:300], 1 - SIZES[240:300], np.linspace(0.001, 0.999, 499)])
# Beside the roots of gammaln and digamma, from 1 to 2, only the absolute error is small.
POSITIVE = np.concatenate([SIZES[:300], SIZES[304:], np.linspace(2.1, 30, 280)])
NEGATIVE = np.linspace(-20, -2, 19) + 0.25
FORMULAS = {
    **dict.fromkeys(["expm1", "atan", "sinh", "cosh", "asinh", "erf", "erfc"], LINE),
    **dict.fromkeys(["asin", "acos", "atanh", "erfinv", "tan"], np.concatenate([UNIT, -UNIT])),
    "log1p": np.concatenate([SIZES, -UNIT]),
    "acosh": 1 + SIZES,
    "ndtri": UNIT,
    "digamma": np.concatenate([POSITIVE, NEGATIVE]),
    "gammaln": np.concatenate([POSITIVE, NEGATIVE]),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_formulas_keep_their_relative_accuracy(dtype, tolerance, to_onnx):
    inputs = {name: x.astype(dtype) for name, x in FORMULAS.items()}
    model = to_onnx(lambda xs: {k: pg.extend.get_op(k)(x) for k, x in xs.items()}, inputs)
    results = model(**{f"xs.{name}": x for name, x in inputs.items()})
    for port, got in zip(model.graph.output, results, strict=True):
        reference = getattr(np, port.name, None) or getattr(scipy.special, port.name)
        with np.errstate(over="ignore"):
            want = reference(inputs[port.name].astype(float)).astype(dtype)
        np.testing.assert_allclose(got, want, tolerance, np.finfo(dtype).tiny, err_msg=port.name)
