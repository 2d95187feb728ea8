"""The plugin for `.onnx` files.

`translate` turns a graph into the nodes of `nodes`, by the rules in `rules/`. `batch` frees the
batch axis, and `serialize`, which alone needs the onnx package, writes the file.
"""

from __future__ import annotations

from pathlib import Path

from plugrad.extend import ExportedProgram, FormatOffer, hookimpl

PLUGRAD_CONTRACT = 1


@hookimpl
def plugrad_formats() -> list[FormatOffer]:
    return [FormatOffer(".onnx", _write, frees_batch=True)]


def _write(program: ExportedProgram, path: Path, *, external_data: bool = False) -> None:
    try:
        from plugrad.exporting.onnx.serialize import save
    except ModuleNotFoundError as error:
        error.add_note("export: .onnx files need the extra: pip install 'plugrad[onnx]'")
        raise
    from plugrad.exporting.onnx.batch import with_free_batch
    from plugrad.exporting.onnx.program import translated

    is_fixed = all(axis is None for axis in program.batch_axes)
    body = translated(program) if is_fixed else with_free_batch(program)
    save(body, program, path, external_data)
