"""Choosing the format, and letting it write."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from plugrad.engine.plugins.hooks import FormatOffer
from plugrad.engine.plugins.registry import best_offers, plugins
from plugrad.exporting import c, onnx
from plugrad.exporting.files import publish, require_writable
from plugrad.exporting.tracing import Example, trace_program


def export(
    function: Callable[..., Any],
    example_args: Any,
    path: str | os.PathLike[str],
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    batch_axes: Any = None,
    free_axes: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Path]:
    """Write a function or a module to files that run without plugrad, and return their paths.

    It is traced as by `jit`, and no tensor changes. If the export fails, no file does either.

    Args:
        function: A module is exported in the mode that it is in, so call `eval()` first.
        example_args: A tuple of arguments, or the only one. Tensors, arrays and Python floats
            become inputs of these shapes and dtypes. Anything else is fixed.
        path: Its suffix chooses the format: `.onnx`, `.c`, or one that a plugin offers.
        example_kwargs: More arguments, by keyword.
        input_names: One for each input. By default, those of the function's parameters.
        output_names: One for each result. By default, the keys of a dict, or `output`.
        batch_axes: The axis whose size is left free: one number for all inputs but scalars, or
            a number or None for each argument, like `vmap`'s `in_axes`.
        free_axes: For ONNX, more free sizes by their names, each given as `batch_axes` is:
            `{"length": 1}`.
        options: For the format.

    Raises:
        ExportError: If the format cannot hold the function. It names each op, with your line.
    """
    path = Path(path)
    offer = _format_of(path)
    if batch_axes is not None and not offer.frees_batch:
        raise ValueError(f"export: a {offer.suffix} file has fixed shapes; leave out batch_axes")
    if free_axes and offer not in onnx.plugrad_formats():
        raise ValueError(f"export: the {offer.suffix} format does not take free_axes")
    try:
        inspect.signature(offer.write).bind(None, path, **options)
    except TypeError as error:
        raise TypeError(f"export: the {offer.suffix} format {error}") from None
    require_writable(path)
    args = example_args if type(example_args) is tuple else (example_args,)
    kwargs, axes = dict(example_kwargs or {}), dict(free_axes or {})
    example = Example(args, kwargs, input_names, output_names, batch_axes, axes)
    program = trace_program(function, example)
    return publish(path, lambda draft: offer.write(program, draft, **options))


def _format_of(path: Path) -> FormatOffer:
    for plugin in (c, onnx):
        plugins().register(plugin, plugin.__name__)
    offers = best_offers("plugrad_formats", FormatOffer, "a format for")
    if path.suffix not in offers:
        known = f"the suffix of {path.name!r} names no format; use {' or '.join(sorted(offers))}"
        raise ValueError(". Note that ".join([f"export: {known}", *plugins().problems]))
    return offers[path.suffix]
