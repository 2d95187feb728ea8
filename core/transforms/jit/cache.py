"""The traces of one function, and what is known of the calls that none will serve."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from plugrad.engine import context
from plugrad.engine.aliasing.cuts import all_of
from plugrad.engine.aliasing.views import attach
from plugrad.engine.aliasing.writes import holders_of
from plugrad.engine.cell import read
from plugrad.engine.sizes.formulas import Values
from plugrad.engine.spec import Device
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.jit.free_axes import Lengths, all_axes, changing_axes
from plugrad.transforms.jit.guards import Location
from plugrad.transforms.jit.obstacles import Obstacle, may_have_obstacle, obstacle
from plugrad.transforms.jit.runner import Runner, Steps

MAX_TRACES = 64  # per function; the oldest goes first
RECENT_SIZES = 8  # per trace with free sizes, those that are ready to run
WARN_AFTER = 10
PATIENCE = 3  # traces in a row that served no later call, before a warning
MAX_MISSES = 16  # the same, before the function is just called


class Entry:
    """A trace in the cache. If that is not repeatable, it stands for a plain call.

    `pinned` are the arguments that the function also reaches by itself, by position, and `device`
    is where plain arrays and floats go. No call runs while another thread has `tracer`.

    Attributes:
        values: Those of the free sizes that it runs at. `at` gives a copy for others.
        why_fixed: Why its sizes are fixed, if free ones were asked for.
    """

    def __init__(
        self, capture: Capture, pinned: dict[int, Tensor], device: Device, tracer: object
    ) -> None:
        self.capture, self.pinned, self.device = capture, pinned, device
        self.values: Values = () if capture.axes is None else capture.axes.symbols.examples
        self.why_fixed: str | None = None
        self._steps = Steps(capture)
        self.runner = Runner(capture, self._steps, self.values)
        self._recent: dict[Lengths, Entry] = {}
        self._tracer, self._reads = tracer, [tracer, *self.capture.cells]
        self._minds_aliasing = bool(pinned) or self.capture.minds_aliasing
        self._may_have_obstacle = may_have_obstacle(self.capture)

    @property
    def is_simple(self) -> bool:
        """Whether the guards and the cells alone decide if it serves a call with its key."""
        capture = self.capture
        has_more = self.pinned or capture.has_more_to_check or capture.changed_arguments
        may_be_plain = self._may_have_obstacle or capture.may_catch
        return capture.is_repeatable and not (has_more or may_be_plain)

    def at(self, lengths: Lengths) -> Entry | None:
        """The entry for a call with these lengths, if its free sizes can have them."""
        if (found := self._recent.get(lengths)) is None:
            assert self.capture.axes is not None
            if (values := self.capture.axes.values_for(lengths)) is None:
                return None
            found = copy.copy(self)
            found.values, found.runner = values, Runner(self.capture, self._steps, values)
            found._recent = {}
            self._recent = dict([*self._recent.items(), (lengths, found)][-RECENT_SIZES:])
        return found

    def claims(self, call: Arguments) -> tuple[Sequence[Any], Sequence[Any]]:
        """What the call writes, and what it reads."""
        writes = self.capture.changed_cells
        if self.capture.changed_arguments:
            given = [call.dynamic[number] for number in self.capture.changed_arguments]
            writes = [*writes, *given, *holders_of(x for x in given if isinstance(x, Tensor))]
        return writes, self._reads + call.dynamic

    def is_misaliased(self, tensors: Sequence[Tensor]) -> bool:
        capture = self.capture
        if self.pinned and any(tensors[i] is not tensor for i, tensor in self.pinned.items()):
            return True
        return capture.minds_aliasing and not capture.cell_ids.isdisjoint(map(id, tensors))

    def mismatch(self, call: Arguments, tensors: Sequence[Tensor]) -> str | None:
        if self._minds_aliasing and self.is_misaliased(tensors):
            return "which arguments it also closes over"
        return self.capture.mismatch(call, tensors)

    def obstacle(self, call: Arguments, tensors: Sequence[Tensor]) -> Obstacle | None:
        call.device, capture = self.device, self.capture
        if not capture.is_repeatable:
            return Obstacle.INHERENT
        is_possible = self._may_have_obstacle or call.has_views or capture.draws
        return obstacle(capture, call, tensors) if is_possible else None

    def run_first(self, call: Arguments, compile: bool) -> Any:
        """The call that was traced."""
        capture, tensors, call.device = self.capture, call.by_value(self.device), self.device
        if found := obstacle(capture, call, tensors):
            capture.undo()
            return found
        try:
            result = self.runner.run(call, tensors, compile)
        except BaseException:
            capture.undo()
            raise
        for twin, given in zip(capture.finish(), call.tensors(self.device), strict=False):
            if twin is not given and twin._scope is context.current().scope:
                attach(twin, given, all_of(read(given).spec), is_detached=False)
        return result


class Cache:
    """The entries by key, the newest first. Only the thread that is tracing changes it.

    Those with free sizes are under the `form` of their calls.

    Attributes:
        carried: By the owners among the arguments, the locations that are inputs too.
        misses: By key, or by owners, how many traces in a row were of no use to the next call.
        why_fixed: By form, why free sizes will not do.
        expects_change: Whether even the first trace for such inputs is to have free sizes.
    """

    def __init__(self) -> None:
        self.entries: dict[Hashable, list[Entry]] = {}
        self.carried: dict[Hashable, list[Location]] = {}
        self.misses: dict[Hashable, int] = {}
        self.traces = self.settled_traces = 0
        self._streak = 0, 0
        self.why_fixed: dict[Hashable, str] = {}
        self.expects_change: Callable[[Sequence[Any]], bool] = lambda inputs: False
        self._traced_at: dict[Hashable, set[Lengths]] = {}
        self._given_up: dict[Hashable, None] = {}

    def candidates(self, call: Arguments) -> Iterator[Entry]:
        yield from self.entries.get(call.key, ())
        form, lengths = call.form()
        for entry in self.entries.get(form, ()):
            if (sized := entry.at(lengths)) is not None:
                yield sized

    def changing_axes(self, call: Arguments) -> list[Any]:
        """The classes of `FreeAxes` for a new trace."""
        form, lengths = call.form()
        earlier = () if form in self.why_fixed else self._traced_at.get(form, ())
        if not earlier and form not in self.why_fixed and self.expects_change(call.dynamic):
            return all_axes(lengths)
        return changing_axes(lengths, list(earlier))

    def has_given_up(self, call: Arguments) -> bool:
        return bool(self._given_up) and (
            call.key in self._given_up or call.owners in self._given_up
        )

    def give_up(self, key: Hashable) -> None:
        _put(self._given_up, key, None)
        self.entries = {
            key: settled
            for key, entries in self.entries.items()
            if (settled := [entry for entry in entries if not entry.capture.unsettled])
        }

    def repeats(self, entry: Entry) -> int:
        """Note that `entry` has served a call, and return how many in a row it has."""
        last, count = self._streak
        self._streak = id(entry), (count := count + 1 if last == id(entry) else 1)
        return count

    def note_hit(self, call: Arguments) -> None:
        self.misses.pop(call.key, None)
        self.misses.pop(call.owners, None)

    def remember(self, call: Arguments, entry: Entry) -> int:
        """Note a new trace. Returns how many in a row have now been unlikely to serve again."""
        capture, misses = entry.capture, 0
        self.traces += 1
        form, lengths = call.form()
        if entry.why_fixed is not None:
            _put(self.why_fixed, form, entry.why_fixed)
        may_compile = capture.is_repeatable or (capture.fills_a_cache and not capture.impurity)
        may_compile |= capture.awaits_confirmation
        if may_compile and len(earlier := self._traced_at.get(form, set())) < MAX_TRACES:
            _put(self._traced_at, form, {*earlier, lengths})
        if capture.impurity or capture.unsettled:
            key = call.owners if capture.moves_key else call.key
            _put(self.misses, key, misses := self.misses.get(key, 0) + 1)
            if misses >= MAX_MISSES:
                self.give_up(key)
                return misses
        else:
            self.note_hit(call)
            self.settled_traces += 1
        if capture.carries:
            locations = [*self.carried.get(call.owners, ()), *capture.carries]
            _put(self.carried, call.owners, list({x.identity: x for x in locations}.values()))
        elif capture.is_repeatable or (misses > 1 and not capture.unsettled):
            is_free = capture.axes is not None and capture.is_repeatable
            self._add(form if is_free else call.key, entry)
        return misses

    def _add(self, key: Hashable, entry: Entry) -> None:
        entries = self.entries
        entries[key] = [entry, *entries.pop(key, ())]
        if sum(map(len, entries.values())) > MAX_TRACES:
            oldest = next(iter(entries))
            entries[oldest] = entries[oldest][:-1]
            if not entries[oldest]:
                del entries[oldest]


def _put(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    table[key] = value
    if len(table) > MAX_TRACES:
        del table[next(iter(table))]
