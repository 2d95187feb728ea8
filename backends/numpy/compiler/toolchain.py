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
from pathlib import Path

MAX_CACHE_BYTES = 256 * 1024 * 1024

# The two -fno flags drop errno and floating-point traps. Neither changes a result.
_FLAGS = (
    "-std=gnu11 -O2 -shared -fPIC -pipe -w -pthread -fopenmp-simd "
    "-fno-math-errno -fno-trapping-math -ffp-contract=off"
)


class CompilerError(RuntimeError):
    """There is no C compiler, or it does not work."""


@functools.cache
def command() -> tuple[str, ...]:
    """The compiler from `CC` or the path, with our flags and any in `PLUGRAD_CFLAGS`."""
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


def load(source: str, *flags: str) -> ctypes.CDLL:
    """The shared library that `source` compiles to."""
    folder = cache_folder()
    library = folder / f"{_digest(repr((_machine(), flags, source)).encode())}.so"
    # Loading a truncated library would crash the process, so a checksum lies beside each.
    checksum = library.with_suffix(".sum")
    with contextlib.suppress(OSError):
        if checksum.read_bytes() == _digest(library.read_bytes()).encode():
            library.touch()
            return ctypes.CDLL(str(library))

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built, summed = Path(scratch, library.name), Path(scratch, checksum.name)
        arguments = [*command(), *flags, "-o", str(built), "-x", "c", "-", "-lm"]
        result = subprocess.run(
            arguments, input=source, capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise CompilerError(f"{arguments[0]} failed: {result.stderr.strip()[:2000]}")
        loaded = ctypes.CDLL(str(built))
        summed.write_text(_digest(built.read_bytes()))
        built.replace(library)
        summed.replace(checksum)
    _evict(folder)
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
