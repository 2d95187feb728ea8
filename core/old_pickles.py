"""All that it takes to load the pickles of earlier releases. No other file knows of them.

A pickle names the module that each class or function lived in, and holds the attributes that an
object had then. Each row below takes effect when its module is imported, as `pickle.load` does.
Modules are named without "plugrad.".
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

from plugrad.import_hook import after_import

State: TypeAlias = dict[str, Any]

# Where things were, where they are, and their names: "old=new" if that has changed too.
MOVED = [
    # 0.1.0
    ("autodiff.grad_mode", "", "enable_grad is_grad_enabled no_grad set_grad_enabled"),
    ("autodiff.tape", "autograd", "backward grad"),
    ("engine.op", "extend", "list_ops"),
    ("engine.tensor", "functions.tensor.tensor", "Tensor _Data=Tensor _rebuild tensor"),
    ("functions.sampling", "random", "Generator"),
    ("graph.executable", "extend", "straight_line"),
    ("graph.ir", "extend", "Equation Graph Var"),
    ("nn.functional.dense", "nn.functional", "embedding one_hot"),
    ("nn.functional.losses", "nn.functional", "huber_loss l1_loss mse_loss smooth_l1_loss"),
    ("nn.functional.pooling", "nn.functional", "adaptive_avg_pool1d adaptive_avg_pool2d"),
    ("nn.functional.pooling", "nn.functional", "adaptive_max_pool1d adaptive_max_pool2d"),
    ("optim.lr_scheduler.by_step", "optim.lr_scheduler", "OneCycleLR SequentialLR"),
    ("optim.modules.operations", "optim.modules", "Abs Cos NanToNum Negate Operation Reciprocal"),
    ("optim.modules.operations", "optim.modules", "Sign Sin Divide Graft Interpolate Lerp Mean"),
    ("optim.modules.operations", "optim.modules", "Power Product Subtract Sum"),
    ("plugins.backend", "extend", "Backend"),
    ("plugins.hooks", "extend", "BackendOffer KernelOffer PassOffer"),
    ("plugins.registry", "", "backend_info list_backends register_plugin"),
    ("plugins.selection", "", "get_backend set_backend use_backend"),
    ("plugins.selection", "engine.plugins.selection", "resolve_device"),
    # 0.1.0+7fd12f1
    ("debug.views", "", "to_dot to_text"),
    ("engine.plugins.formats", "", "ExportError"),
    ("engine.plugins.formats", "extend", "ExportedProgram FormatOffer"),
    ("functions.sorting", "functions.sorting", "TopK=ValuesAndIndices"),
    ("functions.tensor.tensor", "", "_Data=Tensor"),
    ("linalg.products", "linalg", "expm"),
    ("nn.torch_import.export", "old_pickles", "Exporter=_exported_module"),
    ("nn.torch_import.records", "nn.torch_import.layouts", "_Branch _Slot"),
]

# The modules that no longer exist, each after its package.
GONE = """
    autodiff autodiff.grad_mode autodiff.tape debug.views engine.plugins.formats engine.tensor
    functions.sampling graph graph.executable graph.ir nn.torch_import.export
    plugins plugins.backend plugins.hooks plugins.registry plugins.selection
"""


def _gained(**defaults: Any) -> Callable[[State], State]:
    return lambda state: defaults | state


def _encoder(state: State) -> State:
    return state if "num_layers" in state else state | {"num_layers": len(state["layers"])}


def _cosine_schedule(state: State) -> State:
    return {name: x for name, x in state.items() if name != "_is_running"}


def _group(state: State) -> State:
    gained = {"_given": {}, "_sharing": set(), "rate_is_settled": True}
    return gained | state | {"_prepared": {}}  # today's chain may keep more state


def _store(state: State) -> State:
    return {"_lent": set()} | state


def _exported_module(module: Any) -> Any:
    """An `Exporter` was pickled as a call on PyTorch's module, which had blanks for its tensors."""
    return module


def _imported(state: State) -> State:
    """It ran as an exported graph, and held the tensors, parts and hooks itself."""
    if "_exporter" not in state:
        return state
    from plugrad import Tensor
    from plugrad.nn.torch_import.interception import Wrapped
    from plugrad.nn.torch_import.module import Imported

    source = state.pop("_exporter")
    for table in (source._parameters, source._buffers):
        for name in table:
            table[name] = Wrapped(x) if isinstance(x := state.pop(name), Tensor) else x
    source.training = state.pop("training")
    new = Imported(source, state.pop("_casts_input"))
    for function, moment, with_kwargs in (hooks := state.pop("_hooks", ())):
        if moment == "before forward":
            new.register_forward_pre_hook(function, with_kwargs=with_kwargs)
        elif moment == "after forward":
            new.register_forward_hook(function, with_kwargs=with_kwargs)
        elif moment == "before backward":
            new.register_full_backward_pre_hook(function)
        elif moment == "after backward":
            new.register_full_backward_hook(function)
    new._hooks += tuple(hook for hook in hooks if hook.moment.endswith(("saving", "loading")))
    for name, value in state.items():
        if name != "_buffers" and name not in source._modules:
            setattr(new, name, value)
    return vars(new)


def _record(state: State) -> State:
    """Today's are pickled as a call, and have no state."""
    from plugrad.nn.torch_import import records

    tensors, rest = records._sorted(state["_layout"], state["_values"])
    return vars(records._joined(rest, tensors))


def _hook(function: Any, moment: Any, with_kwargs: bool = False) -> tuple[Any, ...]:
    """Its moment was a flag: whether it runs before `forward`."""
    moments = {True: "before forward", False: "after forward"}
    return function, moments.get(moment, moment), with_kwargs


# By class, from any release's attributes to today's.
STATES: dict[str, Callable[[State], State]] = {
    "nn.data.DataLoader": _gained(_owes_draw=False),
    "nn.layers.attention.MultiheadAttention": _gained(
        bias_k=None, bias_v=None, add_zero_attn=False
    ),
    "nn.layers.attention.TransformerEncoder": _encoder,
    "nn.layers.dense.Embedding": _gained(
        max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False
    ),
    "nn.layers.pooling._AdaptiveMaxPool": _gained(return_indices=False),
    "nn.layers.pooling._MaxPool": _gained(return_indices=False),
    "nn.layers.recurrent._Recurrent": _gained(proj_size=0),
    "nn.torch_import.module.Imported": _imported,
    "nn.torch_import.records.Record": _record,
    "optim.distributed.data_parallel.DataParallel": _gained(_overlaps=False),
    "optim.group.ParamGroup": _group,
    "optim.lr_scheduler.by_step.CosineAnnealingLR": _cosine_schedule,
    "optim.presets.base.Preset": _gained(_changes_in_a_row=0),
    "optim.state.Store": _store,
}

# The same for named tuples, which are loaded by a call with their fields.
FIELDS: dict[str, Callable[..., tuple[Any, ...]]] = {"nn.hooks.Hook": _hook}


def install() -> None:
    """Put the tables into effect."""
    for gone in map(_in_full, GONE.split()):
        after_import(gone.rpartition(".")[0], functools.partial(_stand_in, gone))
    for old in {old for old, _, _ in MOVED}:
        after_import(_in_full(old), _forward_names)
    for table, attach in ((STATES, _convert_states), (FIELDS, _convert_fields)):
        for path, convert in table.items():
            module, _, name = _in_full(path).rpartition(".")
            after_import(module, functools.partial(attach, name, convert))


def _in_full(module: str) -> str:
    return f"plugrad.{module}".rstrip(".")


def _stand_in(name: str, package: ModuleType) -> None:
    _forward_names(sys.modules.setdefault(name, ModuleType(name)))


def _forward_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_moved, module.__name__)


def _moved(module: str, name: str) -> Any:
    for old, new, names in MOVED:
        for before, _, now in (entry.partition("=") for entry in names.split()):
            if before == name and _in_full(old) == module:
                return getattr(importlib.import_module(_in_full(new)), now or name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _convert_states(name: str, convert: Callable[..., Any], module: ModuleType) -> None:
    cls = getattr(module, name)
    own = vars(cls).get("__setstate__")

    def set_state(obj: Any, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        if attributes is None:  # the class had nothing but slots
            attributes, slots = slots, {}
        inherited = getattr(super(cls, obj), "__setstate__", vars(obj).update)
        (functools.partial(own, obj) if own else inherited)(convert(attributes))
        for slot, value in slots.items():  # those of a user's subclass
            setattr(obj, slot, value)

    cls.__setstate__ = set_state


def _convert_fields(name: str, convert: Callable[..., Any], module: ModuleType) -> None:
    getattr(module, name).__new__ = lambda cls, *fields: tuple.__new__(cls, convert(*fields))
