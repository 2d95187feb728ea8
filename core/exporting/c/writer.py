"""Filling in the header and the source."""

from __future__ import annotations

import string
from collections.abc import Sequence
from pathlib import Path

from plugrad.backends.numpy.compiler.shared import CACHE_LINE, MAX_THREADS
from plugrad.exporting.c import interface, spelling, units
from plugrad.exporting.c.engine import engine_source
from plugrad.exporting.c.layout import File, Layout, Place
from plugrad.exporting.c.planning import plan
from plugrad.exporting.formats import ExportedProgram


def write(
    program: ExportedProgram, path: Path, *, threads: int = 1, data_file: bool | None = None
) -> None:
    """Write the source to `path`, and beside it the header and perhaps a data file.

    Args:
        program: What to write.
        path: Its stem begins each public name.
        threads: The most that a run uses.
        data_file: Whether weights go to a file of their own. By default, if they are large.
    """
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"export: threads must be from 1 to {MAX_THREADS}, not {threads!r}")
    if not isinstance(data_file, bool | None):
        raise TypeError(f"export: data_file must be True, False or None, not {data_file!r}")
    prefix, ports = interface.prefix_of(path), interface.ports_of(program)
    planned = plan(program, threads)
    layout, tables = Layout(program, planned, data_file), planned.blueprint.tables
    engine, state_code = engine_source(planned.blueprint), spelling.read_own("state.c")
    interface.require_free_names(path, units.identifiers(engine + state_code))
    state = f"{prefix}_state *state"

    fields = _storage(layout, path, state) | {
        "title": spelling.string(program.name),
        "source": path.name,
        "header": path.with_suffix(".h").name,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "thread_flag": " -pthread" * (tables.threads > 1),
        "no_threads": "#undef PG_NO_THREADS\n#define PG_NO_THREADS\n" * (tables.threads == 1),
        "settings": spelling.read_own("settings.h"),
        "engine": engine,
        "state_code": state_code,
        "lengths": "\n".join(port.length_macro(prefix) for port in ports),
        "run_parameters": ",\n    ".join([state, *(port.parameter() for port in ports)]),
        "arrays": spelling.table(((p.identifier, p.spec.nbytes) for p in ports), indent=1),
        "input_count": len(program.inputs),
        "array_count": len(ports),
        "checks": _messages(planned.blueprint.program.errors),
    }
    header, source = (
        string.Template(spelling.read_own(f"{name}.template")).substitute(fields)
        for name in ("header", "source")
    )
    path.with_suffix(".h").write_text(header, encoding="utf-8", newline="\n")
    path.write_text(source, encoding="utf-8", newline="\n")


def _storage(layout: Layout, path: Path, state: str) -> dict[str, object]:
    """The fields that say where arrays lie. It writes the data file, if there is one."""
    sample, data = path.with_suffix(".state"), path.with_suffix(".data")
    files = [_file("state_file", layout.write_state(sample), is_whole=not layout.has_data_file)]
    sample.unlink()
    if layout.has_data_file:
        files.append(_file("data_file", layout.write_data(data), is_whole=True))
        init = {
            "init_remark": f"The state as it was exported, from {spelling.string(data.name)}.",
            "init_parameters": f"{state}, const char *data_path",
            "init": "load_file(state, &data_file, data_path)",
        }
    else:
        values = spelling.table(map(_place, pair) for pair in layout.first_values)
        files.append(f"static const FirstValue first_values[] = {values};")
        init = {
            "init_remark": "The state as it was exported.",
            "init_parameters": state,
            "init": f"set_first_values(state, first_values, {len(layout.first_values)})",
        }
    return {
        **init,
        "files": "\n".join(files),
        "slots": _places(layout.slots),
        "fingerprint": layout.fingerprint,
        "kept_size": layout.kept_size,
        "memory_size": layout.size + CACHE_LINE,
        "image": layout.image.initializer(),
    }


def _place_fields(place: Place) -> tuple[object, ...]:
    return place.home, f"{{{place.even}, {place.odd}}}", place.size


def _place(place: Place) -> str:
    return spelling.row(_place_fields(place))


def _places(places: Sequence[Place]) -> str:
    return spelling.table(map(_place_fields, places))


def _file(name: str, file: File, is_whole: bool) -> str:
    fields = _place(file.header), f"{name}_tensors", len(file.tensors), int(is_whole)
    return (
        f"static const Place {name}_tensors[] = {_places(file.tensors)};\n"
        f"static const File {name} = {spelling.row(fields)};"
    )


def _messages(errors: Sequence[tuple[type[Exception], str]]) -> str:
    return "".join(
        f"    case {code}: return {spelling.string(f'{error.__name__}: {message}')};\n"
        for code, (error, message) in enumerate(errors, start=1)
    )
