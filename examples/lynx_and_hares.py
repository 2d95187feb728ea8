"""Fit the Lotka-Volterra equations to 21 years of fur trade, by gradients through an ODE solver.

The data are pelts that the Hudson's Bay Company collected, in thousands. P. Howard (2009)
tabulated them, and traces them to J. Mahaffy's lecture notes. They are given here as in
B. Carpenter's case study Predator-Prey Population Dynamics (2018), in
https://github.com/stan-dev/example-models/tree/master/knitr/lotka-volterra
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

import plugrad as pg
from plugrad.integrate import solve_ivp

YEARS = np.arange(1900.0, 1921.0)
# fmt: off
PELTS = np.array([
    [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,  # snowshoe hares
     40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7],
    [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,  # Canada lynx
     8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6],
])
# fmt: on
RATES = ["hare births", "hares eaten", "lynx deaths", "lynx fed"]


def lotka_volterra(t, populations, births, eaten, deaths, fed):
    hares, lynx = populations
    return [(births - eaten * lynx) * hares, (fed * hares - deaths) * lynx]


def simulate(theta, years, rtol):
    """`theta` is the log of the four rates and of the two populations in the first year."""
    *rates, hares, lynx = pg.exp(theta)
    span = years[0], years[-1]
    return solve_ivp(lotka_volterra, span, [hares, lynx], t_eval=years, args=rates, rtol=rtol).y


def misfit(theta, rtol):
    """The mean squared error of the logarithms, since the counts err in proportion."""
    return ((pg.log(simulate(theta, YEARS, rtol)) - np.log(PELTS)) ** 2).mean()


def main(rtol=1e-8, plot="lynx_and_hares.png"):
    objective = pg.optim.for_scipy(pg.jit(pg.value_and_grad(misfit)))
    guess = np.log([0.7, 0.035, 0.7, 0.02, *PELTS[:, 0]])  # a ten-year cycle about the mean counts
    bounds = [(value - 1.5, value + 1.5) for value in guess]
    found = scipy.optimize.minimize(objective, guess, args=(rtol,), jac=True, bounds=bounds)

    years = np.linspace(YEARS[0], YEARS[-1], 201)
    curves = simulate(found.x, years, rtol).numpy()
    figure, axes = plt.subplots(layout="constrained")
    for name, counts, curve in zip(["hares", "lynx"], PELTS, curves, strict=True):
        (line,) = axes.plot(years, curve, label=name)
        axes.plot(YEARS, counts, "o", color=line.get_color())
    axes.set(xlabel="year", ylabel="pelts (thousands)", xticks=YEARS[::5])
    axes.legend()
    figure.savefig(plot)
    plt.close(figure)
    return np.exp(found.x[:4]), np.sqrt(found.fun)


if __name__ == "__main__":
    rates, error = main()
    print(", ".join(f"{name} {rate:.3f}" for name, rate in zip(RATES, rates, strict=True)))
    print(f"typical error {error:.0%}; see lynx_and_hares.png")
