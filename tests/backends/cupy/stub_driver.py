"""The real CuPy and NVRTC, over a driver with two GPUs that compute nothing.

    python tests/backends/cupy/stub_driver.py PYTEST_ARGUMENTS

CuPy chooses its loops, checks its operands, compiles and allocates as it would on a card. Launches
are only counted, addresses have no memory behind them, and whatever is read back is zero.

CuPy's compiled modules call one another through the pointers in `__pyx_capi__`, which each copies
when it is imported. So those of the runtime and the driver are swapped before `import cupy`.
"""

import collections
import ctypes
import inspect
import itertools
import os
import sys
import tempfile
import threading
import types

import host_cublas
from cupy_backends.cuda import libs
from cupy_backends.cuda.api import driver, runtime

GPU_BYTES = 80 * 2**30
DEVICE_TO_HOST = 2
ATTRIBUTES = {1: 1024, 16: 108, 75: 8, 76: 0}  # threads in a block, SMs, compute capability
C_TYPES = {
    "PyObject *": ctypes.py_object,
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "intptr_t": ctypes.c_ssize_t,
}


class Driver(threading.local):
    """Each method takes the place of CuPy's function of that name."""

    calls = collections.Counter()  # noqa: RUF012
    _handles = itertools.count(16)
    _addresses = itertools.count(GPU_BYTES, GPU_BYTES)
    _pinned = {}  # noqa: RUF012
    _device = 0
    _capturing = None

    def getDeviceCount(self):
        return 2

    def getDevice(self):
        return self._device

    def setDevice(self, device):
        self._device = device

    def deviceGetAttribute(self, attribute, device):
        return ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self):
        return {"warpSize": 32}

    def runtimeGetVersion(self):
        return driver.get_build_version()

    def memGetInfo(self):
        return GPU_BYTES, GPU_BYTES

    def malloc(self, size):
        return next(self._addresses)

    def hostAlloc(self, size, flags):
        memory = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def pointerGetAttributes(self):  # CuPy 14.0 has no pointerGetMemoryType
        return runtime.PointerAttributes(self._device, 0, 0, 0)

    def memcpy(self, target, source, size, kind):
        if kind == DEVICE_TO_HOST:
            self.calls["read back"] += 1
            ctypes.memset(target, 0, size)

    def launchKernel(self):
        self.calls["captured" if self._capturing else "launched"] += 1

    def streamBeginCapture(self, stream):
        self._capturing = stream

    def streamIsCapturing(self, stream):
        return stream == self._capturing

    def streamEndCapture(self, stream):
        self._capturing = None
        return self._create()

    def _create(self):
        return next(self._handles)

    def _ignore(self):
        return None

    def _succeed(self):
        return 0

    memcpyAsync, driverGetVersion = memcpy, runtimeGetVersion
    moduleLoadData = moduleGetFunction = graphInstantiate = ctxGetCurrent = _create
    streamCreate = streamCreateWithFlags = streamCreateWithPriority = eventCreateWithFlags = _create
    free = freeHost = memset = memsetAsync = memcpyPeer = memcpyPeerAsync = moduleUnload = _ignore
    eventRecord = eventSynchronize = eventDestroy = streamWaitEvent = _ignore
    streamSynchronize = streamDestroy = deviceSynchronize = _ensure_context = _ignore
    graphLaunch = graphDestroy = graphExecDestroy = _ignore
    eventQuery = pointerGetMemoryType = deviceCanAccessPeer = _succeed


def capsule_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *parameters)((name, ctypes.pythonapi))


signature_of = capsule_function("PyCapsule_GetName", ctypes.c_char_p)
set_pointer = capsule_function("PyCapsule_SetPointer", ctypes.c_int, ctypes.c_void_p)
keep_for_ever = capsule_function("Py_IncRef", None)


def swap(module, name, method):
    """Have both Python and CuPy's compiled code call `method`, with the arguments it names."""
    count = len(inspect.signature(method).parameters)

    def function(*arguments):
        Driver.calls[name] += 1
        return method(*arguments[:count])

    capsule = module.__pyx_capi__[name]
    result, _, parameters = signature_of(capsule).decode().removesuffix(")").partition("(")
    used = [C_TYPES[each] for each in parameters.split(", ")[:count]]
    result = "PyObject *" if "__pyx_obj_" in result else result.strip()
    callback = ctypes.PYFUNCTYPE(C_TYPES[result], *used)(function)
    keep_for_ever(callback)
    set_pointer(capsule, ctypes.cast(callback, ctypes.c_void_p))
    setattr(module, name, function)


class CupyBlas(types.ModuleType):
    """cuBLAS as CuPy wraps it. Every handle and constant is 1."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return 1 if name.isupper() else self._call

    def _call(self, *arguments):
        if runtime.streamIsCapturing(sys.modules["cupy"].cuda.get_current_stream().ptr):
            raise NotImplementedError("CuPy refuses to call cuBLAS during stream capture")
        return 1


def install():
    """Call it before anything imports CuPy."""
    assert "cupy" not in sys.modules
    stub = Driver()
    for module in (runtime, driver):
        for name in module.__pyx_capi__.keys() & dir(Driver):
            swap(module, name, getattr(stub, name))

    # CUB, Thrust and cuBLAS are compiled already, and would go to the real driver.
    os.environ["CUPY_ACCELERATORS"] = ""
    libs.cublas = sys.modules[f"{libs.__name__}.cublas"] = CupyBlas("cublas")
    import cupy

    cupy.cuda.thrust.argsort = lambda *arguments: None
    host_cublas.install(lambda stream, work: stub.launchKernel(), stub.streamIsCapturing)


if __name__ == "__main__":
    import pytest

    sys.modules["stub_driver"] = sys.modules[__name__]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CUPY_CACHE_DIR"] = cache
        install()
        status = pytest.main(sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # CuPy would call the driver after Python has taken the stubs apart
