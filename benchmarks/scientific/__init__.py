"""Scientific programs in float64, for plugrad, for JAX and in plain C.

To profile one of plugrad's:

    function, arguments = benchmarks.scientific.build("kalman", steps=500)
    value, gradient = function(*arguments)
"""

import importlib

from benchmarks.scientific import plain, programs

PROGRAMS = programs.PROGRAMS | plain.PROGRAMS
_MODULES = {
    "numpy-jit": "with_plugrad",
    "by component": "with_plugrad",
    "jax.jit": "with_jax",
    "C": "with_c",
}

# Forms that came close to winning stay, since which one is fastest depends on the machine.
JAX_FORMS = {
    "rk4": ["scalars"],
    "kalman": ["checkpointed", "by entries"],
    "hmc": ["plain"],
    "stencil": ["plain", "assignment"],
    "lj": ["plain", "by coordinate"],
    "gmm": ["plain", "one product"],
    "spectral": ["plain", "checkpointed"],
    "spectral_2d": ["plain", "checkpointed"],
    "expm": ["plain", "all at once"],
    "polynomial": ["plain", "horner"],
    "nearest": ["plain", "by dimension", "expanded"],
    "camera": ["plain", "by component"],
    "nested": ["plain"],
    "doubling": ["plain"],
}
FLOORS = ("C", "by component")
WRITTEN_IN_C = ("rk4", "kalman")


def entries(name):
    """Each contender that has the program, with each of its forms."""
    floor = [("C", "plain")] if name in WRITTEN_IN_C else []
    floor += [("by component", "by component")] * (name == "camera")
    return [("numpy-jit", "plain"), *(("jax.jit", form) for form in JAX_FORMS[name]), *floor]


def load(contender):
    """Import a contender's library, and only that one."""
    return importlib.import_module(f"{__name__}.{_MODULES[contender]}")


def build(name, contender="numpy-jit", form="plain", odd=False, **sizes):
    """A compiled function, not yet called, and its arguments."""
    program = (PROGRAMS | {"deep_network": programs.deep_network})[name](odd, **sizes)
    return load(contender).build(program, form)
