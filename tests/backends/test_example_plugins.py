"""The plugins in examples/, once installed, conform and stay small."""

from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from plugrad.backends.conformance import families, pytest_suite
from plugrad.backends.conformance.suite import SWEEPS
from plugrad.engine.plugins.registry import get_backend

pytestmark = pytest.mark.extended

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"


def needs(name):
    missing = name not in pg.list_backends()
    return pytest.mark.skipif(missing, reason=f"pip install ./examples/plugins/plugrad-{name}")


FAMILIES = [family for family in families() if family not in SWEEPS]

test_torch = needs("torch")(pytest_suite("torch", only=FAMILIES))
test_strict = needs("strict")(pytest_suite("strict", only=FAMILIES))
test_torch_sweeps = pytest.mark.slow(needs("torch")(pytest_suite("torch", only=SWEEPS)))
test_strict_sweeps = pytest.mark.slow(needs("strict")(pytest_suite("strict", only=SWEEPS)))


@pytest.mark.parametrize(("name", "limit"), [("torch", 200), ("strict", 60)])
def test_size(name, limit):
    files = list((EXAMPLES / f"plugrad-{name}" / f"plugrad_{name}").glob("*.py"))
    assert 0 < sum(len(path.read_text().splitlines()) for path in files) < limit


@needs("strict")
def test_strict_arrays_cannot_leak_to_the_host():
    array = get_backend("strict").from_numpy(np.ones(2), "device1")
    with pytest.raises((RuntimeError, BufferError, TypeError, ValueError), match="device"):
        np.asarray(array)


@needs("strict")
def test_a_gradient_flows_back_between_devices(maybe_jit):
    x = pg.tensor([1.0, 2.0], backend="strict", requires_grad=True)
    maybe_jit(lambda x: (x.to(device="device2") ** 2)[[1, 1]].sum())(x).backward()
    assert (x.grad.tolist(), x.grad.device) == ([0, 8], "device1")
    with pytest.raises(pg.DeviceMismatchError, match=r"device1.*device2"):
        x + x.to(device="device2")
