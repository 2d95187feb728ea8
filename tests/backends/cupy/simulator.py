"""A stand-in for CuPy that runs on the host, to exercise the backend where there is no GPU.

    pytest --cupy=simulator

It shows that the backend's logic and its generated CUDA are right, not that CuPy or a GPU behaves
as it is simulated. NumPy does the arithmetic, but:

- every name and keyword must exist in the installed CuPy;
- arrays refuse to mix with host arrays, or to be used while another GPU is current;
- the first of repeated writes wins, `ufunc.at` has few dtypes, `empty` is not zero, and a failed
  factorization is silent outside `errstate`;
- CUDA source must compile with NVRTC. It is then compiled as host C++, and its threads run one
  after another, last first;
- a stream that is being captured records kernels and products with their arguments, runs none,
  and refuses all other work.
"""

import contextlib
import ctypes
import functools
import inspect
import operator
import re
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path
from unittest import mock

import cupy
import cupyx.scipy.special
import numpy as np
import scipy.linalg
import scipy.special
from cupy.cuda import nvrtc

from tests.backends.cupy import host_cublas

with mock.patch.dict(vars(cupy.cuda), cublas=mock.Mock()):  # its signatures need no cuBLAS
    import cupyx.scipy.linalg

SHIM = """
#include <math.h>
#define __global__
#define __device__
struct Index { unsigned x; };
static thread_local Index blockIdx, blockDim, threadIdx;
#define EACH_THREAD(grid, block) \
    for (blockDim.x = block, blockIdx.x = grid; blockIdx.x--;) \
        for (threadIdx.x = block; threadIdx.x--;)
template <class T> void atomicAdd(T* total, T x) { *total += x; }
template <class T> void atomicMax(T* most, T x) { if (x > *most) *most = x; }
struct Pointer {
    void* address;
    template <class T> operator T*() { return (T*)address; }
    operator unsigned long long() { return (unsigned long long)address; }  // a size
};
"""
# C++'s own headers and library would triple the time for each module.
HOST_COMPILER = "c++ -xc++ -std=c++17 -w -pipe -shared -fPIC -nostdinc++ -nostdlib"
ATOMIC_DTYPES = {np.dtype(name) for name in ("int32", "uint32", "uint64", "float32", "float64")}


class Stream:
    """Work runs as soon as it is queued, unless it is captured."""

    captures = {}  # noqa: RUF012

    def __init__(self, non_blocking=False):
        self.ptr = id(self)

    def __enter__(self):
        self._outer, state.stream = state.stream, self
        return self

    def __exit__(self, *error):
        state.stream = self._outer

    def wait_event(self, event):
        pass

    def begin_capture(self):
        self.captures[self.ptr] = []

    def end_capture(self):
        captured = self.captures.pop(self.ptr)
        return types.SimpleNamespace(launch=lambda stream: [work() for work in captured])

    @classmethod
    def enqueue(cls, ptr, work):
        if ptr in cls.captures:
            cls.captures[ptr].append(work)
        else:
            work()


class State(threading.local):
    device = 0
    stream = Stream()
    linalg = "ignore"


state = State()


@contextlib.contextmanager
def setting(**values):
    before = {name: getattr(state, name) for name in values}
    vars(state).update(values)
    try:
        yield
    finally:
        vars(state).update(before)


class Device(contextlib.ExitStack):
    def __init__(self, ordinal=None):
        super().__init__()
        self.id = state.device if ordinal is None else ordinal
        self.compute_capability = ("80", "75")[self.id]

    def __enter__(self):
        self.enter_context(setting(device=self.id))


class Array:
    __array_ufunc__ = None

    def __init__(self, host):
        assert state.stream.ptr not in Stream.captures, "an array was made during a capture"
        vars(self).update(host=np.asarray(host), ordinal=state.device)

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a NumPy array")

    @property
    def device(self):
        device = setting(device=self.ordinal)
        device.id = self.ordinal
        return device

    @property
    def data(self):
        assert self.host.flags.c_contiguous and self.ordinal == state.device
        return types.SimpleNamespace(ptr=self.host.ctypes.data)

    def set(self, host):
        np.copyto(unwrap(self), host, "no")

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(cupy.ndarray, name):
            raise AttributeError(name)
        value = getattr(self.host, name)
        if callable(value):
            return functools.partial(on_device(getattr(np.ndarray, name)), self)
        return wrap(getattr(unwrap(self), name)) if name in ("real", "imag") else value

    def __setattr__(self, name, value):
        setattr(unwrap(self), name, unwrap(value))

    def __setitem__(self, index, value):
        index, value = unwrap(index), unwrap(value)
        if isinstance(index, np.ndarray):
            index, value = index[::-1], value[::-1]
        unwrap(self)[index] = value

    def __iter__(self):
        return map(Array, unwrap(self))

    def __int__(self):
        return int(self.host)


def unwrap(x):
    assert state.stream.ptr not in Stream.captures, "an array was used during a capture"
    if isinstance(x, np.ndarray):
        raise TypeError("a host array was passed to CuPy")
    if isinstance(x, Array) and x.ordinal != state.device:
        raise ValueError(f"an array on GPU {x.ordinal} was used while {state.device} was current")
    if isinstance(x, tuple | list):
        return type(x)(map(unwrap, x))
    return x.host if isinstance(x, Array) else x


def wrap(x):
    return tuple(map(wrap, x)) if isinstance(x, tuple) else None if x is None else Array(x)


def on_device(function):
    @np.errstate(all="ignore")
    def call(*args, **kwargs):
        return wrap(function(*map(unwrap, args), **kwargs))

    return call


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "and",
    "or",
    "xor",
    "neg",
    "eq",
    "ne",
    "lt",
    "gt",
    "getitem",
]:
    setattr(Array, f"__{_name}__", on_device(getattr(operator, f"__{_name}__")))


def empty(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return Array(np.full(size, 0x7B, np.uint8).view(dtype).reshape(shape))


def atomic(ufunc):
    def at(array, indices, values):
        if array.dtype not in ATOMIC_DTYPES:
            raise TypeError(f"{ufunc.__name__}.at does not support {array.dtype}")
        ufunc.at(array, indices, values)

    return on_device(at)


def silent_unless_asked(function):
    def call(*operands):
        try:
            return function(*operands)
        except np.linalg.LinAlgError:
            if state.linalg == "raise":
                raise
            return np.ones_like(operands[-1])

    return on_device(call)


def solve_triangular(a, b, lower, unit_diagonal):
    trsm, x = scipy.linalg.get_blas_funcs("trsm", (a, b)), np.empty_like(b)
    for index in np.ndindex(a.shape[:-2]):
        x[index] = trsm(1, a[index], b[index], lower=lower, diag=unit_diagonal)
    return x


@functools.cache
def compile_for_gpu(source, options=()):
    program = nvrtc.createProgram(source, "plugrad.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*options, "--gpu-architecture=sm_80"])
        assert nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def compile_for_host(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = [*HOST_COMPILER.split(), "-o", library, "-", "-lm"]
        subprocess.run(command, input=SHIM + source, text=True, check=True)
        return ctypes.CDLL(str(library))


def raw_module(*, code, options):
    compile_for_gpu(code, options)
    for name, parameters in re.findall(r"__global__ void (\w+)\((.*)\)", code):
        arguments = ", ".join(f"p[{i}]" for i in range(parameters.count(",") + 1))
        code += f"""extern "C" void launch_{name}(unsigned grid, unsigned block, Pointer* p) {{
            EACH_THREAD(grid, block) plugrad::{name}({arguments}); }}"""
    library, ordinal = compile_for_host(code), state.device

    def launch(name, grid, block, arguments):
        assert state.device == ordinal and all(type(x) is np.uint64 for x in arguments)
        pointers = (ctypes.c_void_p * len(arguments))(*map(int, arguments))
        work = functools.partial(library[f"launch_{name}"], *grid, *block, pointers)
        Stream.enqueue(state.stream.ptr, work)

    return types.SimpleNamespace(get_function=lambda name: functools.partial(launch, name))


def elementwise_kernel(in_params, out_params, operation, name, preamble):
    cupy.ElementwiseKernel(in_params, out_params, operation, name)  # it parses the parameters
    dtype = np.dtype(out_params.split()[0])
    c_type = {"float32": "float", "float64": "double"}.get(dtype.name, f"plugrad::{dtype}_t")
    code = f"""{preamble} namespace plugrad {{
        extern "C" __global__ void each({c_type}* xs, {c_type}* ys, {c_type}* zs) {{
            auto x = xs[blockIdx.x], y = ys[blockIdx.x]; auto& z = zs[blockIdx.x]; {operation};
        }} }}"""
    headers = Path(cupy.__file__).parent / "_core/include"
    compile_for_gpu(f"#include <cupy/carray.cuh>\n{code}", (f"-I{headers}", "-default-device"))
    module = functools.cache(lambda device: raw_module(code=code, options=()))

    def call(*operands):
        x, y = (Array(np.array(a, order="C")) for a in np.broadcast_arrays(*unwrap(operands)))
        assert x.dtype == y.dtype == dtype
        z = empty(x.shape, dtype)
        kernel = module(state.device).get_function("each")
        kernel((z.size,), (1,), [np.uint64(a.data.ptr) for a in (x, y, z)])
        return z

    return call


SIMULATED = {
    "cupy.asarray": lambda host: Array(np.array(host)),
    "cupy.asnumpy": lambda array: np.array(unwrap(array), order="C"),
    "cupy.empty": empty,
    "cupy.add.at": atomic(np.add),
    "cupy.maximum.at": atomic(np.maximum),
    "cupy.argsort": on_device(functools.partial(np.argsort, stable=True)),
    "cupy.linalg.cholesky": silent_unless_asked(np.linalg.cholesky),
    "cupy.linalg.solve": silent_unless_asked(np.linalg.solve),
    "cupy.cuda.Device": Device,
    "cupy.cuda.runtime.getDeviceCount": lambda: 2,
    "cupy.cuda.Stream": Stream,
    "cupy.cuda.Event": lambda disable_timing: mock.Mock(["record"]),
    "cupy.cuda.get_current_stream": lambda: state.stream,
    "cupy.cuda.get_cublas_handle": threading.get_ident,
    "cupy.RawModule": raw_module,
    "cupy.ElementwiseKernel": elementwise_kernel,
    "cupyx.errstate": setting,
    "cupyx.scipy.linalg.solve_triangular": on_device(solve_triangular),
}


@functools.cache
def check_signature(real, count, *keywords):
    if inspect.isfunction(real):
        inspect.signature(real).bind(*range(count), **dict.fromkeys(keywords))


class Mirror:
    """A module or function of the real CuPy, played by its counterpart in NumPy or SciPy."""

    def __init__(self, path, real, counterpart):
        self._path, self._real, self._counterpart = path, real, counterpart
        self._function = SIMULATED.get(path) or on_device(counterpart)

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if name.startswith("__"):
            return real
        mirror = Mirror(f"{self._path}.{name}", real, getattr(self._counterpart, name, None))
        setattr(self, name, mirror)
        return mirror

    def __call__(self, *args, **kwargs):
        check_signature(self._real, len(args), *kwargs)
        return self._function(*args, **kwargs)


@functools.cache
def install():
    """Take CuPy's place in this process. Call it before the backend is loaded."""
    nvrtc.getVersion()  # loading NVRTC needs the real CuPy
    sys.modules["cupy"] = Mirror("cupy", cupy, np)
    sys.modules["cupy"].ndarray = Array
    sys.modules["cupyx"] = Mirror("cupyx", cupyx, types.SimpleNamespace(scipy=scipy))
    host_cublas.install(Stream.enqueue, Stream.captures.__contains__)
