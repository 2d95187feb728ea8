"""The kernels by op name, a file per family."""

from plugrad.backends.numpy.kernels import arrays, basic, fft, linalg, special

KERNELS = {
    name: kernel
    for family in (arrays, basic, fft, linalg, special)
    for name, kernel in family.KERNELS.items()
}
