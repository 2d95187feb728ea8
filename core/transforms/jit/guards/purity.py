"""The native functions and objects that are known to hide no state. Any other may."""

from __future__ import annotations

import array
import collections
import contextvars
import datetime
import decimal
import functools
import os
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from plugrad.engine.cell import Wrapper
from plugrad.engine.host import is_torch_tensor

SMALL_ARRAY = 2**20  # bytes: a larger one is not copied on the chance that it will be read
_HEAP_TYPE = 1 << 9  # of `type.__flags__`
_SITE_FOLDERS = frozenset(["site-packages", "dist-packages"])
_OUR_OWN = frozenset(["plugrad", "numpy", "optree", "ml_dtypes", "opt_einsum", "pluggy"])
_NUMERICAL = _OUR_OWN | {"scipy"}
# These run around each of PyTorch's layers and ops, and read only what they are given.
_TORCH_PLUMBING = frozenset(
    f"torch.{name}"
    for names in (
        "nn.modules.module nn.functional nn.parameter overrides _tensor _ops autograd.function",
        "_functorch.predispatch _functorch.vmap _export.utils _library.simple_registry",
        "_dynamo.mutation_guard _dynamo.utils",
    )
    for name in names.split()
)

# What these change is among their arguments, where the guards see it.
_PURE = _NUMERICAL | set(
    "builtins math cmath operator itertools functools collections heapq bisect struct json re sre "  # noqa: SIM905
    "abc weakref contextvars string unicodedata codecs binascii zlib hashlib md5 sha1 sha2 sha256 "
    "sha512 sha3 blake2 statistics random pickle typing types decimal datetime array ast opcode "
    "warnings".split()
)
_EXCEPT = frozenset("input open now utcnow today getcontext fromfile tofile dump".split())  # noqa: SIM905
_FOR_LIBRARIES = ("getrecursionlimit", "__import__")  # whose results do not depend on them
_TORCH_READS = frozenset("clone cpu detach dim item numel numpy size tolist".split())  # noqa: SIM905
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_ALSO_PURE = {
    "sys": {"_getframe", "_getframemodulename", "exc_info", "intern"},
    "thread": {"allocate_lock", "get_ident", "_get_thread_ident"},
    "posix": {"fspath"},
    "nt": {"fspath"},
}

# The snapshot can look into these, or they never change.
_TRANSPARENT = {
    *(object, tuple, list, dict, set, frozenset, slice, bytearray, array.array, int, float, str),
    *(collections.deque, collections.OrderedDict, collections.defaultdict, types.SimpleNamespace),
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType),
    *(types.MappingProxyType, types.CodeType, types.EllipsisType, types.NotImplementedType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.MethodWrapperType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.ClassMethodDescriptorType),
    *(types.GenericAlias, types.UnionType, property, staticmethod, classmethod),
    *(functools.partial, type(functools.cache(len)), weakref.ref, contextvars.ContextVar),
    *(threading.local, *_LOCKS, random.Random.__base__, type(datetime.datetime_CAPI)),
    *(re.Pattern, decimal.Decimal, datetime.datetime, datetime.date, datetime.timedelta),
}
_TORCH_CONSTANTS = {
    ("torch", name) for name in ("device", "dtype", "finfo", "iinfo", "layout", "memory_format")
}
_IMMUTABLE_PACKAGES = frozenset(["operator", "typing", "collections", "struct", "jaxlib"])


VOUCHERS: list[Callable[[Any], bool]] = []
"""Each is asked about a native function before a trace calls it, and may say that it is pure."""


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether this is the standard library, plugrad or what it builds on. Those are not watched."""
    package = _package(module)
    if package not in sys.stdlib_module_names:
        return package in _OUR_OWN or module in _TORCH_PLUMBING
    # A user's own `types.py` or `test.py` lies elsewhere.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith((os.path.dirname(os.__file__), sys.base_exec_prefix))


def is_installed(file: object) -> bool:
    """Whether this is a file of an installed package."""
    return not _SITE_FOLDERS.isdisjoint(str(file).split(os.sep))


def is_package(obj: Any) -> bool:
    """Whether this is a module of an installed package."""
    return isinstance(obj, types.ModuleType) and is_installed(vars(obj).get("__file__"))


def is_numerical(module: str | None) -> bool:
    """Whether the native objects that this module's code uses only compute."""
    return _package(module) in _NUMERICAL


@functools.lru_cache(maxsize=512)
def _native_base(cls: type) -> type:
    """The first class in the MRO that is not written in Python."""
    return next(
        base
        for base in cls.__mro__
        if not base.__flags__ & _HEAP_TYPE
        or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        or isinstance(vars(base).get("__repr__"), types.WrapperDescriptorType)
    )


def is_pure(function: Any, by_user: bool = True) -> bool:
    """Whether a builtin function or method depends on, and changes, only what it is given."""
    module, name, owner = function.__module__, function.__name__, function.__self__
    if isinstance(owner, _LOCKS) or name in _FOR_LIBRARIES:
        return not by_user
    if isinstance(owner, Wrapper) or any(vouches(function) for vouches in VOUCHERS):
        return True
    if is_torch_tensor(owner):
        return name in _TORCH_READS
    if module is None:
        base = _native_base(owner if isinstance(owner, type) else type(owner))
        module = base.__module__
        if module == "builtins" and base.__flags__ & _HEAP_TYPE:  # it only lacks a module's name
            return False
    package = _package(module).lstrip("_")
    return name not in _EXCEPT if package in _PURE else name in _ALSO_PURE.get(package, ())


def is_printing(function: Any) -> bool:
    return function is print or is_standard_stream(function.__self__)


def is_standard_stream(obj: Any) -> bool:
    return obj is not None and (obj is sys.stdout or obj is sys.stderr)


def is_opaque(obj: Any) -> bool:
    """Whether `obj` has state that only native code can see, or too much to keep a copy of."""
    if isinstance(obj, np.ndarray):
        return obj.dtype.hasobject or (isinstance(obj, np.memmap) and obj.nbytes > SMALL_ARRAY)
    if is_torch_tensor(obj):
        return obj.device.type != "cpu" or obj.is_sparse or obj.nbytes > SMALL_ARRAY
    if type(obj) is functools.partial and isinstance(obj.func, types.BuiltinFunctionType):
        return not is_pure(obj.func)  # the hook is not told of a call from C
    if obj is sys.modules:
        return True
    base = _native_base(cast(Any, type(obj)))
    if isinstance(obj, type | tuple | BaseException | Wrapper) or base in _TRANSPARENT:
        return False
    if is_standard_stream(obj) or (base.__module__, base.__name__) in _TORCH_CONSTANTS:
        return False
    if type(obj).__name__.startswith("pybind11_detail_function_record"):
        return False  # it only describes a function, and a call of that is judged
    if isinstance(obj, Iterator):
        return True
    package = _package((callable(obj) and getattr(obj, "__module__", None)) or base.__module__)
    return package.lstrip("_") not in _NUMERICAL | _IMMUTABLE_PACKAGES
