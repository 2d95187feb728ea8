import numpy as np
import pytest

pytest.importorskip("sklearn")
pytest.importorskip("matplotlib")

import gaussian_process
import numpy_simulation
import physics_informed
import plugrad as pg


@pytest.fixture
def plot(tmp_path):
    yield (path := tmp_path / "plot.png")
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_gaussian_process_predicts_and_knows_its_error(plot):
    score, covered = gaussian_process.main(examples=120, plot=plot)
    assert score > 0.35 and 0.88 < covered < 0.99


def test_its_likelihood_and_gradient_are_those_of_scikit_learn():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rng = np.random.default_rng(0)
    x, y, theta = rng.normal(size=(9, 2)), rng.normal(size=9), rng.normal(size=4)
    kernel = kernels.ConstantKernel() * kernels.RBF([1, 1]) + kernels.WhiteKernel()
    reference = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y)
    order = [0, 2, 3, 1]
    expected = reference.log_marginal_likelihood(theta[order], eval_gradient=True)
    likelihood = gaussian_process.negative_log_likelihood
    value, gradient = pg.value_and_grad(likelihood)(theta, x, y)
    np.testing.assert_allclose([value.item(), *gradient.numpy()[order]], -np.hstack(expected))


def test_the_physics_informed_network_finds_the_exact_solution(plot):
    assert physics_informed.main(steps=1000, width=16, plot=plot) < 0.02


def test_the_numpy_simulation_recovers_its_parameters(plot):
    found = numpy_simulation.main(size=16, steps=20, plot=plot)
    np.testing.assert_allclose(found, numpy_simulation.TRUTH, rtol=0.05)
