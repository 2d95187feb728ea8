"""The samples that PyTorch tests its own `nn` with, in float64: results, gradients and buffers."""

import collections
import copy
import inspect
import warnings
from typing import NamedTuple

import numpy as np
import optree
import pytest

import plugrad as pg
from plugrad import nn
from plugrad.nn import functional as F
from plugrad.nn.functional.packing import PackedSequence

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # PyTorch's sample databases import it


class Sample(NamedTuple):
    name: str
    args: tuple
    kwargs: dict
    constructor: object = None
    training: bool = True


def function_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        dtypes = [d for d in (torch.float64, torch.complex128, torch.int64) if d in op.dtypes]
        if op.name.startswith("nn.functional.") and dtypes:
            name = op.name.split(".")[-1]
            plain = list(op.sample_inputs("cpu", dtypes[0]))
            taped = list(op.sample_inputs("cpu", dtypes[0], dtypes[0] != torch.int64))
            # A few functions have a shorter list of samples for their gradients.
            for s in taped if len(taped) >= len(plain) else plain + taped:
                args = (*s.args, s.input) if name.startswith("embedding") else (s.input, *s.args)
                yield Sample(name, args, s.kwargs)


def module_samples():
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        for training in (True, False) if info.train_and_eval_differ else (True,):
            torch.manual_seed(0)
            options = {"device": "cpu", "dtype": torch.float64, "requires_grad": True}
            for s in info.module_inputs_func(info, **options, training=training):
                call, name = s.forward_input, info.module_cls.__name__
                yield Sample(name, call.args, call.kwargs, s.constructor_input, training)


def is_tensor(x):
    return isinstance(x, torch.Tensor | pg.Tensor)


def tensors(tree):
    return [x for x in optree.tree_leaves(tree) if is_tensor(x)]


def ported(tree):
    """The same arguments for plugrad. A tensor that is passed twice stays one tensor."""
    made = {}

    def port(x):
        if isinstance(x, torch.nn.utils.rnn.PackedSequence):
            return PackedSequence(*map(port, x))
        if isinstance(x, torch.Tensor):
            fresh = pg.tensor(x.detach().numpy(), requires_grad=x.requires_grad)
            return made.setdefault(id(x), fresh)
        if isinstance(x, torch.dtype):
            return getattr(pg, str(x).removeprefix("torch."))
        if isinstance(x, torch.nn.TransformerEncoderLayer):
            return encoder_layer_like(x)
        if isinstance(x, torch.nn.PairwiseDistance):
            return nn.PairwiseDistance(x.norm, x.eps, x.keepdim)
        if inspect.isroutine(x) and getattr(torch.nn.functional, x.__name__, None) is x:
            return getattr(F, x.__name__)
        return tuple(x) if isinstance(x, torch.Size) else x

    whole = torch.nn.utils.rnn.PackedSequence | torch.Size
    return optree.tree_map(port, tree, is_leaf=lambda x: isinstance(x, whole))


def encoder_layer_like(layer):
    width, hidden = layer.linear1.in_features, layer.linear1.out_features
    return nn.TransformerEncoderLayer(
        *(width, layer.self_attn.num_heads, hidden, layer.dropout.p, ported(layer.activation)),
        *(layer.norm1.eps, layer.self_attn.batch_first, layer.norm_first),
        bias=layer.linear1.bias is not None,
    )


def callables(sample):
    """PyTorch's function or module, and ours with the same state."""
    if sample.constructor is None:
        return getattr(torch.nn.functional, sample.name), getattr(F, sample.name)
    args, kwargs = sample.constructor.args, sample.constructor.kwargs
    theirs = getattr(torch.nn, sample.name)(*args, **kwargs).double().train(sample.training)
    args, kwargs = ported((args, kwargs))
    ours = getattr(nn, sample.name)(*args, **kwargs).double().train(sample.training)
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    return theirs, ours


def observed(library, function, args, kwargs, gradients):
    """The results, the arguments and state afterwards, and perhaps the gradients, by name."""
    results = function(*args, **kwargs)
    if hasattr(results, "__getitem__") and not is_tensor(results):  # a packed sequence's data
        results = [x.data if hasattr(x, "batch_sizes") else x for x in results]
    found = {f"result {n}": x for n, x in enumerate(tensors(results))}
    inputs = {f"argument {n}": x for n, x in enumerate(tensors((args, kwargs)))}
    if hasattr(function, "state_dict"):
        inputs |= dict(function.named_parameters()) | dict(function.named_buffers())
    outputs = [x for x in found.values() if x.requires_grad]
    if gradients:
        weights = (np.cos(np.arange(np.prod(x.shape))).reshape(x.shape) for x in outputs)
        terms = (x * library.tensor(w) for x, w in zip(outputs, weights, strict=True))
        if outputs:
            sum(term.sum().real for term in terms).backward()
        for name, x in inputs.items():
            found[f"gradient of {name}"] = library.zeros_like(x) if x.grad is None else x.grad
    return {name: x.detach().numpy() for name, x in (found | inputs).items()}


def disagreement(sample, gradients):
    """What differs, or None."""
    if not hasattr(F if sample.constructor is None else nn, sample.name):
        return "absent"
    args, kwargs = copy.deepcopy(
        optree.tree_map(
            lambda x: x.detach().requires_grad_(x.requires_grad) if is_tensor(x) else x,
            (sample.args, sample.kwargs),
        )
    )
    our_arguments = ported((args, kwargs))
    try:
        theirs, ours = callables(sample)
        got = observed(pg, ours, *our_arguments, gradients)
    except (TypeError, ValueError, IndexError) as error:
        return f"refused: {error}"
    for name, want in observed(torch, theirs, args, kwargs, gradients).items():
        have = got.get(name)
        if have is None or (have.shape, have.dtype) != (want.shape, want.dtype):
            return f"{name} has another shape or dtype"
        if not np.allclose(have, want, rtol=1e-7, atol=1e-9, equal_nan=True):
            return f"{name} differs"
    return None


def argument(sample, name):
    function = getattr(torch.nn.functional, sample.name, None)
    if inspect.isfunction(function) and not sample.name.startswith("fractional"):
        return inspect.signature(function).bind(*sample.args, **sample.kwargs).arguments.get(name)
    return sample.kwargs.get(name)


def draws(sample):
    if sample.name.startswith("fractional"):
        return argument(sample, "_random_samples") is None
    if "dropout" in sample.name or sample.name == "rrelu":
        return argument(sample, "training") is not False
    return bool(argument(sample, "dropout_p"))


def words_in_the_manual(sample, problem):
    """What the manual's page on `nn` must say, if this is a known difference."""
    name, of_input = sample.name.lower(), problem == "gradient of argument 0 differs"
    if problem == "absent":
        return "`Lazy` layers" if name.startswith("lazy") else f"`{sample.name}`"
    if problem == "result 0 differs" and draws(sample):
        return "The same seed"
    if of_input and "unpool" in name:
        return "Unpooling to one place twice"
    if of_input and name.startswith("ctc"):
        return "The gradient of `ctc_loss`"
    if of_input and name.startswith("lppool") and sample.constructor.args[0] % 1:
        return "An element that no window covers"
    if problem.startswith("refused") and name == "silu" and sample.args[0].is_complex():
        return "complex `silu`"
    if problem.startswith("refused") and name == "batch_norm" and sample.args[0].ndim == 1:
        return "`batch_norm` of one axis"
    return None


@pytest.mark.parametrize(
    ("samples", "stride"),
    [
        pytest.param(module_samples, 16, marks=pytest.mark.extended),
        pytest.param(module_samples, 1, marks=pytest.mark.slow),
        pytest.param(function_samples, 1, marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("quick_samples")
def test_samples_agree_or_the_manual_says_how_they_differ(samples, stride, pytestconfig):
    """Results are compared for every sample, and gradients for one in `stride` of each name's."""
    manual = (pytestconfig.rootpath / "docs" / "nn.md").read_text()
    counts, differing, unexplained = collections.Counter(), 0, []
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        for sample in samples():
            problem = disagreement(sample, gradients=counts[sample.name] % stride == 0)
            counts[sample.name] += 1
            if problem:
                differing += 1
                words = words_in_the_manual(sample, problem)
                if words is None or words not in manual:
                    unexplained.append(f"{sample.name} #{counts[sample.name]}: {problem}")
    print(f"{counts.total() - differing} of {counts.total()} samples agree")
    assert unexplained == []
    assert differing <= 0.1 * counts.total()


@pytest.mark.parametrize(("ours", "theirs"), [(F, torch.nn.functional), (nn, torch.nn)])
def test_arguments_have_pytorchs_names_and_order(ours, theirs):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [p.name for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    compared = 0
    for name in set(ours.__all__) & set(dir(theirs)) - {"Parameter", "Buffer"}:
        if inspect.isfunction(getattr(theirs, name)) or inspect.isclass(getattr(theirs, name)):
            expected = parameters(getattr(theirs, name))
            assert parameters(getattr(ours, name))[: len(expected)] == expected, name
            compared += 1
    assert compared > 50
