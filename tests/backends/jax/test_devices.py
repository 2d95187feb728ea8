"""Finding JAX's devices, and taking in the arrays that are on them."""

import os
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import pytest

import plugrad as pg

jax = pytest.importorskip("jax")

from plugrad.backends.jax.backend import JaxBackend  # noqa: E402


@pytest.mark.parametrize(
    ("platforms", "names"),
    [("cuda", ["gpu:0", "gpu:1"]), ("cuda,cpu", ["gpu:0", "gpu:1", "cpu"])],
)
def test_the_cpu_is_a_device_only_where_jax_has_it(monkeypatch, platforms, names):
    def local_devices(backend="gpu"):
        if backend == "cpu" and "cpu" not in platforms:
            raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
        return [types.SimpleNamespace(platform=backend)] * 2

    monkeypatch.setattr(jax, "local_devices", local_devices)
    assert JaxBackend().devices() == names


@pytest.mark.extended
def test_a_platform_without_a_device_is_named():
    code = "import plugrad; print(plugrad.backend_info('jax').unavailable)"
    hidden = {**os.environ, "JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    reason = subprocess.check_output([sys.executable, "-c", code], env=hidden, text=True)
    assert "JAX_PLATFORMS" in reason and "cuda" in reason


def test_an_array_stays_off_the_host_and_outlives_its_donation():
    with jax.enable_x64(True):
        source = jax.numpy.arange(3.0) + 1e-12
    with mock.patch.object(JaxBackend, "from_numpy", side_effect=AssertionError):
        x = pg.asarray(source, backend="jax")
    source.delete()
    np.testing.assert_array_equal(x.numpy(), np.arange(3.0) + 1e-12, strict=True)


def test_a_weakly_typed_array_keeps_its_dtype():
    x = pg.asarray(jax.numpy.asarray(2.0), backend="jax")
    assert (x * pg.ones(2, pg.float16, backend="jax")).numpy().dtype == np.float32
