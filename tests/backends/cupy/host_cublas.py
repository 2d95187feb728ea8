"""The functions of cuBLAS that the backend calls, with the prototypes of `cublas_api.h`.

The host's Fortran BLAS multiplies. cuBLAS follows its conventions, so they are not restated here.
"""

import ctypes
import types
from ctypes import POINTER, c_char, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p

import ml_dtypes
import numpy as np
from scipy.linalg import cython_blas

INVALID_VALUE = 7
HALVES = {2: np.float16, 14: ml_dtypes.bfloat16}
FLOAT, COMPUTE_32F = 0, 68
MESSAGE = ctypes.create_string_buffer(b"an unsupported value or parameter was passed")


def fortran_gemm(letter):
    capsule = cython_blas.__pyx_capi__[f"{letter.lower()}gemm"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return ctypes.CFUNCTYPE(None, *[c_void_p] * 13)(address)


def products(letter, real, submit):
    gemm, size = fortran_gemm(letter), ctypes.sizeof(real)

    def multiply(handle, transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, count, operands):
        if lda < (k if transa else m) or ldb < (n if transb else k) or ldc < m:
            return INVALID_VALUE
        transposes = [ctypes.pointer(c_char(b"NT"[flag])) for flag in (transa, transb)]
        m, n, k, lda, ldb, ldc = (ctypes.pointer(c_int(x)) for x in (m, n, k, lda, ldb, ldc))
        alpha, beta = (ctypes.pointer(real(x[0])) for x in (alpha, beta))

        def work():
            for a, b, c in map(operands, range(count)):
                gemm(*transposes, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)

        return submit(handle, work)

    start, scalar = [c_void_p, *[c_int] * 5], POINTER(real)
    matrix, matrices = [c_void_p, c_int, c_longlong], [POINTER(c_void_p), c_int]

    @ctypes.CFUNCTYPE(c_int, *start, scalar, *matrix, *matrix, scalar, *matrix, c_int)
    def strided(*arguments):
        *head, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = arguments
        walks = [(a, step_a), (b, step_b), (c, step_c)]
        return multiply(
            *head, lda, ldb, beta, ldc, count, lambda i: [x + i * step * size for x, step in walks]
        )

    @ctypes.CFUNCTYPE(c_int, *start, scalar, *matrices, *matrices, scalar, *matrices, c_int)
    def listed(*arguments):
        *head, a, lda, b, ldb, beta, c, ldc, count = arguments
        return multiply(*head, lda, ldb, beta, ldc, count, lambda i: [a[i], b[i], c[i]])

    return {f"cublas{letter}gemmStridedBatched": strided, f"cublas{letter}gemmBatched": listed}


def of_halves(submit):
    """`cublasGemmStridedBatchedEx`, for half precision into float32."""
    matrix = [c_void_p, c_int, c_int, c_longlong]
    scalar = POINTER(c_float)

    def stack(count, rows, columns, address, code, pitch, step):
        dtype = np.dtype(HALVES.get(code, np.float32))
        extent = (count - 1) * step + (columns - 1) * pitch + rows
        memory = np.frombuffer((c_char * (extent * dtype.itemsize)).from_address(address), dtype)
        strides = [n * dtype.itemsize for n in (step, 1, pitch)]
        return np.ndarray((count, rows, columns), dtype, memory.view(np.uint8), strides=strides)

    @ctypes.CFUNCTYPE(
        c_int, c_void_p, *[c_int] * 5, scalar, *matrix, *matrix, scalar, *matrix, *[c_int] * 3
    )
    def strided(handle, transa, transb, m, n, k, alpha, *rest):
        a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        shapes = (k, m) if transa else (m, k), (n, k) if transb else (k, n), (m, n)
        is_known = a[1] == b[1] in HALVES and (c[1], compute) == (FLOAT, COMPUTE_32F)
        is_short = any(x[2] < rows for x, (rows, _) in zip((a, b, c), shapes, strict=True))
        if not is_known or is_short or (alpha[0], beta[0]) != (1, 0):
            return INVALID_VALUE

        def work():
            x, y, out = (stack(count, *s, *z) for s, z in zip(shapes, (a, b, c), strict=True))
            x, y = x.astype(np.float32), y.astype(np.float32)
            out[...] = (x.mT if transa else x) @ (y.mT if transb else y)

        return submit(handle, work)

    return strided


def install(enqueue, is_capturing):
    """Have the backend's products go to `enqueue(stream, work)`."""
    from plugrad.backends.cupy.compiler import cublas

    streams, workspaces = {}, {}

    @ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
    def set_stream(handle, stream):
        streams[handle], workspaces[handle] = stream or 0, None
        return 0

    @ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
    def set_workspace(handle, workspace, size):
        workspaces[handle] = workspace
        return 0 if workspace else INVALID_VALUE

    @ctypes.CFUNCTYPE(c_void_p, c_int)
    def describe(status):
        return ctypes.addressof(MESSAGE)

    def submit(handle, work):
        if is_capturing(streams[handle]) and not workspaces[handle]:
            return INVALID_VALUE  # stricter than cuBLAS, which would allocate inside the graph
        enqueue(streams[handle], work)
        return 0

    library = types.SimpleNamespace(
        cublasSetStream_v2=set_stream,
        cublasSetWorkspace_v2=set_workspace,
        cublasGetStatusString=describe,
        cublasGemmStridedBatchedEx=of_halves(submit),
        **products("S", c_float, submit),
        **products("D", c_double, submit),
    )
    cublas._library = lambda: library
