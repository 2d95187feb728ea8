"""The way into the C compiler, which is imported on first use and may turn out not to work."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from plugrad.extend import Backend, Graph, Plan, simplify, unforked

if TYPE_CHECKING:
    from plugrad.backends.numpy.compiler.executable import Executable

Compiled = Callable[..., Sequence[Any]]

_works: bool | None = None


@unforked
def is_available() -> bool:
    global _works
    if _works is None:
        from plugrad.backends.numpy.compiler import toolchain

        try:
            toolchain.compiler()
            _works = True
        except toolchain.CompilerError as error:
            _give_up(error)
    return bool(_works)


def _give_up(error: Exception) -> None:
    global _works
    _works = False
    warnings.warn(
        f"plugrad runs NumPy's kernels one by one, which is slower: {error}. "
        'For a C compiler, run `pip install "plugrad[compiler]"`, install gcc or clang, or name '
        "one in the CC environment variable; PLUGRAD_CACHE_DIR says where its output goes",
        stacklevel=2,
    )


@unforked
def refusal(backend: Backend, plan: Plan) -> str | None:
    """Why the compiler does not take an op, or None if it does."""
    from plugrad.backends.numpy.compiler.graph.prepare import Preparer

    reason = Preparer(backend).refusal(plan)
    return reason or (None if is_available() else "there is no working C compiler")


@unforked
def compile_graph(
    backend: Backend, graph: Graph, strides: Sequence[tuple[int, ...]] | None = None
) -> Compiled | None:
    """`graph` as one native call, or None if the C compiler has stopped working."""
    from plugrad.backends.numpy.compiler.graph.prepare import Preparer

    return _executable(Preparer(backend).prepared(graph), graph, strides=strides)


@unforked
def compile_in_place(
    backend: Backend, graph: Graph, candidates: Mapping[int, int]
) -> tuple[Compiled, list[int]] | None:
    """See `Backend.compile_in_place`."""
    from plugrad.backends.numpy.compiler.graph.prepare import Preparer
    from plugrad.backends.numpy.compiler.graph.updates import checks_first

    preparer = Preparer(backend)
    graph = backend.apply_passes(simplify(graph, preparer.takes))
    if not all(preparer.takes(equation.plan) for equation in graph.equations):
        return None
    ordered = checks_first(preparer.prepared(graph), candidates)
    compiled = ordered and _executable(
        ordered[0], graph, overwritten=ordered[1], replaces=candidates
    )
    return (compiled, compiled.overwritten) if compiled else None


def _executable(prepared: Graph, original: Graph, **options: Any) -> Executable | None:
    from plugrad.backends.numpy.compiler.blueprint import is_verifying
    from plugrad.backends.numpy.compiler.executable import Executable
    from plugrad.backends.numpy.compiler.toolchain import CompilerError

    if not is_available():
        return None
    try:
        return Executable(prepared, original.output_specs, **options)
    except CompilerError as error:
        if is_verifying():  # then it is likelier to be our C that is at fault
            raise
        _give_up(error)
        return None
