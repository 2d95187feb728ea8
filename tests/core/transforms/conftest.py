import pytest

import plugrad as pg
from plugrad.extend import Backend


@pytest.fixture(autouse=True)
def without_c_compiler(request, monkeypatch):
    """These tests make hundreds of tiny graphs, so numpy runs them with the default `compile`.

    Nor does it unroll, which would keep their short loops from reaching the loop op.
    """
    if "native" not in request.fixturenames:
        numpy_backend = type(pg.zeros(1, backend="numpy").device.backend)
        monkeypatch.setattr(numpy_backend, "compile", Backend.compile)
        monkeypatch.setattr(numpy_backend, "compiles", Backend.compiles)
        monkeypatch.setattr(numpy_backend, "unroll_limit", 0)


@pytest.fixture
def native():
    """Let numpy compile to C after all."""
