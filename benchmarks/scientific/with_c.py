"""The floor: value and gradient in plain C on one thread, with derivatives worked out by hand."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scientific import programs


def _compile(name, **constants):
    """The function in `name`.c, which takes float64 arrays and returns a number."""
    flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
    flags += [f"-D{key}={value}" for key, value in constants.items()]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name(f"{name}.c"), Path(folder, f"{name}.so")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, source, "-o", library, "-lm"], check=True)
        function = ctypes.CDLL(str(library))[name]
    function.restype = ctypes.c_double
    return function


def build(program, form):
    observed = program.data[-1]
    steps, outputs = observed.shape
    if program.function is programs.predator_prey_misfit:
        parameters = [program.parameters]
        function = _compile("rk4", STEPS=steps, DT=programs.RK4_DT)
    else:
        parameters = program.parameters
        function = _compile("kalman", STEPS=steps, N=len(parameters[0]), M=outputs)
    gradients = [np.empty(x.shape) for x in parameters]
    arrays = map(np.ascontiguousarray, (*parameters, *program.data, *gradients))
    pointers = [x.ctypes.data_as(ctypes.c_void_p) for x in arrays]
    return lambda *pointers: [function(*pointers), *gradients], pointers


def finish(result):
    return result
