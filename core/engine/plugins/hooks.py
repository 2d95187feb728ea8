"""The hooks that a plugin implements. They run at registration, never per op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

if TYPE_CHECKING:
    from plugrad.engine.graph.ir import Graph
    from plugrad.engine.plan import Plan
    from plugrad.engine.plugins.backend import Backend, Kernel

CONTRACT = 1
"""The version of the plugin contract. A plugin names the one it follows in `PLUGRAD_CONTRACT`."""

hookspec = pluggy.HookspecMarker("plugrad")
hookimpl = pluggy.HookimplMarker("plugrad")


class BackendOffer(NamedTuple):
    """A backend that has not been loaded yet: what the hook `plugrad_backends` lists.

    Args:
        name: What users call it, and the `name` of the backend that `load` returns.
        load: Imports the array library, and returns the `Backend`.
        install_hint: What to tell the user if `load` raises.
        priority: Of several offers with one name, the highest wins.

    >>> def load():
    ...     raise ImportError("no module named 'abacus'")
    >>> class Plugin:
    ...     PLUGRAD_CONTRACT = 1
    ...     @pg.extend.hookimpl
    ...     def plugrad_backends(self):
    ...         return [pg.extend.BackendOffer("abacus", load, "Install it first")]
    >>> pg.register_plugin(Plugin())
    >>> pg.backend_info("abacus").unavailable
    "the abacus backend is unavailable: no module named 'abacus'. Install it first"
    """

    name: str
    load: Callable[[], Backend]
    """Imports the array library. Whatever it raises is the reason the backend is unavailable."""
    install_hint: str = ""
    priority: int = 0
    """Of several offers with one name, the highest wins."""


class KernelOffer(NamedTuple):
    """A kernel for someone else's backend: what the hook `plugrad_kernels` lists.

    Args:
        op: The name of the op.
        kernel: `(*arrays, **params) -> array`, on that backend's arrays.

    >>> for_vectors = lambda plan: plan.inputs[0].ndim == 1
    >>> offer = pg.extend.KernelOffer("exp", np.exp, priority=1, accepts=for_vectors)
    >>> offer.accepts(pg.exp.plan([pg.extend.Spec((3,), pg.float64, pg.ones(1).device)]))
    True
    """

    op: str
    kernel: Kernel
    priority: int = 0
    """The backend's own kernels have priority 0, so replacing one takes more than that."""
    accepts: Callable[[Plan], bool] | None = None
    """Whether the kernel takes these shapes, dtypes and parameters. If not, the next one does."""


class PassOffer(NamedTuple):
    """A rewrite of each graph that `jit` is about to compile. The highest priority runs first.

    Args:
        run: Returns a graph with the same inputs and results. See `GraphBuilder`.

    >>> seen = []
    >>> def count(graph):
    ...     seen.append(len(graph.equations))
    ...     return graph
    >>> class Plugin:
    ...     PLUGRAD_CONTRACT = 1
    ...     @pg.extend.hookimpl
    ...     def plugrad_passes(self, backend):
    ...         return [pg.extend.PassOffer(count)]
    >>> pg.register_plugin(Plugin())
    >>> _ = pg.jit(lambda x: pg.sin(x) * x)(pg.ones(2))
    >>> seen
    [2]
    """

    run: Callable[[Graph], Graph]
    priority: int = 0


class FormatOffer(NamedTuple):
    """A file format for `export`: what the hook `plugrad_formats` lists.

    Args:
        suffix: Of the paths that it takes, with the dot.
        write: `(program, path, **options) -> None`. The path lies in an empty folder. Every file
            there is moved to the user's folder if `write` returns, and none if it raises.
        frees_batch: Whether it honours `program.batch_axes`.
        priority: Of several offers with one suffix, the highest wins.

    >>> def write(program, path):
    ...     path.write_text(" ".join(equation.op.name for equation in program.graph.equations))
    >>> class Plugin:
    ...     PLUGRAD_CONTRACT = 1
    ...     @pg.extend.hookimpl
    ...     def plugrad_formats(self):
    ...         return [pg.extend.FormatOffer(".ops", write)]
    >>> pg.register_plugin(Plugin())
    >>> [file] = pg.export(lambda x: pg.sin(x) * x, (pg.ones(2),), "wave.ops")
    >>> file.read_text()
    'sin multiply'
    """

    suffix: str
    write: Callable[..., None]
    frees_batch: bool = False
    priority: int = 0


@hookspec
def plugrad_backends() -> list[BackendOffer]:
    """Offer backends. Do not import an array library here."""
    raise NotImplementedError


@hookspec
def plugrad_kernels(backend: str) -> list[KernelOffer]:
    """Offer kernels for the backend of this name, which has just been loaded."""
    raise NotImplementedError


@hookspec
def plugrad_passes(backend: str) -> list[PassOffer]:
    """Offer graph passes for the backend of this name, which has just been loaded."""
    raise NotImplementedError


@hookspec
def plugrad_formats() -> list[FormatOffer]:
    """Offer file formats for `export`. Do not import the library that writes one here."""
    raise NotImplementedError


@hookspec
def plugrad_samples() -> list[Any]:
    """List a `conformance.Row` for each of the ops that the plugin declares."""
    raise NotImplementedError
