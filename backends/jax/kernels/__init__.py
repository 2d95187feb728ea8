"""The kernels by op name, a file per family."""

from plugrad.backends.jax.kernels import (
    accurate,
    arrays,
    basic,
    control,
    fft,
    linalg,
    neural,
    special,
)

KERNELS = {
    name: kernel
    for family in (accurate, arrays, basic, control, fft, linalg, neural, special)
    for name, kernel in family.KERNELS.items()
}
