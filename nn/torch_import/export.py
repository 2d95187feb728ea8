"""Exporting a PyTorch module, once for each kind of call that it gets."""

from __future__ import annotations

import pickle
import random
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind

import plugrad as pg
from plugrad import Tensor, extend
from plugrad._sizes import at_least, example_of, is_free, largest
from plugrad.nn.torch_import import custom_functions, decompositions, outputs
from plugrad.nn.torch_import.arrays import blank
from plugrad.nn.torch_import.calls import Constant
from plugrad.nn.torch_import.gradients import ExplicitStops
from plugrad.nn.torch_import.program import Program
from plugrad.nn.torch_import.records import Layout, Record

Shapes = tuple[tuple[int, ...], ...]
Axis = tuple[int, int]  # an argument's position, and one of its axes

_MAX_SHAPES = 4096
_ABOUT_PYTORCH_ITSELF = r".*(LeafSpec|\._flat_weights\[)"
_tracing = threading.Lock()  # PyTorch's tracer keeps its state in globals


def _on_a_new_thread(function: Callable[..., Exported], *args: Any) -> Exported:
    """There the caller's PyTorch modes do not reach it."""
    with _tracing, ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


class Kind(NamedTuple):
    """All that a graph depends on, but for the shapes of the arguments."""

    structure: Any  # of the arguments
    settings: tuple[tuple[type, Hashable] | Layout | None, ...]  # each leaf; None for a tensor
    dtypes: tuple[Any, ...]
    ranks: tuple[int, ...]
    modes: tuple[bool, ...]  # whether each submodule is training
    state: tuple[tuple[str, tuple[int, ...], Any], ...]  # the name, shape and dtype of each tensor


class _Flat(torch.nn.Module):
    """A module as a function from tensors to tensors. `record` gets the outline of its result."""

    def __init__(self, module: torch.nn.Module, kind: Kind, record: Callable[..., None]) -> None:
        super().__init__()
        self.module, self.record = module, record
        self.kind = lambda: kind  # `torch.export` would search a tuple for tensors

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        kind, remaining = self.kind(), iter(tensors)
        arguments, objects = [], []
        for setting in kind.settings:
            if setting is None:
                arguments.append(next(remaining))
            elif isinstance(setting, Layout):
                objects.append(setting.restored(remaining))
                arguments.append(objects[-1])
            else:
                arguments.append(setting[1])
        args, kwargs = pg.tree_unflatten(kind.structure, arguments)
        with custom_functions.tracing_backwards(), ExplicitStops():
            leaves, outline = outputs.flatten(self.module(*args, **kwargs), objects)
        self.record(outline)
        return leaves


class Exported:
    """One graph, and how a module's tensors go in and come out."""

    def __init__(self, exported: Any, outline: outputs.Outline) -> None:
        self._outline, self._program = outline, Program.of(exported.graph)
        self._sources: list[int | str | Constant] = []  # an argument, a member, or neither
        nodes = {node.name: node for node in exported.graph.nodes}
        positions: dict[str, int] = {}
        for spec in exported.graph_signature.input_specs:
            if spec.kind is InputKind.USER_INPUT:
                self._sources.append(positions.setdefault(spec.arg.name, len(positions)))
            elif spec.kind is InputKind.CONSTANT_TENSOR:
                self._sources.append(Constant(exported.constants[spec.target]))
            else:
                self._sources.append(spec.target.removeprefix("module."))
        self._targets = [
            None
            if spec.kind is OutputKind.USER_OUTPUT
            else positions.get(spec.target, spec.target.removeprefix("module."))
            for spec in exported.graph_signature.output_specs
        ]
        sizes = [size for name in positions for size in nodes[name].meta["val"].shape]
        self._holds = _conditions(sizes)
        self.tried_free: Set[Axis] = frozenset()

    def fits(self, shapes: Shapes) -> bool:
        return self._holds([size for shape in shapes for size in shape])

    def __call__(
        self, state: dict[str, Tensor], arguments: Sequence[Tensor], given: Sequence[Record]
    ) -> Any:
        known: dict[Any, Tensor] = {**state, **dict(enumerate(arguments))}
        inputs = [s() if isinstance(s, Constant) else known[s] for s in self._sources]
        # A result may be an input itself, which is about to be written or is the caller's to write.
        results = [x.clone() if isinstance(x, Tensor) else x for x in self._program(*inputs)]
        pairs = list(zip(self._targets, results, strict=True))
        extend.assign([(known[target], x) for target, x in pairs if isinstance(target, str)])
        for target, x in pairs:
            if isinstance(target, int):
                known[target][...] = x
        return self._outline.filled([x for target, x in pairs if target is None], given)


def _conditions(sizes: list[Any]) -> Callable[[list[int]], bool]:
    """A test of whether other sizes meet all that the trace assumed of these."""
    symbolic = [size for size in sizes if isinstance(size, torch.SymInt)]
    if not symbolic:
        return sizes.__eq__
    shapes = symbolic[0].node.shape_env
    code = shapes.produce_guards_expression(sizes, ignore_static=False) or "True"
    return lambda others: bool(shapes.evaluate_guards_expression(code, others))


def _entropy() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state())


class Exporter:
    """Holds a module whose tensors are blank, and the graphs made of it so far."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.children = [(name, x) for name, x in module._modules.items() if x is not None]
        tensors = {**module._parameters, **module._buffers}
        self.tensor_names = [name for name, x in tensors.items() if x is not None]
        self._graphs: dict[Kind, list[tuple[Shapes, Exported]]] = {}
        self._chosen: dict[tuple[Kind, Shapes], Exported] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Exporter, (self.module,)

    def __deepcopy__(self, memo: Any) -> Exporter:
        return self

    def graph_for(self, kind: Kind, shapes: Shapes) -> Exported:
        if any(is_free(size) for shape in shapes for size in shape):
            return pg.while_tracing(lambda: self._for_free_sizes(kind, shapes))
        found = self._chosen.get((kind, shapes))
        if found is None:
            found = pg.while_tracing(_on_a_new_thread, self._choose, kind, shapes)
            if len(self._chosen) >= _MAX_SHAPES:
                self._chosen.clear()
            self._chosen[kind, shapes] = found
        return found

    def _for_free_sizes(self, kind: Kind, shapes: Shapes) -> Exported:
        """Asking whether the graph fits turns PyTorch's conditions into ours."""
        examples = tuple(tuple(map(example_of, shape)) for shape in shapes)
        wanted = {
            (i, n) for i, shape in enumerate(shapes) for n, x in enumerate(shape) if is_free(x)
        }
        graph = _on_a_new_thread(self._choose, kind, examples, wanted)
        # An exported file may be given a length of 1, which PyTorch too lets pass for a longer one.
        graph.fits(
            tuple(
                tuple(largest([n, 2]) if is_free(n) and at_least(n) < 2 else n for n in shape)
                for shape in shapes
            )
        )
        return graph

    def _choose(self, kind: Kind, shapes: Shapes, wanted: Set[Axis] = frozenset()) -> Exported:
        """Sizes stay fixed until they are `wanted` free or seen to change: that exports sooner."""
        graphs = self._graphs.setdefault(kind, [])
        for _, graph in graphs:
            if wanted <= graph.tried_free and graph.fits(shapes):
                return graph
        free = [
            {
                axis
                for axis, n in enumerate(shape)
                if (i, axis) in wanted or (n > 1 and any(s[i][axis] != n for s, _ in graphs))
            }
            for i, shape in enumerate(shapes)
        ]
        try:
            graph = self._export(kind, shapes, free)
        except (RuntimeError, NotImplementedError):
            if not any(free):
                raise
            graph = self._export(kind, shapes, [set() for _ in shapes])  # some code needs real ints
        graph.tried_free = {(i, axis) for i, axes in enumerate(free) for axis in axes}
        graphs.append((shapes, graph))
        return graph

    def _export(self, kind: Kind, shapes: Shapes, free: list[set[int]]) -> Exported:
        self._prepare(kind)
        outlines: list[outputs.Outline] = []
        flat, before = _Flat(self.module, kind, outlines.append), _entropy()
        examples = tuple(map(blank, shapes, kind.dtypes))
        dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", _ABOUT_PYTORCH_ITSELF)
                exported = torch.export.export(
                    flat, examples, dynamic_shapes=(dynamic,) if any(free) else None, strict=False
                )
                exported = exported.run_decompositions(decompositions.for_export())
        except Exception as error:
            raise RuntimeError(
                f"torch.export cannot trace {type(self.module).__name__} in "
                f"{'training' if kind.modes[0] else 'evaluation'} mode on shapes {list(shapes)}: "
                f"{str(error).strip().splitlines()[0] if str(error).strip() else repr(error)}\n"
                "Check that PyTorch runs this call. If forward branches on a tensor's values, use "
                'torch.where or torch.cond, or run it with torch.compile(backend="plugrad")'
            ) from error
        if _entropy() != before:
            warnings.warn(
                f"{type(self.module).__name__} draws from `random` or `np.random`, and every call "
                "will repeat the draws of this one. Draw with torch, or pass them as arguments",
                stacklevel=1,
            )
        return Exported(exported, outlines[-1])

    def _prepare(self, kind: Kind) -> None:
        """Give the module the modes, shapes and dtypes that ours has now."""
        modules = self.module.named_modules(remove_duplicate=False)
        for (_, module), training in zip(modules, kind.modes, strict=True):
            module.training = training
        for name, shape, dtype in kind.state:
            path, _, own = name.rpartition(".")
            getattr(self.module.get_submodule(path), own).data = blank(shape, dtype)
