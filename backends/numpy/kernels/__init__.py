"""The kernels by op name, a file per family."""

from plugrad.backends.numpy.kernels import arrays, basic, fft, linalg, sparse, special

KERNELS = {
    name: kernel
    for family in (arrays, basic, fft, linalg, sparse, special)
    for name, kernel in family.KERNELS.items()
}
