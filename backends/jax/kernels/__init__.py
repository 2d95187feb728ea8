"""The kernels by op name, a file per family."""

from plugrad.backends.jax.kernels import arrays, basic, control, fft, linalg, neural, special

KERNELS = {
    name: kernel
    for family in (arrays, basic, control, fft, linalg, neural, special)
    for name, kernel in family.KERNELS.items()
}
