"""What tracing a library's whole model calls for: many guards, shared caches, constants."""

import functools
import threading
import types

import numpy as np
import pytest

import plugrad as pg
from plugrad import _internal, nn


class Part(_internal.Guarded):
    def __init__(self):
        self.gain, self.terms, self.table = 1, [1], {"a": 1}

    def total(self):
        return self.gain + sum(self.terms) + sum(len(key) * x for key, x in self.table.items())


class Other(Part):
    def total(self):
        return 0


CHANGES = {
    "an attribute": lambda part: setattr(part, "gain", 2),
    "a new attribute": lambda part: setattr(part, "total", lambda: 9),
    "an element": lambda part: part.terms.__setitem__(0, 5),
    "a length": lambda part: part.terms.append(5),
    "a key": lambda part: part.table.update(long=part.table.pop("a")),
    "a new key": lambda part: part.table.update(b=1),
    "a class": lambda part: setattr(part, "__class__", Other),
    "a whole __dict__": lambda part: setattr(part, "__dict__", vars(part) | {"gain": 7}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_one_change_among_thousands_of_guards_is_noticed(change, counted):
    parts = [Part() for _ in range(200)]

    def function(x):
        return x * sum(part.total() for part in parts)

    jitted = counted(function)
    assert [jitted(1.0).item() for _ in range(2)] == [600, 600] and jitted.traces == 1
    CHANGES[change](parts[77])
    assert jitted(1.0).item() == function(1.0) != 600


def test_a_change_that_is_undone_among_thousands_of_guards_needs_no_trace(counted):
    parts = [Part() for _ in range(200)]
    jitted = counted(lambda x: x * sum(part.total() for part in parts))
    for gain in [1, 2, 1, 2, 2, 1]:
        parts[77].gain = gain
        assert jitted(1.0).item() == 599 + gain
    assert jitted.traces == 2


@pytest.mark.parametrize("size", [None, 2])
def test_a_cache_may_grow_but_not_change(size, counted):
    source = types.SimpleNamespace(gain=2)
    cached = functools.lru_cache(size)(lambda n: n * source.gain)
    jitted = counted(lambda x: x * cached(1))
    cached(1)
    assert jitted(1.0).item() == 2
    cached(5)
    assert (jitted(1.0).item(), jitted.traces) == (2, 1)
    source.gain = 3
    cached.cache_clear()
    cached(1), cached(2 / 3)  # the old result is there again, for another key
    assert jitted(1.0).item() == 3


def test_what_follows_from_constants_can_be_read():
    jitted = pg.jit(lambda x: x * (pg.arange(x.shape[0]) * 2).sum().item())
    assert [jitted(pg.ones(n))[0].item() for n in (2, 3, 4)] == [2, 6, 12]


def test_a_call_of_a_type_leaves_sizes_free(counted):
    def function(x):
        pair = [x, x * x.shape[0]]
        return type(pair)(reversed(pair))[0]

    jitted = counted(function)
    assert [jitted(pg.ones(n))[0].item() for n in (2, 3, 4, 5)] == [2, 3, 4, 5]
    assert jitted.traces == 2
    converted = pg.jit(lambda x: x * type(x.shape[0])(2.5))
    assert [converted(pg.ones(n))[0].item() for n in (2, 3, 4)] == [2, 2, 2]


def test_a_tensor_that_a_checkpoint_stores_has_its_value_and_history():
    seen, x = [], pg.tensor([1.0, 2.0], requires_grad=True)
    y = pg.checkpoint(lambda x: seen.append(x * x) or pg.sin(seen[0]))(x)
    (y + seen[0]).sum().backward()
    assert seen[0].tolist() == [1, 4]
    np.testing.assert_allclose(x.grad, [2 * (np.cos(1) + 1), 4 * (np.cos(4) + 1)])


@pytest.mark.filterwarnings("ignore:jit")
def test_a_trace_that_is_given_up_leaves_no_lock_held():
    lock, is_free = threading.Lock(), []

    def function(x):
        if x.shape[0] > 2:
            pg.while_tracing(
                lambda: is_free.append(not lock.locked()) or (lock.locked() and lock.release())
            )
            with lock:
                x = x + 1
        return x

    jitted = pg.jit(function)
    assert [jitted(pg.ones(n))[0].item() for n in (2, 3)] == [1, 2]
    assert len(is_free) > 1 and all(is_free)


@pytest.mark.parametrize("spare", [0, 400])
@pytest.mark.parametrize("kind", ["modules", "parameters", "children"])
def test_members_that_change_places_are_noticed(kind, spare):
    model = nn.ModuleList(nn.Identity() for _ in range(spare))
    holder = {"modules": nn.ModuleDict, "parameters": nn.ParameterDict, "children": nn.Module}[kind]
    model.append(holder := holder())
    for name, value in [("a", 2.0), ("b", 3.0)]:
        member = (
            nn.Parameter(value) if kind == "parameters" else nn.ParameterList([pg.tensor(value)])
        )
        setattr(holder, name, member)

    jitted = pg.jit(lambda x: x * next(model.parameters()))
    assert [jitted(1.0).item() for _ in range(2)] == [2, 2]
    first = holder.a
    del holder.a
    holder.a = first
    assert jitted(1.0).item() == 3
