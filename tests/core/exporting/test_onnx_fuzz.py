"""The compiler's random programs, in ONNX Runtime against NumPy's kernels and Python's loops."""

import numpy as np
import pytest

import plugrad as pg
from tests.fuzz.compiled import Program
from tests.fuzz.compiled_control import Compiled, InPython


def check(seed, to_onnx):
    program = Program(seed)
    x = pg.tensor(program.input)
    expected = program(InPython, x)
    model = to_onnx(lambda x: program(Compiled, x), x)
    results = model(np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x)
    results = [
        got.view(want.dtype)[..., 0] if want.dtype.kind == "c" else got
        for got, want in zip(results, expected, strict=True)
    ]
    if any(node.op_type == "DFT" for node in model.nodes):  # ONNX Runtime's loses a few digits
        program.precision = max(program.precision, 1e-14)
    program.compare(list(map(pg.tensor, results)), expected)


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(40), marks=pytest.mark.extended),
        *(pytest.param(range(n, n + 96), marks=pytest.mark.slow) for n in range(40, 1000, 96)),
    ],
)
def test_random_programs(seeds, to_onnx):
    refused = 0
    for seed in seeds:
        try:
            check(seed, to_onnx)
        except pg.ExportError as error:
            assert "ONNX has no such operator" in str(error), f"seed {seed}"
            refused += 1
    assert refused < len(seeds) / 4
