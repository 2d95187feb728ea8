"""Building C with the system's compiler or Zig's, through a cache on disk."""

from __future__ import annotations

import _ctypes
import atexit
import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from plugrad.backends.numpy.compiler import shared

MAX_CACHE_BYTES = 256 * 1024 * 1024
_SWEEPS_PER_FILL = 32

_IS_WINDOWS = sys.platform == "win32"
_SUFFIX = ".dll" if _IS_WINDOWS else ".so"
# On Windows gcc misaligns AVX's vectors on the stack, and clang follows Microsoft's conventions.
_SYSTEM_COMPILERS = () if _IS_WINDOWS else ("cc", "gcc", "clang")

# Dropping errno and floating-point traps changes no result. Loops are vectorised, but straight code
# is not: there GCC 12 drops the rounding from `(double)(float)x`.
FLAGS = (
    *("-std=gnu11", "-O2", "-g0", "-shared", "-fPIC", "-pipe", "-w", "-pthread", "-fopenmp-simd"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fno-tree-slp-vectorize"),
)

Command = tuple[str, ...]

_room: dict[Path, int] = {}  # the bytes that this process may add to a cache before it looks again


class CompilerError(RuntimeError):
    """There is no C compiler, or it does not work."""


@functools.cache
def compiler() -> Command:
    """The compiler in `CC`, or else the first that works of the system's and the ziglang wheel's.

    To be on the path is not enough: macOS has a `cc` that only offers to install one.
    """
    failures = []
    for candidate in _candidates():
        try:
            _load_with(candidate, [Unit("#include <stdlib.h>\nint works;")])
            return candidate
        except CompilerError as error:
            failures.append(error)
    raise failures[0] if failures else CompilerError("no C compiler was found")


def _candidates() -> Iterator[Command]:
    if chosen := _words_of("CC"):
        if not (path := shutil.which(chosen[0])):
            raise CompilerError(f"no C compiler named {chosen[0]!r} was found")
        yield path, *chosen[1:]
        return
    yield from ((path,) for path in map(shutil.which, _SYSTEM_COMPILERS) if path)
    if (wheel := importlib.util.find_spec("ziglang")) and wheel.origin:
        yield str(Path(wheel.origin).with_name("zig.exe" if _IS_WINDOWS else "zig")), "cc"


def _words_of(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, "").replace(os.sep, "/"))  # not as escapes


@functools.cache
def _command(program: Command) -> Command:
    """The compiler with our flags, this processor's, and any in `PLUGRAD_CFLAGS`."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    target = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    return *program, *FLAGS, *target, *_words_of("PLUGRAD_CFLAGS")


@functools.cache
def _machine(program: Command) -> str:
    """What a binary depends on besides its source: the compiler, its flags and this CPU."""
    binary = os.stat(program[0])
    return repr((_command(program), binary.st_size, binary.st_mtime_ns, _processor()))


def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        pattern = r"^(?:model name|flags|Features|CPU part)\s*:.*"
        lines = re.findall(pattern, info.read(8192).split("\n\n")[0], re.MULTILINE)
        return platform.machine() + "".join(sorted(set(lines)))
    return platform.machine() + platform.processor()


@functools.cache
def cache_folder() -> Path:
    """A folder that only this user can write to. If there is none, one for this process."""
    with contextlib.suppress(OSError, RuntimeError):
        chosen = os.environ.get("PLUGRAD_CACHE_DIR")
        folder = Path(
            chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "plugrad")
        )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder) and os.access(folder, os.W_OK):
            return folder.absolute()
    folder = Path(tempfile.mkdtemp(prefix="plugrad-"))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _is_private(folder: Path) -> bool:
    if sys.platform == "win32":  # it has access lists instead, which keep others out of a home
        return True
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _remove(folder: Path, creator: int) -> None:
    if os.getpid() == creator:  # not in a forked child
        shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def read_c(name: str) -> str:
    """A file of `c/`, with the text of each one that it includes."""
    if name == "shared.h":
        return shared.header()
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
    return _load_with(compiler(), units)


def holds(condition: str) -> bool:
    """Whether the preprocessor finds `condition` true for this processor."""
    library = load(f"int holds(void) {{\n#if {condition}\nreturn 1;\n#endif\nreturn 0; }}")
    return bool(library.holds())


def unload(handle: int) -> None:
    """Close the library of this `_handle`, which nothing may call any more."""
    if sys.platform == "win32":
        _ctypes.FreeLibrary(handle)
    else:
        _ctypes.dlclose(handle)


def _load_with(program: Command, units: Sequence[Unit]) -> list[ctypes.CDLL]:
    try:
        machine, folder = _machine(program), cache_folder()
        paths = [folder / (_digest(repr((machine, *unit)).encode()) + _SUFFIX) for unit in units]
        loaded = dict(zip(paths, map(_load_cached, paths), strict=True))
        if missing := {
            path: unit for path, unit in zip(paths, units, strict=True) if not loaded[path]
        }:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
                loaded.update(_build(_command(program), missing, Path(scratch)))
            _note_growth(folder, missing)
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


def _build(command: Command, units: dict[Path, Unit], scratch: Path) -> dict[Path, ctypes.CDLL]:
    """It starts processes and no threads, since Python refuses those while it shuts down."""
    loaded = {}
    # Zig would keep a copy of everything that it compiles, and needs a place for its C library.
    environment = {
        "ZIG_GLOBAL_CACHE_DIR": str(cache_folder() / "zig"),
        **os.environ,
        "ZIG_LOCAL_CACHE_DIR": str(scratch),
    }
    with contextlib.ExitStack() as running:
        compilers = []
        for library, (source, flags) in units.items():
            built = scratch / library.name
            built.with_suffix(".c").write_text(source, encoding="utf-8")
            arguments = [*command, *flags, "-o", str(built), str(built.with_suffix(".c")), "-lm"]
            process = subprocess.Popen(
                arguments, env=environment, stderr=subprocess.PIPE, errors="replace"
            )
            compilers.append((library, built, running.enter_context(process)))
        for library, built, process in compilers:
            _, complaint = process.communicate()
            if process.returncode:
                raise CompilerError(f"{command[0]} failed: {complaint.strip()[:2000]}")
            loaded[library] = ctypes.CDLL(str(built))
            built.with_suffix(".sum").write_text(_digest(built.read_bytes()))
            with contextlib.suppress(
                PermissionError
            ):  # Windows: another process has loaded its own
                built.replace(library)
                built.with_suffix(".sum").replace(library.with_suffix(".sum"))
    return loaded


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _note_growth(folder: Path, added: Iterable[Path]) -> None:
    """Listing a full cache takes longer than a build. So do it at first, and then now and then."""
    slack = MAX_CACHE_BYTES // _SWEEPS_PER_FILL
    with contextlib.suppress(OSError):  # another process may have removed one
        _room[folder] = _room.get(folder, 0) - sum(path.stat().st_size for path in added)
    if _room.get(folder, 0) < 0:
        _room[folder] = slack
        _evict(folder, MAX_CACHE_BYTES - slack)


def _evict(folder: Path, limit: int) -> None:
    """Remove the libraries that were used longest ago, down to `limit` bytes."""
    with contextlib.suppress(OSError):  # another process may be doing the same
        entries = [(path.stat(), path) for path in folder.glob("?" * 32 + _SUFFIX)]
        excess = sum(status.st_size for status, _ in entries) - limit
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
            if excess <= 0:
                break
            with contextlib.suppress(PermissionError):  # Windows keeps one that is loaded
                path.unlink()
                path.with_suffix(".sum").unlink(missing_ok=True)
                excess -= status.st_size
