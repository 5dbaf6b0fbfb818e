"""The public `Embedding` class, and the adapter from a decoder to genomes."""

import threading
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.learn.embedding import storage
from progverify.learn.embedding.assembler import GenomeAssembler
from progverify.learn.embedding.grammar import pad_choices
from progverify.learn.embedding.network import Autoencoder
from progverify.learn.grid_task import GridTask
from progverify.typecheck.loading import Policy, read_policy, require_karel_program

# The number of programs per forward pass.
_BATCH_SIZE = 1_024
# The maximum number of tokens in a genome from a user-defined decoder.
_MAX_CUSTOM_GENOME_LENGTH = 128


class Decoder(Protocol):
    """The interface that a search requires. Vectors are sampled near the standard normal prior."""

    @property
    def dimensions(self) -> int: ...

    def decode(self, vectors: Array) -> Sequence[Policy]: ...


class Embedding:
    """A latent space of Karel programs. `fidelity` was measured at the end of training."""

    def __init__(self, metadata: storage.EmbeddingMetadata, network: Autoencoder) -> None:
        self.network, self.dimensions = network, metadata.shape.dimensions
        self.recipe, self.fidelity = metadata.recipe, metadata.fidelity

    @torch.no_grad()
    def encode(self, programs: Iterable[Policy | str | PathLike[str]]) -> Array:
        """Return one latent vector per program, as rows."""
        policies = (
            program if isinstance(program, Policy) else read_policy(Path(program))
            for program in programs
        )
        rows = [
            self.network.grammar.encode_program(require_karel_program(policy))
            for policy in policies
        ]
        batches = (
            pad_choices(rows[start : start + _BATCH_SIZE])
            for start in range(0, len(rows), _BATCH_SIZE)
        )
        means = [self.network.encode(batch)[0].numpy() for batch in batches]
        return np.concatenate([np.zeros((0, self.dimensions), np.float32), *means])

    def decode(self, vectors: Any) -> list[Policy]:
        """Return one program per row of `vectors`."""
        try:
            rows = np.asarray(vectors, np.float32)
        except TypeError, ValueError:
            rows = np.zeros(0, np.float32)
        if rows.shape[1:] != (self.dimensions,) or not np.isfinite(rows).all():
            raise InputError(f"the vectors must be rows of {self.dimensions} finite numbers")
        batches = (
            self.decode_choices(rows[start : start + _BATCH_SIZE])
            for start in range(0, len(rows), _BATCH_SIZE)
        )
        decode_program = self.network.grammar.decode_program
        return [
            Policy("<decoded>", decode_program(choices)) for batch in batches for choices in batch
        ]

    def decode_choices(self, vectors: Array) -> Array:
        return self.network.decode(torch.from_numpy(vectors.astype(np.float32)))


def read_embedding(path: Path) -> Embedding:
    return Embedding(*storage.load_checkpoint(path)[:2])


def load_bundled_embedding() -> Embedding:
    return read_embedding(storage.BUNDLED_EMBEDDING_PATH)


def get_max_genome_length(decoder: Decoder) -> int:
    """Return the maximum number of tokens in a genome from `decoder`."""
    return (
        decoder.network.shape.tokens
        if isinstance(decoder, Embedding)
        else _MAX_CUSTOM_GENOME_LENGTH
    )


def create_genome_decoder(decoder: Decoder, task: GridTask) -> Callable[[Array], Array]:
    """Return a thread-safe function from latent vectors to genomes."""
    if isinstance(decoder, Embedding):
        assemble = GenomeAssembler(
            decoder.network.grammar, task.space.actions, task.space.perceptions
        )
        return lambda vectors: assemble(decoder.decode_choices(vectors))
    lock = threading.Lock()

    def decode_genomes(vectors: Array) -> Array:
        with lock:
            policies = list(decoder.decode(vectors))
            if len(policies) != len(vectors) or not all(
                isinstance(policy, Policy) for policy in policies
            ):
                hint = "make each with `parse_policy`"
                raise InputError("`decode` must return a policy for each vector", hint=hint)
            genomes = task.encode_policies(policies)
        if genomes.shape[1] > _MAX_CUSTOM_GENOME_LENGTH:
            raise InputError(
                f"`decode` returned a program of over {_MAX_CUSTOM_GENOME_LENGTH} calls and blocks"
            )
        return genomes

    return decode_genomes
