"""The plugin for `.onnx` files.

`translate` turns a graph into the nodes of `nodes`, by the rules in `rules/`. `sizes` computes
free sizes, and `serialize`, which alone needs the onnx package, writes the file.
"""

from __future__ import annotations

from pathlib import Path

from plugrad.engine.plugins.hooks import FormatOffer, hookimpl
from plugrad.exporting.formats import ExportedProgram
from plugrad.exporting.tracing import Program

PLUGRAD_CONTRACT = 1


@hookimpl
def plugrad_formats() -> list[FormatOffer]:
    return [FormatOffer(".onnx", _write, frees_batch=True)]


def _write(program: ExportedProgram, path: Path, *, external_data: bool = False) -> None:
    try:
        from plugrad.exporting.onnx.serialize import save
    except ModuleNotFoundError as error:
        error.add_note("export: .onnx files need ONNX's library: pip install onnx")
        raise
    from plugrad.exporting.onnx.program import translated

    if isinstance(program, Program) and program.freed is not None:
        program = program.freed()
    save(translated(program), program, path, external_data)
