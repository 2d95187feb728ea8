"""The verifier finds a pass that has gone wrong."""

import dataclasses

import pytest

import plugrad as pg
from plugrad.backends.fusion import strided
from plugrad.backends.fusion.verify import MiscompileError
from plugrad.backends.numpy.compiler import memory, schedule
from tests.fuzz.compiled import compiling_for


def widened_copies(monkeypatch):
    """Each thread's copy of a mask in 32 bits, where its kernel writes bytes."""
    original = schedule._privatize

    def privatize(kernel, threads):
        parts = list(original(kernel, threads))
        for argument in (a for a in kernel.arguments if a.combine):
            argument.buffer = dataclasses.replace(argument.buffer, is_widened=True)
        return parts

    monkeypatch.setattr(schedule, "_privatize", privatize)


def shifted_windows(monkeypatch):
    original = strided.View.window

    def window(self, bounds):
        view = original(self, bounds)
        return view._replace(offset=view.offset + 1)

    monkeypatch.setattr(strided.View, "window", window)


def everything_in_one_place(monkeypatch):
    original = memory._allocate

    def allocate(moments, sizes):
        offsets, end = original(moments, sizes)
        return dict.fromkeys(offsets, 0), end

    monkeypatch.setattr(memory, "_allocate", allocate)


def stages_that_ignore_alignment(monkeypatch):
    monkeypatch.setattr(schedule, "cluster", lambda kernels, *rules, **more: [list(kernels)])


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (widened_copies, "misreads"),
        (shifted_windows, "leaves its buffer"),
        (everything_in_one_place, "overwritten"),
        (stages_that_ignore_alignment, "another chunk's data"),
    ],
)
def test_a_broken_pass_is_caught(sabotage, complaint, monkeypatch):
    def function(x):
        y = pg.sin(x)
        z = y.T @ y[::-1] + pg.cos(x).T
        return (x > 0).any(axis=0), z[1:] - z[:-1]

    sabotage(monkeypatch)
    with compiling_for(2), pytest.raises(MiscompileError, match=complaint):
        pg.jit(function)(pg.ones((512, 512)))
