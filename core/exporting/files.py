"""Putting several files in place together, so that a failure leaves the folder as it was."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from plugrad.exporting.formats import ExportError


def require_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"export: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"export: {path} exists and is not a regular file")


def publish(path: Path, write: Callable[[Path], None]) -> list[Path]:
    """Have `write` make `path` and its siblings in a draft folder, and then move them all."""
    with tempfile.TemporaryDirectory(".tmp", ".export.", path.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        write(new / path.name)
        if not (new / path.name).is_file():
            raise ExportError(f"export: the {path.suffix} format wrote no {path.name}")
        siblings = sorted(path.with_name(x.name) for x in new.iterdir() if x.name != path.name)
        targets = [*siblings, path]  # whoever sees the new `path` finds its siblings too
        for target in targets:
            require_writable(target)
        with contextlib.ExitStack() as undo:
            for target in targets:
                if target.exists():
                    shutil.copymode(target, new / target.name)
                if os.path.lexists(target):  # a link is replaced, even one that leads nowhere
                    undo.callback(target.replace(old / target.name).replace, target)
                undo.callback(target.unlink, missing_ok=True)
                (new / target.name).replace(target)
            undo.pop_all()
    return [path, *siblings]
