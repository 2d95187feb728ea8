"""Replacing a file so that a reader, or a crash, finds the old one or the new one whole."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write to. It becomes `path` if the block ends normally.

    A link is replaced, and what it led to is left alone: others may share that file.
    """
    path = path.absolute()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"save: {path} exists and is not a regular file")
    draft = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.tmp")
    draft.touch(exist_ok=False)
    try:
        mode = stat.S_IMODE((path if path.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
