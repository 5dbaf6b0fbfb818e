"""Kernels that assemble, mutate and evaluate a batch of genomes, one genome per row."""

from typing import Any

from progverify.jit.intrinsics import get_pointer, jit_function
from progverify.runner.grid import kernel
from progverify.synth.grid.compiled import annealing, evaluation
from progverify.synth.grid.compiled.tokens import OPEN_REGION

# The operation that a word applies to its token: append it, overwrite the last token with it, XOR
# it into the next token written, or append it and end the program.
APPEND_TOKEN, REPLACE_TOKEN, XOR_NEXT_TOKEN, APPEND_FINAL_TOKEN = range(4)


@jit_function
def assemble_genomes(choices: Any, word_operations: Any, genomes: Any) -> None:
    """Translate `choices` to `genomes`. `word_operations` has a row (operation, token) per word."""
    for row in range(len(choices)):
        genome, end, pending_token = get_pointer(genomes[row]), 2, 0
        genome[1] = OPEN_REGION
        for word in choices[row]:
            operation, pending_token = (
                word_operations[word, 0],
                pending_token ^ word_operations[word, 1],
            )
            if operation != XOR_NEXT_TOKEN:
                end += operation != REPLACE_TOKEN
                genome[0], genome[end - 1], pending_token = end, pending_token, 0
            if operation == APPEND_FINAL_TOKEN:
                break


@jit_function
def mutate_genomes(genomes: Any, layout: Any, buffers: Any, rng_state: Any) -> None:
    """Mutate each genome in place, as annealing does. A mutant that is too long is discarded."""
    mutant, max_length = get_pointer(buffers.trial_genome), min(genomes.shape[1], layout.max_length)
    for row in range(len(genomes)):
        kernel.copy_values(get_pointer(genomes[row]), mutant, genomes[row, 0])
        annealing.mutate_genome(mutant, max_length, layout, buffers, rng_state)
        if mutant[0] <= max_length:
            kernel.copy_values(mutant, get_pointer(genomes[row]), mutant[0])


@jit_function
def evaluate_genomes(
    genomes: Any,
    layout: Any,
    buffers: Any,
    suite: Any,
    episodes: Any,
    max_calls_per_cell: float,
    outcomes: Any,
) -> None:
    """Fill `outcomes[genome, episode]`."""
    for row in range(len(genomes)):
        evaluation.evaluate_genome(
            genomes[row], layout, buffers, suite, episodes, max_calls_per_cell, outcomes[row]
        )
