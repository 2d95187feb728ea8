"""The table against PyTorch, on the samples that PyTorch tests its own ops with."""

import numpy as np
import pytest

import plugrad as pg

torch = pytest.importorskip("torch")

SAMPLES_PER_OP = 3
# Their results are random or uninitialised, or are unique only up to signs.
NOT_COMPARABLE = ("empty", "svd", "linalg.eigh", "lowrank")
NOT_FLOAT64 = ("bfloat16", "chalf")
OUTSIDE_THE_INPUT = ("as_strided.partial_views",)  # they read memory that no argument covers
# Sizes that contradict the scale factors; a gradient that finite differences contradict; matrices
# that are not Hermitian, so that PyTorch's value and gradient are of different ones.
INCONSISTENT = ("_upsample_bilinear2d_aa", "as_strided_scatter", "linalg.pinv.hermitian")
NOT_FOR_MODELS = ("masked.", "sparse", "jiterator", "signal.", "special.")
LEFT_OUT = NOT_COMPARABLE + NOT_FLOAT64 + OUTSIDE_THE_INPUT + INCONSISTENT + NOT_FOR_MODELS


def traced(op, sample):
    """The sample as a function of its tensors, its graph, and the tensors."""
    from torch._subclasses.functional_tensor import dispatch_functionalize
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._pytree import tree_flatten, tree_leaves

    from plugrad.nn.torch_import import decompositions

    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if torch.is_tensor(x)]

    def function(*tensors):
        remaining = iter(tensors)
        filled = [next(remaining) if torch.is_tensor(x) else x for x in leaves]
        x, args, kwargs = structure.unflatten(filled)
        return [y for y in tree_leaves(op(x, *args, **kwargs)) if torch.is_tensor(y)]

    tensors = [x.detach().contiguous().clone().requires_grad_(x.requires_grad) for x in tensors]
    trace = make_fx(dispatch_functionalize(function), decompositions.for_compile(), "fake")
    return function, trace(*[x.detach() for x in tensors]).graph, tensors


def compare(function, program, tensors):
    ours = [pg.tensor(x.numpy(force=True), requires_grad=x.requires_grad) for x in tensors]
    found, expected = program(*ours), function(*tensors)
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x.numpy(), y.numpy(force=True), 1e-6, 1e-6, strict=True)
    pairs = [(x, y) for x, y in zip(found, expected, strict=True) if y.requires_grad]
    for x, y in pairs:
        weights = torch.randn_like(y)
        (y * weights).sum().real.backward(retain_graph=True)
        if x.requires_grad:
            pg.real((x * weights.numpy()).sum()).backward(retain_graph=True)
    for x, y in zip(ours, tensors, strict=True):
        if y.grad is not None:
            gradient = (pg.zeros_like(x) if x.grad is None else x.grad).numpy()
            defined = np.isfinite(theirs := y.grad.numpy(force=True))
            np.testing.assert_allclose(
                gradient[defined], theirs[defined], 1e-6, 1e-6, err_msg="gradient"
            )


def outcome(op):
    """None if PyTorch cannot trace the op, "refused" if the table lacks a part, or "agrees"."""
    from plugrad.nn.torch_import.program import Program

    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float64, requires_grad=op.supports_autograd))
    samples = [x for x in samples if not torch.is_tensor(x.input) or x.input.numel()]
    result = None
    for sample in samples[:: -max(len(samples) // SAMPLES_PER_OP, 1)][:SAMPLES_PER_OP]:
        try:
            function, graph, tensors = traced(op, sample)
        except Exception:
            continue
        tags = [tag for node in graph.nodes for tag in getattr(node.target, "tags", ())]
        if (
            torch.Tag.nondeterministic_seeded in tags
            or "wrapper_set_seed" in op.op.__code__.co_names
            if hasattr(op.op, "__code__")
            else torch.Tag.nondeterministic_seeded in tags
        ):
            continue
        try:
            program = Program.of(graph)
        except NotImplementedError:
            return "refused"
        compare(function, program, tensors)
        result = "agrees"
    return result


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_pytorchs_samples_agree_or_are_refused():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    outcomes, faults = {}, {}
    for op in op_db:
        name = op.full_name
        if torch.float64 in op.supported_dtypes("cpu") and not any(x in name for x in LEFT_OUT):
            try:
                outcomes[name] = outcome(op)
            except Exception as error:
                faults[name] = " ".join(str(error).split())[:200]
    refused = [name for name, result in outcomes.items() if result == "refused"]
    agreeing = list(outcomes.values()).count("agrees")
    print(f"{agreeing} agree; refused: {refused}")
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
    assert agreeing >= 500, refused


@pytest.mark.extended
def test_every_core_op_has_a_row_or_a_decomposition():
    from plugrad.nn.torch_import.aten import TABLE
    from plugrad.nn.torch_import.decompositions import for_compile, for_export, name_of

    ops = {}
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.startswith("aten::"):
            name, _, overload = qualified.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            ops[name_of(op)] = op
    assert [
        name
        for name in TABLE
        if name not in ops and not name.startswith(("plugrad.", "prims.", "transformers."))
    ] == []
    core = {op for op in ops.values() if torch.Tag.core in op.tags and not op._schema.is_mutable}
    lacking = {name_of(op) for op in core - for_export().keys() - for_compile().keys()}
    about_memory = {"sym_stride.int", "sym_storage_offset", "sym_is_contiguous"}
    assert lacking - TABLE.keys() - about_memory == set()


def test_the_gradient_of_as_strided_scatter():
    from plugrad.nn.torch_import.aten import TABLE

    def write(x, src):
        return TABLE["as_strided_scatter"].function(x, src, [2], [3], 1, order=[0, 1])

    x, src = np.arange(6.0).reshape(2, 3), np.array([7.0, 8.0])
    expected = torch.as_strided_scatter(torch.tensor(x), torch.tensor(src), [2], [3], 1)
    assert write(pg.tensor(x), pg.tensor(src)).tolist() == expected.tolist()
    assert pg.gradcheck(write, (x, src))
