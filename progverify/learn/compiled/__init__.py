"""The numba kernels of the learning methods."""
