"""The table against PyTorch, on the samples that PyTorch tests its own ops with."""

import collections
import random

import numpy as np
import pytest

import plugrad as pg

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

PARTS = 8
HALVES = ("float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "bool")
KINDS = ("float64", "strided", "errors", *HALVES, *INTEGERS)

# Of these, only shapes and dtypes are compared, as of any call that draws random numbers.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty"}
UNINITIALISED |= {"new_empty_strided"}

# Their values are compared. PyTorch's gradient disagrees with finite differences.
WRONG_GRADIENTS = {"as_strided_scatter"}

# Where we do differ. Each fault of these ops is printed with its cause, and fails no test.
DIFFERENCES = {
    ("strided", "resize_"): "PyTorch's shows the memory between the elements",
    ("strided", "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"): (
        "PyTorch's reads the memory between the elements of the last axis"
    ),
}


def without_signs(u, s, vh):
    """Singular vectors are unique only up to signs, and those past the rank not even so."""
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return s, (u * s[..., None, :]) @ vh


def has_ties(x):
    return len(set(x.flatten().tolist())) < x.numel()


def without_ties(found, x):
    """Of equal elements any may be named, so indices count only where no two are equal."""
    if torch.is_tensor(found) or not has_ties(x):
        return found
    return found[0], torch.zeros_like(found[1])


# What is unique about results that are not.
INVARIANTS = {
    "topk": without_ties,
    "kthvalue": without_ties,
    "median": without_ties,
    "nanmedian": without_ties,
    "linalg.svd": lambda found, x: without_signs(*found),
    "svd": lambda found, x: without_signs(found.U, found.S, found.V.mH),
    "linalg.eigh": lambda found, x: (found.eigenvalues, found.eigenvectors.abs()),
}


def off_poles(x):
    """At a negative integer `polygamma` is infinite, and PyTorch gives its rounding error."""
    return x.abs() if x.dtype.is_signed and not x.is_floating_point() else x


# PyTorch's values or gradients hold only for inputs of a certain form, which this gives them.
PREPARATIONS = {
    "nn.functional.ctc_loss": lambda x: x.log_softmax(-1),
    "linalg.pinv.hermitian": lambda x: x + x.mH,
    "special.polygamma.special_polygamma_n_0": off_poles,
    **{f"polygamma.polygamma_n_{order}": off_poles for order in range(5)},
}


@pytest.fixture(scope="module")
def ops():
    pytest.importorskip("expecttest")
    from torch.testing._internal import common_methods_invocations as module

    from plugrad.nn.torch_import import versions

    versions.require_known_hooks()
    with pytest.MonkeyPatch.context() as patch:  # an imported module may not seed PyTorch
        patch.setattr(module, "wrapper_set_seed", lambda op, *args, **named: op(*args, **named))
        yield module.op_db


def scattered(x):
    """The same values, with gaps between them and with their axes reversed in memory."""
    axes = list(reversed(range(x.ndim)))
    turned = x.permute(axes)
    return torch.stack([torch.zeros_like(turned), turned], -1)[..., 1].permute(axes)


def as_function(op, sample, is_strided):
    """The sample as a function from its tensors to a list, and the tensors."""
    from torch.utils._pytree import tree_flatten, tree_leaves

    options = sample.kwargs
    if op.name in ("sort", "argsort") and not sample.args and has_ties(sample.input):
        options = options | {"stable": True}  # or else equal elements may come in any order
    leaves, structure = tree_flatten((sample.input, sample.args, options))

    def function(*tensors):
        remaining = map(scattered if is_strided else torch.clone, tensors)
        filled = [next(remaining) if torch.is_tensor(x) else x for x in leaves]
        x, args, kwargs = structure.unflatten(filled)
        x = PREPARATIONS[op.full_name](x) if op.full_name in PREPARATIONS else x
        found = op(x, *args, **kwargs)
        found = INVARIANTS[op.name](found, x) if op.name in INVARIANTS else found
        return tree_leaves(list(found) if isinstance(found, tuple) else found)

    return function, list(filter(torch.is_tensor, leaves))


def has_counterpart(x):
    """plugrad has no sparse layouts of PyTorch's, fewer dtypes, and at most 64 axes."""
    from plugrad.nn.torch_import.arrays import OUR_DTYPES

    if not torch.is_tensor(x):
        return True
    return x.layout == torch.strided and x.dtype in OUR_DTYPES and x.is_cpu and x.ndim <= 64


def array(x):
    from plugrad.nn.torch_import.arrays import as_array

    return as_array(x) if torch.is_tensor(x) else np.asarray(x)


def fresh(x):
    return x.detach().clone(memory_format=torch.contiguous_format).requires_grad_(x.requires_grad)


def assert_as_accurate(ours, theirs, exact):
    """Each element is within 4 ulps of PyTorch's, or errs no more than PyTorch's worst does."""
    limits = pg.finfo(theirs.dtype)
    ours, theirs, exact = (x.astype(np.float64) for x in (ours, theirs, exact))
    size = np.nan_to_num(abs(exact), posinf=0)
    ulps = 4 * float(limits.eps) * np.maximum(size, float(limits.smallest_normal))
    errors = abs(theirs - exact)
    worst = errors[np.isfinite(errors)].max(initial=0)
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    is_near = (abs(ours - theirs) <= ulps) | (abs(ours - exact) <= worst + ulps)
    is_rounded = ours == exact.astype(limits.dtype).astype(np.float64)
    bad = ~(is_same | is_rounded | is_near)
    assert not bad.any(), f"{ours[bad][:3]}, not {theirs[bad][:3]} or {exact[bad][:3]}"


def assert_close(ours, theirs, label):
    if theirs.dtype.kind in "fc":
        tolerance = 1e-7 if np.finfo(theirs.dtype).bits == 64 else 1e-5
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=label)


def compare_gradients(found, expected, ours, theirs):
    pairs = [(x, y) for x, y in zip(found, expected, strict=True) if getattr(y, "grad_fn", None)]
    weights = [torch.randn_like(y) for _, y in pairs]
    try:
        torch.autograd.backward([y for _, y in pairs], weights)
    except RuntimeError:  # PyTorch has no derivative to compare with
        return
    terms = [(x * array(w.conj())).sum() for (x, _), w in zip(pairs, weights, strict=True)]
    if terms and (total := pg.real(sum(terms))).requires_grad:
        total.backward()
    for x, y in zip(ours, theirs, strict=True):
        if y.grad is not None:
            gradient = (pg.zeros_like(x) if x.grad is None else x.grad).numpy()
            defined = np.isfinite(array(y.grad))
            assert_close(gradient[defined], array(y.grad)[defined], "gradient")


def compare(op, sample, kind):
    """Whether the sample could be compared. It raises if we disagree."""
    from plugrad.nn.torch_import import crossing

    function, tensors = as_function(op, sample, kind == "strided")
    if not all(map(has_counterpart, tensors)):
        return False
    theirs, state = list(map(fresh, tensors)), torch.get_rng_state()
    ours = [pg.tensor(array(x).copy(), requires_grad=x.requires_grad) for x in theirs]
    try:
        expected = function(*theirs)
    except Exception as error:
        if kind != "errors":
            return False
        try:
            crossing.call(function, ours)
        except Exception:
            return True
        raise AssertionError(f"no error like: {error}") from None
    # An error that copies do not cause is about arguments that overlap in memory.
    if kind == "errors" or not all(map(has_counterpart, expected)):
        return False
    is_arbitrary = op.name in UNINITIALISED or not torch.equal(state, torch.get_rng_state())
    found = crossing.call(function, ours)
    for number, (x, y) in enumerate(zip(found, expected, strict=True)):
        x, y = x.numpy() if isinstance(x, pg.Tensor) else np.asarray(x), array(y)
        assert (x.shape, x.dtype) == (y.shape, y.dtype), f"result {number} is {x.dtype}{x.shape}"
        if is_arbitrary or x.tobytes() == y.tobytes():
            continue
        if y.dtype.name in HALVES:
            wide = [t.detach().double() if t.is_floating_point() else t for t in tensors]
            assert_as_accurate(x, y, array(function(*wide)[number]))
        else:
            assert_close(x, y, f"result {number}")
    if not is_arbitrary and op.name not in WRONG_GRADIENTS and any(x.requires_grad for x in theirs):
        compare_gradients(found, expected, ours, theirs)
    return True


def samples_of(op, kind):
    torch.manual_seed(0)
    if kind == "errors":
        return [x.sample_input for x in op.error_inputs("cpu")] if op.error_inputs_func else []
    dtype = torch.float64 if kind == "strided" else getattr(torch, kind)
    if dtype not in op.supported_dtypes("cpu"):
        return []
    tracks = dtype == torch.float64 and op.supports_autograd
    return list(op.sample_inputs("cpu", dtype, requires_grad=tracks))


def sweep(ops, kind, limit=None):
    """Compare up to `limit` samples of each op. Prints counts, and fails with each op's faults."""
    compared, faults = collections.Counter(), collections.defaultdict(list)
    for op in ops:
        samples = list(enumerate(samples_of(op, kind)))
        random.Random(0).shuffle(samples)
        for number, sample in samples[:limit]:
            try:
                compared[op.full_name] += compare(op, sample, kind)
            except Exception as error:
                text = " ".join(f"{type(error).__name__}: {error}".split())
                faults[op.full_name].append(f"sample {number}, {text[:300]}")
    print(f"{kind}: {len((+compared).keys() - faults)} ops agree, on {compared.total()} samples")
    for name in [name for name in faults if (kind, name) in DIFFERENCES]:
        print(f"{name} differs on {len(faults.pop(name))}: {DIFFERENCES[kind, name]}")
    report = [f"{kind} {name} ({len(texts)}): {texts[0]}" for name, texts in faults.items()]
    if report:
        pytest.fail("\n".join(report), pytrace=False)
    assert compared.total()


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("kind", KINDS)
def test_all_of_pytorchs_samples(ops, kind, part, quick_samples):
    sweep(ops[part::PARTS], kind)


@pytest.mark.extended
@pytest.mark.parametrize("kind", KINDS)
def test_some_of_pytorchs_samples(ops, kind, quick_samples):
    sweep(random.Random(kind).sample(ops, 40), kind, limit=2)


@pytest.mark.extended
def test_norms_and_singular_values_of_zero_matrices(ops, quick_samples):
    names = "linalg.norm.subgradients_at_zero", "linalg.svdvals"
    sweep([op for op in ops if op.full_name in names], "float64")


@pytest.mark.extended
def test_every_row_is_of_an_op():
    from plugrad.nn.torch_import.aten import TABLE

    def exists(key):
        name, _, overload = key.partition(".")
        return hasattr(getattr(torch.ops.aten, name, None), overload or "default")

    keys = [key for key in TABLE if not key.startswith(("plugrad.", "prims.", "transformers."))]
    assert [key for key in keys if not exists(key)] == []


def test_the_gradient_of_as_strided_scatter():
    from plugrad.nn.torch_import import calls

    def write(x, src):
        return calls.of(torch.ops.aten.as_strided_scatter.default)((x, src, [2], [3], 1), {})

    assert pg.gradcheck(write, (np.arange(6.0).reshape(2, 3), np.array([7.0, 8.0])))
