"""The built-in backends take the same suite as anyone's."""

import pytest

import plugrad as pg
from plugrad.backends.conformance import check, pytest_suite


def suite_if_available(name, **options):
    reason = pg.backend_info(name).unavailable
    return pytest.mark.skipif(bool(reason), reason=str(reason))(pytest_suite(name, **options))


test_numpy = pytest_suite("numpy")
test_jax = suite_if_available("jax", quick=True)
test_cupy = suite_if_available("cupy")


@pytest.mark.slow
def test_jax_in_full():
    pytest.importorskip("jax")
    report = check("jax")
    assert not report.failures, report
