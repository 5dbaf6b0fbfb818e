"""Compiles the kernels that most tests need into the cache, so that no two workers both do."""

from concurrent.futures import ProcessPoolExecutor

from progverify.check.explicit.loading import load_explicit_kernels
from progverify.check.explicit.markov.loading import load_markov_kernels
from progverify.prove.plant.methods import load_engines

if __name__ == "__main__":
    with ProcessPoolExecutor(2) as executor:
        loaders = load_engines, load_explicit_kernels, load_markov_kernels
        for future in list(map(executor.submit, loaders)):
            future.result()
