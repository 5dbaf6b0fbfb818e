"""The numba kernels of simulated annealing: mutation, linking, evaluation and acceptance."""
