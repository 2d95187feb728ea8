"""The way into the C compiler, which is imported on first use and may turn out not to work."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from plugrad._internal import unforked
from plugrad._sizes import Resizable, by_case, wrapped
from plugrad.extend import Backend, Graph, Plan, Spec, simplify

if TYPE_CHECKING:
    from plugrad.backends.numpy.compiler.executable import Build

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
        "For a C compiler, run `pip install ziglang`, install gcc or clang, or name one in the "
        "CC environment variable; PLUGRAD_CACHE_DIR says where its output goes",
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
) -> Any:
    """`graph` as one native call, or as NumPy's kernels if the C compiler has stopped working.

    Its sizes, and the `strides`, may be free. It adds conditions on them.
    """
    from plugrad.backends.numpy.compiler.graph.prepare import Preparer

    prepared = Preparer(backend).prepared(graph) if is_available() else None
    build = prepared and _build(prepared, graph.output_specs, strides=strides)
    return _executable(build) if build else Backend.interpret(backend, graph)


@unforked
def compile_in_place(backend: Backend, graph: Graph, candidates: Mapping[int, int]) -> Any:
    """See `Backend.compile_in_place`."""
    from plugrad.backends.numpy.compiler.graph.prepare import Preparer
    from plugrad.backends.numpy.compiler.graph.updates import checks_first

    preparer = Preparer(backend)
    graph = backend.apply_passes(simplify(graph, preparer.takes))
    if not all(preparer.takes(equation.plan) for equation in graph.equations):
        return None
    if (found := checks_first(preparer.prepared(graph), candidates)) is None:
        return None
    ordered, writable = found

    def for_bucket(substitute: Callable[[Any], Any]) -> Any:
        specs = substitute(graph.output_specs)
        if build := _build(substitute(ordered), specs, overwritten=writable, replaces=candidates):
            return wrapped(_executable(build), lambda run: (run, build.overwritten))
        return wrapped(Backend.interpret(backend, substitute(graph)), lambda run: (run, []))

    return by_case(graph.symbols, for_bucket)


def _executable(build: Build) -> Any:
    from plugrad.backends.numpy.compiler.executable import Executable

    return Resizable(functools.partial(Executable, build)) if build.symbols else Executable(build)


@unforked
def _build(prepared: Graph, specs: Sequence[Spec], **options: Any) -> Build | None:
    from plugrad.backends.numpy.compiler.blueprint import is_verifying
    from plugrad.backends.numpy.compiler.executable import Build
    from plugrad.backends.numpy.compiler.toolchain import CompilerError

    if not is_available():
        return None
    try:
        return Build(prepared, specs, **options)
    except CompilerError as error:
        if is_verifying():  # then it is likelier to be our C that is at fault
            raise
        _give_up(error)
        return None
