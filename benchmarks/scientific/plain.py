"""Programs whose plain form has Fourier transforms, short axes, integer powers or open loops.

Besides what `programs` uses, `lib` has `vmap`, `jacrev`, `while_loop`, `expm` and `descend`.
"""

import numpy as np

from benchmarks.scientific.programs import Program

SPECTRAL_DT = 0.002
PULSE_DT = 0.05
MOST_DOUBLINGS = 8


def burgers_misfit(lib, parameters, target, steps):
    fft, (start, viscosity) = lib.xp.fft, parameters
    k = lib.xp.arange(len(start) // 2 + 1)

    def slope(spectrum):
        u = fft.irfft(spectrum, len(start))
        return -0.5j * k * fft.rfft(u * u) - viscosity * k**2 * spectrum

    def step(spectrum, _):
        midpoint = spectrum + SPECTRAL_DT / 2 * slope(spectrum)
        return spectrum + SPECTRAL_DT * slope(midpoint), None

    spectrum, _ = lib.scan(step, fft.rfft(start), steps)
    return ((fft.irfft(spectrum, len(start)) - target) ** 2).sum()


def spectral(odd, steps=None):
    """Burgers' equation on a ring, by its first state and its viscosity."""
    x = np.linspace(0, 2 * np.pi, 150 if odd else 128, endpoint=False)
    parameters = np.sin(x) + 0.3 * np.cos(3 * x), np.array(0.05)
    return Program(burgers_misfit, parameters, (np.cos(x), np.zeros(steps or 500)))


def vortex_misfit(lib, start, target, steps):
    fft, (rows, columns) = lib.xp.fft, start.shape
    kx, ky = rows * fft.fftfreq(rows)[:, None], columns * fft.rfftfreq(columns)
    squared = kx**2 + ky**2
    inverse, damping = 1 / lib.xp.maximum(squared, 1), lib.xp.exp(-0.01 * SPECTRAL_DT * squared)

    def field(spectrum):
        return fft.irfft2(spectrum, (rows, columns))

    def step(w, _):
        stream = inverse * w
        drift = field(1j * ky * stream) * field(1j * kx * w)
        drift = drift - field(1j * kx * stream) * field(1j * ky * w)
        return damping * (w - SPECTRAL_DT * fft.rfft2(drift)), None

    return ((field(lib.scan(step, fft.rfft2(start), steps)[0]) - target) ** 2).sum()


def spectral_2d(odd, steps=None):
    """The vorticity of a flow on a torus, by its first state."""
    start, target = np.random.default_rng(0).normal(size=(2, *((126, 130) if odd else (128, 128))))
    return Program(vortex_misfit, start, (target, np.zeros(steps or 40)))


def gate_infidelity(lib, pulses, drift, controls, gate):
    def step(unitary, pulse):
        hamiltonian = drift + (pulse[:, None, None] * controls).sum(axis=0)
        return lib.expm(-1j * PULSE_DT * hamiltonian) @ unitary, None

    unitary, _ = lib.scan(step, lib.xp.eye(len(gate)) + 0j, pulses)
    return 1 - abs((lib.xp.conj(gate) * unitary).sum() / len(gate)) ** 2


def expm(odd, steps=None):
    """How far a pulse sequence leaves a quantum system from a gate."""
    normal, levels = np.random.default_rng(0).standard_normal, 5 if odd else 4
    raw = normal((3, levels, levels)) + 1j * normal((3, levels, levels))
    drift, *controls = raw + raw.conj().mT
    data = drift, np.array(controls), np.linalg.qr(raw[0])[0]
    return Program(gate_infidelity, normal((steps or 200, 2)), data)


def polynomial_misfit(lib, parameters, y):
    t, coefficients = parameters
    return ((t[:, None] ** lib.xp.arange(len(coefficients)) @ coefficients - y) ** 2).sum()


def polynomial(odd):
    """A polynomial's misfit, by its points and its coefficients."""
    rng, (count, terms) = np.random.default_rng(0), (99_991, 15) if odd else (100_000, 10)
    parameters = rng.uniform(-1, 1, count), rng.normal(size=terms)
    return Program(polynomial_misfit, parameters, (rng.normal(size=count),))


def distortion(lib, centres, x):
    return ((x[:, None] - centres) ** 2).sum(axis=-1).min(axis=1).sum()


def nearest(odd):
    """The squared distances of points from the nearest centre, by the centres."""
    normal = np.random.default_rng(0).standard_normal
    count, centres, width = (19_997, 97, 2) if odd else (20_000, 100, 3)
    return Program(distortion, normal((centres, width)), (normal((count, width)),))


def projection(xp, camera, point):
    """Rodrigues' rotation, a shift, perspective and radial distortion."""
    angle = xp.sqrt((camera[:3] ** 2).sum())
    axis, cos = camera[:3] / angle, xp.cos(angle)
    turned = point * cos + xp.linalg.cross(axis, point) * xp.sin(angle)
    seen = turned + axis * (axis @ point) * (1 - cos) + camera[3:6]
    image = -seen[:2] / seen[2]
    radius = (image**2).sum()
    return camera[6] * (1 + radius * (camera[7] + radius * camera[8])) * image


def projection_by_component(xp, camera, point):
    (a, b, c, *shift, focus, k1, k2), (x, y, z) = camera, point
    angle = xp.sqrt(a * a + b * b + c * c)
    a, b, c, cos, sin = a / angle, b / angle, c / angle, xp.cos(angle), xp.sin(angle)
    along = (a * x + b * y + c * z) * (1 - cos)
    u = x * cos + (b * z - c * y) * sin + a * along + shift[0]
    v = y * cos + (c * x - a * z) * sin + b * along + shift[1]
    w = z * cos + (a * y - b * x) * sin + c * along + shift[2]
    u, v = -u / w, -v / w
    radius = u * u + v * v
    scale = focus * (1 + radius * (k1 + radius * k2))
    return xp.stack([scale * u, scale * v])


def camera_jacobians(lib, cameras, points, model=projection):
    return lib.vmap(lib.jacrev(lambda *both: model(lib.xp, *both), (0, 1)))(cameras, points)


def camera(odd):
    """The blocks of a bundle adjustment's Jacobian."""
    normal, count = np.random.default_rng(0).standard_normal, 99_991 if odd else 100_000
    points = normal((count, 3)) + np.array([0, 0, 10])
    return Program(camera_jacobians, 0.2 * normal((count, 9)), (points,), differentiate=False)


def fitted_error(lib, log_penalties, x, y, held_x, held_y):
    """Each round of reweighting descends until its gradient is small."""

    def refit(w):
        weights = 1 / lib.xp.sqrt(1 + (x @ w - y) ** 2)

        def slope(w):
            return x.T @ (weights * (x @ w - y)) / len(y) + lib.xp.exp(log_penalties) * w

        return lib.descend(lambda w: w - 0.5 * slope(w), w, 1e-9)

    w = lib.descend(refit, lib.xp.zeros(x.shape[1]), 1e-7)
    return ((held_x @ w - held_y) ** 2).mean()


def nested(odd):
    """The held-out error of a robust regression, by its penalties, through both of its loops."""
    normal, (rows, width) = (
        np.random.default_rng(0).standard_normal,
        (197, 19) if odd else (200, 20),
    )
    x = normal((2, rows, width))
    y = x @ normal(width) + normal((2, rows))
    return Program(fitted_error, normal(width) - 3, (x[0], y[0], x[1], y[1]))


def doubling_chain(lib, start, scales, momenta):
    def leapfrog(state):
        q, p, left = state
        p = p - 0.01 * q / scales**2
        q = q + 0.02 * p
        return q, p - 0.01 * q / scales**2, left - 1

    def transition(first, p):
        def double(state):
            q, p, depth = state
            q, p, _ = lib.while_loop(lambda inner: inner[2] > 0, leapfrog, (q, p, 2**depth))
            return q, p, depth + 1

        def goes_straight(state):
            q, p, depth = state
            return ((q - first) @ p >= 0) & (depth < MOST_DOUBLINGS)

        q, _, _ = lib.while_loop(goes_straight, double, (first, p, lib.xp.asarray(0)))
        return q, q

    return lib.scan(transition, start, momenta)[1]


def doubling(odd, steps=None):
    """Trajectories that double in length until they turn back, as those of NUTS do."""
    rng, width = np.random.default_rng(0), 11 if odd else 10
    data = rng.uniform(0.5, 2, width), rng.normal(size=(steps or 1000, width))
    return Program(doubling_chain, np.zeros(width), data, differentiate=False)


ALL = spectral, spectral_2d, expm, polynomial, nearest, camera, nested, doubling
PROGRAMS = {program.__name__: program for program in ALL}
