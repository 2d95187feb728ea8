"""The contract between the core and an array library."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from plugrad.engine.dtypes import DType
from plugrad.engine.errors import BackendError
from plugrad.engine.graph.executable import straight_line
from plugrad.engine.graph.resizing import wrapped

if TYPE_CHECKING:
    from plugrad.engine.graph.ir import Graph
    from plugrad.engine.plan import Plan
    from plugrad.engine.plugins.hooks import KernelOffer

Kernel: TypeAlias = Callable[..., Any]


class MissingDtypeError(BackendError):
    """A dtype was asked of a backend that lists it in `missing_dtypes`. `dtype` is its name."""

    dtype = ""


class Backend(abc.ABC):
    """Supplies arrays and kernels. The core decides shapes, dtypes and errors.

    A kernel is called as `kernel(*arrays, **params)`. Its operands are on one device, already
    promoted and already checked. It must return exactly the shape and dtype that the op declares,
    and leave its operands as they are; it may return a view of one.

    A subclass sets `name` and `kernels`, and defines `from_numpy` and `to_numpy`:

    >>> class Tiny(pg.extend.Backend):
    ...     name, kernels = "tiny", {"add": lambda x, y: np.asarray(x + y)}
    ...     def from_numpy(self, array, device):
    ...         return array
    ...     def to_numpy(self, array):
    ...         return array
    >>> class Plugin:
    ...     PLUGRAD_CONTRACT = 1
    ...     @pg.extend.hookimpl
    ...     def plugrad_backends(self):
    ...         return [pg.extend.BackendOffer("tiny", Tiny)]
    >>> pg.register_plugin(Plugin())
    >>> pg.tensor([1, 2], backend="tiny") + 1
    tensor([2, 3], dtype=int64, backend='tiny')
    """

    name: str
    kernels: Mapping[str, Kernel]
    """By op name."""
    missing_dtypes: Collection[DType] = ()
    """Dtypes that the library lacks. Asking for one raises a clear error."""
    version: str = ""
    """Of the array library."""
    compiler: str = "none"
    """What `compile` hands a graph to."""
    unroll_limit: int = 0
    """Under `jit`, a `scan` of at most this many ops in all is written out step by step."""
    overridden: Mapping[str, Sequence[KernelOffer]] = MappingProxyType({})
    """Kernels from other plugins, by op name, the highest priority first."""
    passes: Sequence[Callable[[Graph], Graph]] = ()
    """Graph passes from plugins, run before `compile`."""

    @property
    def _takes_free_sizes(self) -> bool:
        """Whether plans and graphs may have free sizes. Its functions for those are `Resizable`."""
        return False

    def devices(self) -> Sequence[str]:
        """The names of the devices, the default first: "cpu", "gpu:0", ..."""
        return ["cpu"]

    @abc.abstractmethod
    def from_numpy(self, array: np.ndarray, device: str) -> Any:
        """`array` on `device`. It is contiguous and nobody else holds it, so it may be aliased."""

    @abc.abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray:
        """`array` on the host. The core never writes to the result, so it may be an alias."""

    def adopt(self, array: Any) -> tuple[Any, tuple[int, ...], DType, str] | None:
        """One of the library's own arrays, made fit for a tensor without a trip through the host.

        Returns an array that nobody will write to, with its shape, dtype and device's name. For
        any other object it returns None, and `asarray` goes through NumPy.
        """
        return None

    def to_dlpack(self, array: Any, **options: Any) -> Any:
        """A DLPack capsule of a copy of `array`, made on the device, other than "cpu", that has it.

        The options are those of `__dlpack__`.
        """
        return array.copy().__dlpack__(**options)

    def missing_dtypes_on(self, device: str) -> Collection[DType]:
        """Dtypes that this device lacks. By default, `missing_dtypes`."""
        return self.missing_dtypes

    def offered_kernel(self, plan: Plan) -> Kernel | None:
        """The first of `overridden` that accepts `plan`. A compiler should leave that op alone."""
        offers = self.overridden.get(plan.op.name, ())
        return next((o.kernel for o in offers if not o.accepts or o.accepts(plan)), None)

    def kernel_for(self, plan: Plan) -> Kernel | None:
        """A function of arrays alone for `plan`, or None if the core should find another way."""
        kernel = self.offered_kernel(plan) or self.kernels.get(plan.op.name)
        return functools.partial(kernel, **plan.params) if kernel and plan.params else kernel

    def prepare(self, function: Kernel, device: str) -> Kernel:
        """Wrap a kernel, or a function that calls several, in whatever scope the library needs."""
        return function

    def compiles(self, plan: Plan) -> bool:
        """Whether `compile` takes this op. Others are decomposed, or run between compiled parts."""
        return self.kernel_for(plan) is not None

    def why_not_compiled(self, plan: Plan) -> str:
        """What `explain` says of an op that `compiles` declines."""
        return f"the {self.name} backend's compiler does not take it"

    def compile(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        """A function from arrays for the graph's inputs to arrays for its outputs."""
        return self.interpret(graph)

    def compile_in_place(
        self, graph: Graph, candidates: Mapping[int, int]
    ) -> tuple[Callable[..., Sequence[Any]], list[int]] | None:
        """A function for a whole jitted graph that overwrites some inputs, and their positions.

        `candidates` has, for some outputs, the input that each replaces. No other tensor will
        hold those inputs. The function must not write to them if it raises. None declines.
        """
        return None

    def compacted(self, array: Any) -> Any:
        """`array`, or an equal one that compiled code need not copy at every call.

        The result is kept, so a broadcast array is better left as it is.
        """
        return array

    def interpret(self, graph: Graph) -> Callable[..., Sequence[Any]]:
        """Like `compile`, for the small graphs of eager mode: a fused op, or a derivative rule."""
        device = graph.equations[0].plan.device
        return wrapped(straight_line(graph), lambda run: self.prepare(run, device.name))

    def overwrite(self, plan: Plan, array: Any, *operands: Any) -> bool:
        """Apply `update_slice` or `scatter` to `array` in place, and say whether that was done.

        No other tensor holds `array`, but it may be a view of one that does.
        """
        return False

    def overwrite_view(self, array: Any, cut: Callable[[Any], Any], update: Any) -> bool:
        """Assign `update`, which may be 0-d, to `cut(array)` if that is a view. Say whether it was.

        `cut` calls this backend's kernels. `array` is as for `overwrite`.
        """
        return False

    def apply_passes(self, graph: Graph) -> Graph:
        """Run `passes`. The core calls this."""
        for graph_pass in self.passes:
            graph = graph_pass(graph)
        return graph

    def require_dtype(self, dtype: DType, device: str | None = None) -> None:
        """Raise if the library, or this device, lacks `dtype`. The core calls this."""
        if dtype in (self.missing_dtypes if device is None else self.missing_dtypes_on(device)):
            hint = ", as with pg.set_default_dtype('float32')," if dtype == np.float64 else ""
            where = "" if dtype in self.missing_dtypes else f" on {device}"
            error = MissingDtypeError(
                f"the {self.name} backend has no {dtype.name}{where}. "
                f"Use another dtype{hint} or another {'device' if where else 'backend'}"
            )
            error.dtype = dtype.name
            raise error
