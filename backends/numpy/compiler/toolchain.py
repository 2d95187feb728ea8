"""Building C with the system compiler, through a cache on disk."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MAX_CACHE_BYTES = 256 * 1024 * 1024

# Dropping errno and floating-point traps changes no result. Loops are vectorised, but straight code
# is not: there GCC 12 drops the rounding from `(double)(float)x`.
_FLAGS = (
    "-std=gnu11 -O2 -shared -fPIC -pipe -w -pthread -fopenmp-simd "
    "-fno-math-errno -fno-trapping-math -ffp-contract=off -fno-tree-slp-vectorize"
)


class CompilerError(RuntimeError):
    """There is no C compiler, or it does not work."""


@functools.cache
def command() -> tuple[str, ...]:
    """The compiler from `CC` or the path, with our flags and any in `PLUGRAD_CFLAGS`."""
    if not hasattr(os, "getuid"):
        raise CompilerError("its runtime needs a POSIX system")
    name, *options = shlex.split(os.environ.get("CC", "")) or [
        next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    ]
    path = shutil.which(name)
    if path is None:
        raise CompilerError(f"no C compiler named {name!r} was found")
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    target = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    extra = shlex.split(os.environ.get("PLUGRAD_CFLAGS", ""))
    return path, *options, *_FLAGS.split(), *target, *extra


@functools.cache
def _machine() -> str:
    """What a binary depends on besides its source: the compiler, its flags and this CPU."""
    binary = os.stat(command()[0])
    cpu = platform.machine()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        pattern = r"^(?:model name|flags|Features|CPU part)\s*:.*"
        cpu += "".join(
            sorted(set(re.findall(pattern, info.read(8192).split("\n\n")[0], re.MULTILINE)))
        )
    return repr((command(), binary.st_size, binary.st_mtime_ns, cpu))


@functools.cache
def cache_folder() -> Path:
    """A folder that only this user can write to. If there is none, one for this process."""
    with contextlib.suppress(OSError, RuntimeError):
        chosen = os.environ.get("PLUGRAD_CACHE_DIR")
        folder = Path(
            chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "plugrad")
        )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if (
            status.st_uid == os.getuid()
            and not status.st_mode & 0o022
            and os.access(folder, os.W_OK)
        ):
            return folder.absolute()
    folder = Path(tempfile.mkdtemp(prefix="plugrad-"))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: Path, creator: int) -> None:
    if os.getpid() == creator:  # not in a forked child
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def read_c(name: str) -> str:
    """A file of `c/`, with the text of each one that it includes."""
    text = Path(__file__).with_name("c").joinpath(name).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"\n', lambda include: read_c(include[1]), text)


class Unit(NamedTuple):
    """One run of the compiler."""

    source: str
    flags: tuple[str, ...] = ()


def load(source: str, *flags: str) -> ctypes.CDLL:
    """The shared library that `source` compiles to."""
    return load_all([Unit(source, flags)])[0]


def load_all(units: Sequence[Unit]) -> list[ctypes.CDLL]:
    """The library of each unit. Those that the cache lacks are built at the same time."""
    try:
        machine, folder = _machine(), cache_folder()
        paths = [folder / f"{_digest(repr((machine, *unit)).encode())}.so" for unit in units]
        loaded = dict(zip(paths, map(_load_cached, paths), strict=True))
        if missing := {
            path: unit for path, unit in zip(paths, units, strict=True) if not loaded[path]
        }:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                loaded.update(_build(missing, Path(scratch)))
            _evict(folder)
    except OSError as error:
        raise CompilerError(f"compiled code cannot be stored or loaded: {error}") from error
    return [library for path in paths if (library := loaded[path])]


def _load_cached(library: Path) -> ctypes.CDLL | None:
    # Loading a truncated library would crash the process, so a checksum lies beside each.
    with contextlib.suppress(OSError):
        if library.with_suffix(".sum").read_bytes() == _digest(library.read_bytes()).encode():
            library.touch()
            return ctypes.CDLL(str(library))
    return None


def _build(units: dict[Path, Unit], scratch: Path) -> dict[Path, ctypes.CDLL]:
    """It starts processes and no threads, since Python refuses those while it shuts down."""
    loaded = {}
    with contextlib.ExitStack() as running:
        compilers = []
        for library, (source, flags) in units.items():
            built = scratch / library.name
            built.with_suffix(".c").write_text(source, encoding="utf-8")
            arguments = [*command(), *flags, "-o", str(built), str(built.with_suffix(".c")), "-lm"]
            process = subprocess.Popen(arguments, stderr=subprocess.PIPE, errors="replace")
            compilers.append((library, built, running.enter_context(process)))
        for library, built, process in compilers:
            _, complaint = process.communicate()
            if process.returncode:
                raise CompilerError(f"{command()[0]} failed: {complaint.strip()[:2000]}")
            loaded[library] = ctypes.CDLL(str(built))
            built.with_suffix(".sum").write_text(_digest(built.read_bytes()))
            built.replace(library)
            built.with_suffix(".sum").replace(library.with_suffix(".sum"))
    return loaded


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _evict(folder: Path) -> None:
    """Remove the libraries that were used longest ago, down to the size limit."""
    with contextlib.suppress(OSError):  # another process may be doing the same
        entries = [(path.stat(), path) for path in folder.glob("?" * 32 + ".so")]
        excess = sum(status.st_size for status, _ in entries) - MAX_CACHE_BYTES
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
            if excess <= 0:
                break
            path.with_suffix(".sum").unlink(missing_ok=True)
            path.unlink()
            excess -= status.st_size
