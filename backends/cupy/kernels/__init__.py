"""The kernels by op name, a file per family. An op that is not here runs by its decomposition."""

from plugrad.backends.cupy.kernels import arrays, elementwise, indexing, linalg

KERNELS = {
    name: kernel
    for family in (arrays, elementwise, indexing, linalg)
    for name, kernel in family.KERNELS.items()
}
