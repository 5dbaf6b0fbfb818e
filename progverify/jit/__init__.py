"""Support for compiled kernels: numba decorators, intrinsics, random numbers and the cache."""
