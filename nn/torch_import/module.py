"""The module that `from_torch` returns."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import optree
import torch

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter
from plugrad.nn.state import is_floating, join
from plugrad.nn.torch_import.arrays import as_array, as_torch, blank, our_dtype
from plugrad.nn.torch_import.export import Exported, Exporter, Kind
from plugrad.nn.torch_import.records import Record


def imported(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Imported:
    """Ours gets the weights. A copy of `module` without them is kept, to be traced."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}")
    blanks: dict[int, Any] = {}
    members: dict[int, Any] = {}  # ours, by the id of what each stands for in the copy
    for x in itertools.chain(module.parameters(), module.buffers()):
        stand_in, ours = blank(x.shape, our_dtype(x.dtype)), pg.asarray(as_array(x))
        if isinstance(x, torch.nn.Parameter):
            stand_in = torch.nn.Parameter(stand_in, requires_grad=is_floating(ours))
            ours = Parameter(ours, x.requires_grad)
        blanks[id(x)], members[id(stand_in)] = stand_in, ours
    for part in module.modules():  # deepcopy refuses a computed tensor, as weight norm keeps
        held = [x for x in vars(part).values() if isinstance(x, torch.Tensor) and not x.is_leaf]
        blanks.update({id(x): x.detach() for x in held})

    given = [x.dtype for x in pg.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    floats = {x for x in [*given, *(p.dtype for p in module.parameters())] if x.is_floating_point}
    result = Imported(copy.deepcopy(module, blanks), members, casts_input=len(floats) == 1)
    result._bind(args, kwargs)
    return result


class Imported(Module):
    """Stands for one PyTorch module. So does each of its children, and each can be called."""

    def __init__(self, source: torch.nn.Module, members: dict[int, Any], casts_input: bool) -> None:
        super().__init__()
        members[id(source)] = self
        self.training, self._casts_input = source.training, casts_input
        self._exporter = Exporter(source)
        for name, x in source._parameters.items():
            setattr(self, name, None if x is None else members[id(x)])
        for name, x in source._buffers.items():
            persistent = name not in source._non_persistent_buffers_set
            self.register_buffer(name, None if x is None else members[id(x)], persistent)
        for name, child in source._modules.items():
            if child is not None and id(child) not in members:
                Imported(child, members, casts_input)
            setattr(self, name, members.get(id(child)))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        graph, state, tensors, given = self._bind(args, kwargs)
        for device in (x.device for x in itertools.chain(state.values(), tensors)):
            with pg.use_backend(device.backend.name, device.name):
                return graph(state, tensors, given)
        return graph(state, tensors, given)

    def torch_state_dict(self) -> dict[str, torch.Tensor]:
        """`state_dict` as PyTorch's tensors, for the original's `load_state_dict`."""
        return {name: as_torch(x.numpy()) for name, x in self.state_dict().items()}

    def extra_repr(self) -> str:
        source = self._exporter.module
        return ", ".join(filter(None, [type(source).__name__, source.extra_repr()]))

    def __getitem__(self, key: int | str) -> Any:
        """A member of what was a list or a dict of modules or parameters."""
        members = {n: x for n, x in vars(self).items() if isinstance(x, Module | Parameter)}
        return members[key] if isinstance(key, str) else list(members.values())[key]

    def _parts(self, path: str = "") -> Iterator[tuple[str, Imported]]:
        """This module and those below it, which must be the ones that the graph will run."""
        yield path, self
        for name, source in self._exporter.children:
            child, child_path = getattr(self, name), join(path, name)
            if not isinstance(child, Imported) or child._exporter.module is not source:
                raise RuntimeError(
                    f"{child_path!r} has been replaced, but an imported module runs the graph of "
                    "the original. Replace it in the PyTorch module, and import that"
                )
            if child._hooks:
                warnings.warn(
                    "hooks on a part of an imported module run only when that part is called "
                    "directly, since the whole runs as one graph",
                    stacklevel=4,
                )
            yield from child._parts(child_path)

    def _bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Exported, dict[str, Tensor], list[Tensor], list[Record]]:
        """The graph for a call, the module's tensors, and the arguments' tensors and records."""
        parts = list(self._parts())
        state = {
            join(path, name): getattr(part, name)
            for path, part in parts
            for name in part._exporter.tensor_names
        }
        like = next(filter(is_floating, state.values()), None)
        arguments: Any = args, kwargs
        leaves, structure = optree.tree_flatten(arguments, _is_record, namespace="plugrad")
        leaves = [self._adopted(leaf, like) for leaf in leaves]
        tensors = [x for leaf in leaves for x in _tensors_of(leaf)]
        kind = Kind(
            structure,
            tuple(map(_setting, leaves)),
            tuple(x.dtype for x in tensors),
            tuple(x.ndim for x in tensors),
            tuple(part.training for _, part in parts),
            tuple((name, x.shape, x.dtype) for name, x in state.items()),
        )
        graph = self._exporter.graph_for(kind, tuple(x.shape for x in tensors))
        return graph, state, tensors, list(filter(_is_record, leaves))

    def _adopted(self, leaf: Any, like: Tensor | None) -> Any:
        """An array as a tensor. As in our layers, floats take the dtype of the parameters."""
        if isinstance(leaf, int | float | complex | str | Record):
            return leaf
        if not isinstance(leaf, Tensor):
            leaf = pg.asarray(_as_array(leaf), device=None if like is None else like.device)
        if like is not None and self._casts_input and pg.isdtype(leaf.dtype, "real floating"):
            return pg.asarray(leaf, like.dtype)
        return leaf


def _is_record(leaf: Any) -> bool:
    return isinstance(leaf, Record)


def _tensors_of(leaf: Any) -> list[Tensor]:
    return leaf._as_tensors() if _is_record(leaf) else [leaf] if isinstance(leaf, Tensor) else []


def _setting(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return None
    return leaf._layout if _is_record(leaf) else (type(leaf), leaf)


def _as_array(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return as_array(leaf)
    if not isinstance(leaf, np.generic) and not hasattr(leaf, "__dlpack__"):
        raise TypeError(
            "an imported module takes tensors, arrays, numbers, strings and None, alone or in "
            f"tuples, lists and dicts; not a {type(leaf).__name__}. It also takes the objects that "
            "it returned: for a cache, pass None at first"
        )
    return leaf
