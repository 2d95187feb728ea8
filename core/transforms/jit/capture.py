"""One trace of a function, and when it may be replayed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any

from plugrad.engine import context
from plugrad.engine.aliasing.copies import is_scalar
from plugrad.engine.aliasing.views import View, place_of, strides_of
from plugrad.engine.autodiff.node import history
from plugrad.engine.cell import Cell
from plugrad.engine.dtypes import Defaults
from plugrad.engine.errors import CrossesTrace, TraceError
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.graph.trace import Trace
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.sizes.formulas import Values
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import check, checked
from plugrad.ops.random_bits import random_bits
from plugrad.transforms import trees
from plugrad.transforms.jit.arguments import Arguments, Copies, fingerprint
from plugrad.transforms.jit.free_axes import FreeAxes
from plugrad.transforms.jit.guards import Effects, Guards, Observer
from plugrad.transforms.jit.guards.purity import is_library
from plugrad.transforms.jit.guards.slots import cached
from plugrad.transforms.jit.journal import Journal
from plugrad.transforms.jit.outcome import Outcome
from plugrad.transforms.jit.replay import Origin, unchanged
from plugrad.transforms.jit.stray_sizes import (
    NeedsFixedSizes,
    has_rules_with_sizes,
    holds_sizes,
    leave_no_free_sizes,
)


def is_carriable(tree: Any) -> bool:
    leaves = trees.tree_leaves(tree)
    return bool(leaves) and all(isinstance(leaf, Tensor) for leaf in leaves)


def _fingerprint(cell: Cell) -> tuple[Any, ...]:
    return *fingerprint(cell._value, cell), type(cell._scope) is View and cell._scope


def _settings() -> tuple[Any, ...]:
    modes = context.current().grad_enabled, context.current().autocast
    return *modes, id(default_device()), Defaults.float_dtype, Defaults.check_indices


def _was_caught_by_user(error: TraceError) -> bool:
    caught_in = error.__traceback__
    return caught_in is not None and not is_library(caught_in.tb_frame.f_globals.get("__name__"))


def _errors_of_checks(graph: Graph) -> tuple[type[Exception], ...]:
    """What the graph itself can raise. Any other error may be a signal handler's."""
    named = {e.plan.params["error"] for e in graph.walk() if e.op in (check, checked)}
    return (*named, IndexError, ValueError) if graph.has_effect else tuple(named)


class Capture:
    """One trace of `function`, on `copies` of its arguments.

    If it `is_repeatable`, nothing has changed yet. Otherwise Python's objects are as the trace left
    them, and one run must follow, to give values to the tensors in them.

    Attributes:
        axes: Its free sizes, if it has any.
        has_sized_rules: Whether a custom derivative in the graph knows only the traced sizes.
        impurity: What the function does that the guards cannot follow, if anything.
        unsettled: A change to state that the function reads, so that the next call differs.
        awaits_confirmation: Whether all that is amiss is `assignments` that are not yet confirmed.
        moves_key: Whether that state is among its arguments.
        carries: The locations that it reads tensors from and assigns others to.
        assignments: Its tallies and stores. Another thread's would look the same, so unless
            `confirmed` is None, they are repeated only if an earlier trace has put them there.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        copies: Copies,
        observer: Observer,
        confirmed: Container[Any] | None,
        is_export: bool,
        axes: FreeAxes | None,
    ) -> None:
        self.axes, self.has_sized_rules = axes, False
        trace = Trace()
        trace.observer = observer
        effects = None
        try:
            with trace.running(vmaps=()):
                settings = _settings()
                with observer:
                    result = copies.pass_to(function)
                if axes is not None and axes.symbols.why_given_up:
                    raise NeedsFixedSizes(axes.symbols.why_given_up)
                if _settings() != settings:
                    raise CrossesTrace(
                        "it leaves grad mode, autocast, the backend or a default changed"
                    )
                if any(map(_was_caught_by_user, trace.refusals)):
                    raise CrossesTrace("it catches the error from reading a traced tensor's value")
                if copies.changed_attributes():
                    raise CrossesTrace("it sets an attribute of a tensor among its arguments")
                effects = Effects(observer, set(map(id, copies.containers)))
                existing = observer.reach.snapshot.objects
                self.outcome = Outcome(result, copies, effects, existing, shares=not is_export)
                self.assignments = effects.assignments
                is_sure = confirmed is None or all(x in confirmed for x in self.assignments)
                self._judge(trace, effects, copies, observer, is_export, is_sure)
                if not self.is_repeatable:
                    self.outcome.leave_as_traced(result, copies.containers)
                del result
                journal = Journal(trace, copies.tensors)
                alive = () if self.is_repeatable else [reference() for reference in trace.born]
                escapees = [x for x in alive if x is not None and x._value.level is None]
                del alive
                for cell in escapees:
                    journal.add_escapee(cell)
                if is_export:
                    returned = self.outcome.result.tensors.values()
                    journal.hand_out_copies([self.outcome.tensors[place] for place in returned])
                else:
                    journal.hand_out(self.outcome.tensors)
                self.outcome.tensors = []
                self.graph, self.wiring, self.captured = journal.close()
            if axes is not None and self.is_repeatable:
                self._require_no_hidden_sizes(observer)
            self.has_hooks, self._probes = trace.has_hooks, list(trace.probes.items())
            kinds = dict(trace.kinds)
        except BaseException as error:
            (effects or Effects(observer)).undo()
            if isinstance(error, CrossesTrace) and observer.impurity:  # it must not run twice
                raise TraceError(f"jit: {error}, and {observer.impurity}") from error
            raise
        finally:
            trace.release()
            if axes is not None:
                axes.symbols.close()
        if axes is not None and not self.is_repeatable:
            leave_no_free_sizes(axes.symbols, escapees, effects)
        for cell in escapees:
            _release_view(cell)
        self.fills_a_cache = any(slot.location.get is cached for slot in effects.changed)
        self.guards, self.suspects = Guards(effects), effects.suspects
        self.borrowed = observer.lend(effects.suspects) if self.is_repeatable else []
        if self.is_repeatable:
            effects.undo()
        self._left = None if self.is_repeatable else (effects, copies)
        self.cells, self.grads_seen = journal.cells, journal.grads_seen
        self.parts, self.rebound = journal.parts, journal.rebound
        told_apart = set(map(id, effects.told_apart)).difference(map(id, copies.tensors))
        self.cell_ids = told_apart.union(map(id, self.cells))
        has_except = observer.reach.catches and self.is_repeatable
        self.may_catch = _errors_of_checks(self.graph) if has_except else ()
        self._fingerprints = list(map(_fingerprint, self.cells))
        self.is_unchanged = unchanged(self.cells)
        self._summarize(copies, kinds)
        self.minds_aliasing |= bool(told_apart)

    def _judge(
        self,
        trace: Trace,
        effects: Effects,
        copies: Copies,
        observer: Observer,
        is_export: bool,
        is_sure: bool,
    ) -> None:
        outcome, call = self.outcome, copies.call
        existing = observer.reach.snapshot.objects
        if outcome.changes_containers and any(id(x) in existing for x in call.containers()):
            raise CrossesTrace("it changes a list or dict that it has as an argument and by itself")
        self.carries, self.impurity, self.unsettled = [], effects.impurity, outcome.problem
        for slot in effects.stores:
            # plugrad may have read it, as it does a module's buffers.
            is_used = any(id(x) in trace.accesses for x in trees.tree_leaves(slot.value))
            if slot not in observer.carried and (is_used or effects.is_read(slot)):
                self.unsettled = self.unsettled or effects.describe(slot)
                effects.guarded.append(slot)
                if is_carriable(slot.value) and is_carriable(slot.location.read()):
                    self.carries.append(slot.location)
        if effects.is_provisional:
            self.unsettled = self.unsettled or "it keeps coming upon new arrays or modules"
        if is_export and outcome.stores_tensors:
            self.unsettled = self.unsettled or "it stores a new tensor outside itself"
        self.awaits_confirmation = not (is_sure or self.unsettled or self.impurity)
        if not is_sure:
            self.unsettled = self.unsettled or "another thread keeps changing what it uses"
        is_provisional = effects.is_provisional or not is_sure or (is_export and self.unsettled)
        self.is_repeatable = not (self.impurity or outcome.problem or is_provisional)

        may_move = outcome.changes_containers or call.carried
        self.moves_key = bool(may_move) and not copies.keep_their_key(
            [x.read() for x in call.carried]
        )
        if self.moves_key:
            self.unsettled = self.unsettled or "it changes the lengths or ints that it is given"

    def _require_no_hidden_sizes(self, observer: Observer) -> None:
        if holds_sizes(self.outcome.objects):
            raise NeedsFixedSizes("it returns or stores an object that holds a size")
        if observer.type_test is not None:
            raise NeedsFixedSizes(f"{observer.type_test} may ask for the type of one")
        self.has_sized_rules = has_rules_with_sizes(self.graph)

    def _summarize(self, copies: Copies, kinds: dict[int, bool]) -> None:
        wiring, known = self.wiring, [*copies.tensors, *self.cells]
        histories = {sink.history for sink in wiring.sinks}
        targets = [sink.target for sink in wiring.sinks if sink.kind == "value" and sink.target]
        owners = [owner for owner, _ in wiring.grads if isinstance(owner, Origin)]
        self.is_taped = "computed" in histories
        self.links_new_leaves = self.is_taped and "leaf" in histories
        self.is_off_tape = histories <= {None, "same"}
        self.draws = any(equation.op is random_bits for equation in self.graph.walk())
        self.may_alias_grads = bool(targets) and any(spec for _, spec in self.grads_seen)
        # Whether it matters if an argument is also one of `cells`.
        has_leaves = any(history(cell._value, cell) == "leaf" for cell in self.cells)
        self.minds_aliasing = bool(targets or owners) or has_leaves

        changed = {origin.cell for origin in (*targets, *owners)}
        written = {origin.cell for origin in targets if not origin.of_grad}
        self.changed_cells = [known[number] for number in changed if number >= wiring.arity]
        self.changed_arguments = [number for number in changed if number < wiring.arity]
        self.written_ids = {id(known[number]) for number in written if number >= wiring.arity}
        self.written_arguments = [number for number in written if number < wiring.arity]
        self.hands_out_arguments = any(
            isinstance(x, Origin) and x.cell < wiring.arity for x in wiring.handed
        )
        # Whether a reshape is a view depends on strides, and that shows in a write or a result.
        viewed = [wiring.handed[part.base] for part in self.parts.values()]
        exposed = {*written, *(x.cell for x in viewed if isinstance(x, Origin))}
        self._strides = [(n, strides_of(known[n])) for n in exposed if n < wiring.arity]
        self._kinds = [(n, kinds[id(x)]) for n, x in enumerate(known) if id(x) in kinds]
        self.has_more_to_check = any([self.grads_seen, self._kinds, self._strides, self._probes])
        for var, (number, of_grad) in zip(self.graph.inputs, wiring.origins, strict=False):
            if number >= wiring.arity and not of_grad:
                _compact(cell := known[number])
                is_trained = self.is_taped and cell._value.node is not None
                var.holder = None if is_trained or number in changed else weakref.ref(cell)

    def finish(self) -> Sequence[Tensor]:
        """Call it after the first run. Returns the arguments' twins, if they may have been kept."""
        if self._left is None:
            return ()
        (_, copies), self._left = self._left, None
        copies.copy_back()
        return copies.tensors

    def undo(self) -> None:
        """Take back what a trace that is not repeatable did to Python's objects."""
        if self._left is not None:
            self._left[0].undo()
            self._left[1].take_away()
            self._left = None

    def mismatch(self, call: Arguments, arguments: Sequence[Tensor]) -> str | None:
        """What has changed since the trace, apart from the arguments' own key, or None."""
        is_same = self.is_unchanged() and context.current().scope is context.ROOT
        if not is_same and list(map(_fingerprint, self.cells)) != self._fingerprints:
            return "the shape, dtype, device or requires_grad of a tensor that it uses"
        if self.has_more_to_check and (reason := self._other_mismatch(call, arguments)):
            return reason
        if self.has_sized_rules and self._may_be_differentiated():
            return "the transforms that it runs under"
        return self.guards.failure()

    def _may_be_differentiated(self) -> bool:
        return not self.is_off_tape or context.current().scope is not context.ROOT

    def obstacle_to_free_sizes(self, call: Arguments) -> str | None:
        """Why the finished trace is wrong for `call`, or would be at another size, if so."""
        if self.has_sized_rules and self._may_be_differentiated():
            return "a custom derivative closes over a size"
        exposed = (call.dynamic[number] for number, _ in self._strides)
        if any(isinstance(x, Tensor) and strides_of(x) is not None for x in exposed):
            return "it writes to, or returns a view of, an argument that is not contiguous"
        return None

    def _other_mismatch(self, call: Arguments, arguments: Sequence[Tensor]) -> str | None:
        known = [*arguments, *self.cells] if self.grads_seen or self._kinds else []
        for number, spec in self.grads_seen:
            grad = known[number]._grad
            if (
                None if grad is None else type(grad._scope) is View or grad._value.spec
            ) is not spec:
                return "whether a .grad is None"
        for number, was_scalar in self._kinds:
            if is_scalar(known[number]) is not was_scalar:
                return "whether a tensor with no axes is a scalar"
        for number, strides in self._strides:
            given = call.dynamic[number]
            if (strides_of(given) if isinstance(given, Tensor) else None) != strides:
                return "the strides of a view"
        for probe, expected in self._probes:
            if probe() is not expected:
                return probe.__name__
        return None

    def same_program(self, other: Capture, values: Values) -> bool:
        """Whether at these `values` of its free sizes it is `other`, a trace with the same axes."""

        def summary(capture: Capture) -> tuple[Any, ...]:
            graph, outcome = capture.graph, capture.outcome
            if capture.axes is not None:
                substitute = Substitution(capture.axes.symbols, values)
                graph, outcome = substitute(graph), outcome.at(substitute)
            return graph, list(map(id, capture.cells)), capture.wiring, repr(outcome.result.leaves)

        return summary(self) == summary(other)

    def input_arrays(self, arguments: Sequence[Tensor]) -> list[Any]:
        """The arrays that a call would give to the graph."""
        known: list[Any] = [*arguments, *self.cells]
        cells = [known[n]._grad if of_grad else known[n] for n, of_grad in self.wiring.origins]
        return [value.data for value in (*(cell._value for cell in cells), *self.captured)]


def _release_view(cell: Cell) -> None:
    """Move a view that the trace made to the scope around it."""
    if type(view := cell._scope) is View:
        scope = view.made_in = context.current().scope
        view.trace, view.order, view.stopped = None, scope.order, min(view.stopped, scope.order)
        view._place = place_of(view.base)
        view.forget()


def _compact(cell: Cell) -> None:
    """A weight that was loaded transposed is laid out anew now, and not at every call."""
    value = cell._value
    if value.level is None:  # the elements stay, and so must the value, by which views know that
        value.data = value.spec.device.backend.compacted(value.data)
