import numpy as np
import pytest

pytest.importorskip("matplotlib")

import finite_elements
import lynx_and_hares
import plugrad as pg


@pytest.fixture
def plot(tmp_path):
    yield (path := tmp_path / "plot.png")
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.extended
def test_the_fitted_rates_are_those_of_carpenters_case_study(plot):
    rates, error = lynx_and_hares.main(rtol=1e-6, plot=plot)
    np.testing.assert_allclose(rates, [0.55, 0.028, 0.80, 0.024], rtol=0.04)
    assert error < 0.25


@pytest.mark.extended
def test_the_conductivity_is_recovered(plot):
    assert finite_elements.main(size=16, plot=plot) < 0.2


def test_the_elements_converge_to_an_exact_solution_at_second_order():
    def error(size):
        plate = finite_elements.Plate(size)
        x, y = np.pi * plate.nodes.T
        u, k = np.sin(x) * np.sin(y), np.exp(x / np.pi)
        heat = k * (2 * np.pi**2 * u - np.pi * np.cos(x) * np.sin(y))
        return abs(plate.temperatures(pg.log(k), heat).numpy() - u[plate.inner]).max()

    assert error(8) / error(16) == pytest.approx(4, rel=0.1)
