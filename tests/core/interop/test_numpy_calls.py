"""Each expression runs on NumPy arrays and on tensors, and the two must agree."""

import ast
import inspect

import numpy as np
import pytest
import scipy.special

import plugrad as pg
from plugrad.interop.functions import FUNCTIONS
from plugrad.interop.ufuncs import UFUNCS

rng = np.random.default_rng(0)
VARIABLES = {
    "s": np.array(0.7),
    "u": rng.uniform(0.1, 0.9, 3),
    "v": rng.normal(size=3),
    "w": rng.normal(size=6),
    "m": rng.normal(size=(2, 3)),
    "q": rng.normal(size=(3, 3)) + 4 * np.eye(3),
    "t": rng.normal(size=(2, 3, 4)),
}
CONSTANTS = {
    "np": np,
    "la": np.linalg,
    "fft": np.fft,
    "sp": scipy.special,
    "A": rng.normal(size=(4, 3)),
    "grid": np.array([-1.5, -0.4, 0, 0.3, 1, 1.2]),
    "mask": np.array([True, False, True]),
    "gaps": np.array([[0, np.nan, 0], [0, 0, 0], [np.nan, 0, 0]]),
    "windows": np.lib.stride_tricks.sliding_window_view,
    "filled": lambda a, *rest: [copy := a * 1, np.fill_diagonal(copy, *rest)][0],
    "holes": np.array([np.nan, 1, -np.inf]),
}


def each(names, template):
    return "; ".join(template.replace("@", name) for name in names.split())


FAMILIES = {
    "unary": each(
        """abs acos asin asinh atan atanh cbrt ceil conj cos cosh deg2rad degrees exp exp2 expm1
        fabs fix floor isfinite isinf isnan isneginf isposinf isreal iscomplex log log10 log1p log2
        logical_not negative positive rad2deg radians reciprocal rint sign signbit sin sinc sinh
        sqrt square tan tanh trunc real imag real_if_close copy""",
        "np.@(u - 0.05)",
    ),
    "binary": each(
        """add atan2 copysign divide divmod equal floor_divide fmax fmin fmod greater greater_equal
        hypot less less_equal logaddexp logaddexp2 logical_and logical_or logical_xor maximum
        minimum multiply not_equal remainder subtract isclose allclose array_equal array_equiv""",
        "np.@(m, v); np.@(A, v)",
    ),
    "scipy": each(
        """digamma entr erf erfc erfinv expit expm1 gammaln log1p log_expit log_ndtr logit ndtr
        ndtri""",
        "sp.@(u)",
    )
    + "; sp.xlogy(v, u); sp.xlog1py(2, u)",
    "elementwise": """
        np.acosh(1 + u); np.power(u, v); np.power(2, v); np.float_power(u, 2); np.cbrt(-u)
        np.heaviside(v, 0.5); np.fmax(v, holes); np.fmin(-holes, v); np.fmax(v, [0, 1, 2])
        np.angle(v + 1j * u); np.angle(v + 1j * u, deg=True); np.imag(v * 1j); np.conj(v + 1j * u)
        np.sinc(v - v[0]); np.nan_to_num(v + holes, neginf=2.0); np.real_if_close(v + 0j)
        np.round(v, 1); np.around(v, decimals=1); np.clip(v, -0.2, u); np.clip(a=v, max=0.1)
        np.clip(A, None, s); np.where(mask, m, 0); np.where(v > 0); np.where(u, v, 1)
        np.select([v > 0, mask], [v, u], 3); np.astype(v, complex); np.add(v, 1, dtype=complex)
        np.divide(u, v, out=np.zeros_like(u), where=mask); np.multiply.outer(m, v)
        np.iscomplexobj(v); np.isrealobj(v); np.shape(m); np.ndim(m); np.size(m, 1)
    """,
    "shapes": """
        np.reshape(t, (4, -1)); np.reshape(t, shape=(6, 4), order="F"); np.ravel(m, "F")
        np.transpose(t); np.transpose(t, axes=(1, 2, 0)); np.swapaxes(t, 0, 2); np.squeeze(m[:1])
        np.moveaxis(t, source=0, destination=-1); np.rollaxis(t, 2); np.rollaxis(t, 0, 3)
        np.rollaxis(t, 0, -1); np.expand_dims(m, (0, 2)); np.broadcast_to(v, shape=(2, 3))
        np.broadcast_arrays(m, v); np.matrix_transpose(t); np.meshgrid(v, grid, indexing="ij")
        np.atleast_1d(s); np.atleast_2d(v, s); np.atleast_3d(s, v, m, t); np.flip(t, (0, 2))
        np.fliplr(m); np.flipud(m); np.rot90(m); np.rot90(t, 2); np.rot90(t, -1, (2, 1))
        np.roll(m, 1); np.roll(t, (1, -2), (0, 2)); np.repeat(m, 2); np.repeat(m, [1, 0, 2], 1)
        np.tile(v, 2); np.tile(m, reps=(2, 1, 2)); np.pad(m, 1); np.pad(v, (2, 1), "reflect")
        np.pad(v, 1, constant_values=2.0); np.tril(q); np.triu(t, 1); np.tril(v); np.diag(v, -1)
        np.diag(v, 2); np.diag(m, 1); np.diagflat(m); np.diagonal(t, -1, 2, 1); np.diagonal(m, 5)
        np.zeros_like(m); np.ones_like(m, int); np.full_like(m, s, shape=2)
        np.full((2, 3), s, like=v); np.array([[s, 1], [2, s]], like=v); np.asarray([s], like=v)
        np.zeros(2, like=v); np.ones((2, 1), int, like=v); np.array([1, 2], ndmin=2, like=v)
        np.linspace(s, 2, 4); np.linspace(0, v, 4, False, True, axis=1)
    """,
    "joining": """
        np.concatenate([m, A]); np.concatenate((m, v), None); np.concatenate([m, m], axis=1)
        np.stack([u, v], -1); np.vstack([m, v]); np.hstack([s, v, 1]); np.hstack([m, m])
        np.dstack([m, m]); np.column_stack([v, q]); np.append(v, s); np.append(m, A, 0)
        np.block([[q, m.T], [v, s, 1]]); np.unstack(m, axis=1); np.split(w, 3)
        np.split(t, [1, 3], axis=2); np.array_split(w, 4); np.vsplit(m, 2); np.hsplit(w, [2])
        np.hsplit(m, 3); np.dsplit(t, 2); np.take(m, [2, 0], 1); np.take(m, indices=4)
        np.take_along_axis(m, np.argsort(m), 1); np.compress(mask, m, 1); np.delete(m, 1, 1)
        np.nonzero(m > 0); np.flatnonzero(m > 0); np.argwhere(m > 0)
    """,
    "reductions": each(
        "sum prod mean var std max amax min amin ptp median nansum nanmean average all any",
        "np.@(m); np.@(t, (0, 2), keepdims=True)",
    )
    + "; "
    + each("cumsum cumprod argmax argmin sort argsort", "np.@(m); np.@(a=m, axis=0)"),
    "statistics": """
        np.sum(m, 1, None, None, True); np.sum(m, where=mask, initial=2); np.prod(m, 1, where=mask)
        np.max(m, 1, initial=0, where=mask); np.mean(m, 1, where=mask); np.var(m, 1, ddof=1)
        np.std(m, correction=1); np.nanmean(v + holes * 0); np.average(t, 1, u); np.median(w[1:])
        np.average(v, weights=u); np.cov(m); np.cov(u, v, bias=True); np.corrcoef(m.T, rowvar=False)
        np.sort(m, None); np.partition(w, 2)[2]; np.argpartition(w, 2)[2]; np.count_nonzero(m > 0)
        np.searchsorted(grid, v); np.cumulative_sum(v, include_initial=True); np.cumulative_prod(v)
        np.add.reduce(m); np.multiply.reduce(m, 1); np.maximum.reduce(m, None); np.minimum.reduce(m)
        np.logaddexp.reduce(m); np.add.accumulate(m); np.multiply.accumulate(m, axis=1)
    """,
    "calculus": """
        np.diff(w, 2); np.diff(m, axis=0, prepend=0, append=m); np.gradient(w); np.gradient(m, s)
        np.gradient(w, grid, edge_order=2); np.gradient(t, 2, axis=1); np.gradient(m, 2, u)
        np.trapezoid(w, grid); np.trapezoid(t, u, axis=1); np.trapezoid(m, dx=s)
        np.interp(3 * v, grid, w); np.interp(grid, np.sort(v), u, left=s); np.interp(v, [0], [1])
        np.convolve(v, w); np.convolve(w, v[:2], "same"); np.convolve(grid, v, mode="valid")
        np.polyval(v, m); np.polyval([1, 2], s)
    """,
    "missing": each(
        "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian nanargmax nanargmin",
        "np.@(q + gaps); np.@(q + gaps, axis=1, keepdims=True)",
    )
    + """
        np.nancumsum(q + gaps); np.nancumprod(q + gaps, 1); np.nanvar(q + gaps, 1, ddof=1)
        np.nanquantile(q + gaps, u, 1); np.nanpercentile(q + gaps, 30)
    """,
    "quantiles": """
        np.quantile(w, s); np.quantile(t, u, (0, 2), keepdims=True); np.quantile(w, [0, 1])
        np.percentile(m, [[25], [60]], axis=1); np.quantile(q + gaps, 0.4, 1)[1]
    """,
    "placing": """
        np.bincount([3, 0, 3, 1, 0, 3], w); np.bincount(np.argsort(w) // 2, w, minlength=4)
        np.insert(w, 2, s); np.insert(m, 1, v, axis=0); np.insert(m, [0, 2, 2], v, 1)
        np.insert(A, slice(1, 3), s); filled(q, v); filled(t[0], v[:2]); filled(t[0].T, s, True)
        np.piecewise(w, [w < 0, w > 0.5], [np.sin, np.sqrt, s]); np.piecewise(s, s > 0, [np.exp])
        np.piecewise(m, [m > 0], [lambda x, a, b: a * np.log(x) + b], 2, b=s)
        windows(w, 3); windows(t, (2, 2), axis=(-1, 1)); windows(m, (1, 2))
    """,
    "polynomials": """
        np.vander(v); np.vander(v * mask, 4, True); np.polyfit(w, w**3, 2); np.polyfit(grid, w, 1)
        np.polyfit(v, m.T, 1, w=u); np.polyfit(grid, w, 2, cov=True)
        np.polyfit(v, m.T, 1, cov="unscaled"); np.polyfit(w, grid, 2, full=True)[1]
        np.correlate(w, v); np.correlate(v[:2] + 1j, w + 2j, "same"); np.correlate(v, w, "full")
        np.correlate(w, v[:2], "same"); np.correlate(np.tile(w, 20), np.tile(v, 13) * s)
    """,
    "products": """
        np.dot(A, v); np.dot(s, m); np.dot(m, t); np.dot(t, A); np.dot(u, v); np.matmul(A, q)
        np.inner(m, A); np.inner(s, v); np.outer(m, v); np.vdot(v + 1j * u, u); np.vecdot(m, v)
        np.kron(m, v); np.kron(A, q); np.cross(m, v); np.cross(q, v, axisa=0, axisc=0)
        np.trace(q); np.trace(t, 1, 1, 2)
        np.tensordot(m, t); np.tensordot(t, A, axes=([2, 1], [0, 1])); la.multi_dot([A, q, v])
        np.einsum("ij,kj", m, A, optimize=True); np.einsum(t, [..., 0, 1], A, [1, 0], [...])
        np.einsum(m, [30, 1]); la.outer(u, v); la.cross(u, v); la.trace(q); la.diagonal(q)
        la.matmul(m, q); la.vecdot(m, v); la.tensordot(m, q, axes=1); la.matrix_transpose(m)
    """,
    "linalg": """
        la.inv(q); la.det(q); la.slogdet(q); la.solve(q, v); la.solve(a=q, b=A.T); la.pinv(m)
        la.cholesky(q); la.cholesky(q, upper=True); la.eigh(q)[0]; la.eigh(q, "U")[1] ** 2
        la.eigvalsh(q); np.sort(la.eig(q)[0].real); np.abs(la.eig(q)[1]).sum(1)
        np.abs(la.eigvals(q)).sum(); la.svd(m, compute_uv=False); la.svd(m, False)[2] ** 2
        la.svd(q).U ** 2; la.svdvals(m); la.qr(m.T).Q ** 2; la.qr(q, "r") ** 2; la.cond(q)
        la.norm(t); la.norm(v, 3); la.norm(m, "nuc"); la.norm(t, None, 1, True); la.norm(m, 1)
        la.vector_norm(m, axis=0); la.matrix_norm(m); la.matrix_power(q, -2); la.matrix_rank(m)
        la.lstsq(m.T, v)[0]; la.lstsq(A, t[0, 0], rcond=None)[:2]
    """,
    "fft": each("fft ifft rfft irfft hfft ihfft", "fft.@(w); fft.@(m, 4, 0, 'ortho')")
    + "; "
    + each("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", "fft.@(t); fft.@(t, (2, 4), (0, 1))")
    + "; fft.fftshift(m); fft.ifftshift(m, axes=1)",
}
EXPRESSIONS = {
    family: [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]
    for family, text in FAMILIES.items()
}
EVERY = [expression for family in EXPRESSIONS.values() for expression in family]
SLOW_TO_COMPILE = ("missing", "quantiles", "placing", "polynomials")
# These read their operands' values, to choose a shape or a dtype or to give a Python bool.
UNTRACEABLE = ("nonzero(m", "where(v > 0)", "argwhere", "allclose", "array_eq", "close(v + 0j")


def evaluate(expression, variables):
    """The expression's results, as a flat list."""
    with np.errstate(invalid="ignore"):
        result = eval(expression, {**CONSTANTS, **variables})
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_same(results, expected, backend, expression):
    for result, reference in zip(results, expected, strict=True):
        if isinstance(result, pg.Tensor):
            assert result.backend == backend, expression
            result = result.detach().numpy()
        else:
            assert type(result) in (bool, int), expression
        np.testing.assert_allclose(result, reference, 1e-10, 1e-12, err_msg=expression, strict=True)


@pytest.mark.parametrize("expression", EVERY)
def test_values_and_gradients(expression):
    tensors = {name: pg.tensor(x, requires_grad=True) for name, x in VARIABLES.items()}
    results, expected = evaluate(expression, tensors), evaluate(expression, VARIABLES)
    assert_same(results, expected, "numpy", expression)

    rng = np.random.default_rng(1)
    weights = [rng.normal(size=np.shape(x)) * (1 + 0.5j) for x in expected]
    direction = {name: rng.normal(size=x.shape) for name, x in VARIABLES.items()}

    def score(results):
        return sum((x * weight).sum().real for x, weight in zip(results, weights, strict=True))

    def moved(step):
        point = {name: x + step * direction[name] for name, x in VARIABLES.items()}
        return score(evaluate(expression, point))

    if getattr(total := score(results), "requires_grad", False):
        total.backward()
    grads = {name: x.grad.numpy() for name, x in tensors.items() if x.grad is not None}
    slope = sum((grad * direction[name]).sum() for name, grad in grads.items())
    assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.filterwarnings("ignore:.*runs on the host")
@pytest.mark.parametrize(
    "family",
    [pytest.param(f, marks=[pytest.mark.extended] * (f in SLOW_TO_COMPILE)) for f in EXPRESSIONS],
)
@pytest.mark.parametrize(
    "backend", [pytest.param("numpy", marks=pytest.mark.extended), "jax", "cupy"], indirect=True
)
@pytest.mark.on_jax("extended")
def test_calls_compile_and_stay_on_the_backend_of_their_tensors(backend, family):
    expressions = [e for e in EXPRESSIONS[family] if not any(x in e for x in UNTRACEABLE)]
    tensors = {name: pg.tensor(x) for name, x in VARIABLES.items()}
    with pg.use_backend("numpy"):
        results = pg.jit(lambda tensors: [evaluate(e, tensors) for e in expressions])(tensors)
    for expression, result in zip(expressions, results, strict=True):
        assert_same(result, evaluate(expression, VARIABLES), backend, expression)


def test_cross_takes_plane_vectors_as_numpy_did_before_2_5(backend, maybe_jit):
    u, v = VARIABLES["u"], VARIABLES["v"]
    flat = np.array([1, 1, 0])

    def products(a):
        return np.cross(a, v), np.cross(a, v[:2])

    values = maybe_jit(products)(pg.tensor(u[:2]))
    assert_same(values, [np.cross(u * flat, v), np.cross(u * flat, v * flat)[2]], backend, "values")
    slopes = maybe_jit(pg.jacrev(products))(pg.tensor(u[:2]))
    assert_same(slopes, [np.cross(np.eye(2, 3), v).T, np.array([v[1], -v[0]])], backend, "slopes")


def test_all_that_autograd_differentiates_is_supported_and_tested():
    anp = pytest.importorskip("autograd.numpy")
    from autograd.core import primitive_jvps, primitive_vjps

    def is_rewritten(function):  # in terms of those that have rules
        in_wrapper = inspect.isfunction(function) and not hasattr(function, "fun")
        return in_wrapper and function.__module__ == "autograd.numpy.numpy_wrapper"

    theirs = {
        getattr(module, name)
        for module, wrapped in [(np, anp), (np.linalg, anp.linalg), (np.fft, anp.fft)]
        for name, function in vars(wrapped).items()
        if callable(function) and not name.startswith("_") and hasattr(module, name)
        if function in primitive_vjps or function in primitive_jvps or is_rewritten(function)
    }
    theirs.discard(getattr(np, "row_stack", None))  # deprecated; it calls vstack
    tested = {
        getattr(CONSTANTS[node.func.value.id], node.func.attr)
        for node in ast.walk(ast.parse("\n".join(EVERY)))
        if isinstance(node, ast.Call) and isinstance(getattr(node.func, "value", None), ast.Name)
    }
    assert len(theirs) > 120
    assert theirs <= {*FUNCTIONS, *UFUNCS}
    assert theirs <= tested


def test_a_piece_that_looks_at_other_elements_is_right_or_refused(backend):
    def centered(x):
        return np.piecewise(x, [x > 0], [lambda part: part - part.mean(), 0])

    x = np.array([-6.0, 1.0, 2.0])
    assert centered(pg.tensor(x)).tolist() == centered(x).tolist()
    with pytest.raises(ValueError, match="must be elementwise"):
        pg.jit(centered)(pg.tensor(x))
