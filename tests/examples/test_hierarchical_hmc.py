import numpy as np
import pytest
import scipy.stats

pytest.importorskip("matplotlib")

from hierarchical_hmc import ERRORS, OBSERVED, PRIOR_SCALE, main


def test_the_draws_have_the_moments_that_quadrature_gives(tmp_path):
    mean, spread = main(chains=8, warm_up=60, draws=250, plot=tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    # With the effects integrated out, two dimensions are left.
    means, logs = np.meshgrid(np.linspace(-15, 25, 80), np.linspace(-10, 5, 80))
    spreads = np.exp(logs)
    marginal = scipy.stats.norm(means[..., None], np.hypot(spreads[..., None], ERRORS))
    prior = scipy.stats.norm.pdf(means / PRIOR_SCALE) * scipy.stats.cauchy.pdf(
        spreads / PRIOR_SCALE
    )
    weights = marginal.pdf(OBSERVED).prod(-1) * prior * spreads
    for draws, grid in [(mean, means), (np.log(spread), logs)]:
        centre = np.average(grid, weights=weights)
        deviation = np.average((grid - centre) ** 2, weights=weights) ** 0.5
        assert abs(draws.mean() - centre) < 0.12 * deviation
        assert abs(draws.std() / deviation - 1) < 0.12
