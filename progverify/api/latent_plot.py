"""Plots programs in an embedding."""

# Reading a signature would otherwise load torch, which may not be installed.
from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING

from progverify.api.embedding import sample_programs
from progverify.loading import PolicyLike, load_policy
from progverify.render.latents import write_latent_plot
from progverify.render.plots import require_image_output
from progverify.syntax.karel.nodes import ACTIONS, PERCEPTIONS
from progverify.typecheck.loading import Policy

if TYPE_CHECKING:
    from progverify.learn.embedding.decoders import Embedding

_SAMPLE_COUNT = 3_000


def _sample_default_programs(embedding: Embedding) -> list[Policy]:
    """An embedding does not record its world, so only Karel's programs are checked for coverage."""
    import numpy as np

    from progverify.learn.embedding.dataset import sample_choices

    grammar = embedding.network.grammar
    if (set(grammar.actions), set(grammar.perceptions)) == (set(ACTIONS), set(PERCEPTIONS)):
        return sample_programs(_SAMPLE_COUNT, tokens=grammar.max_length)
    rows = sample_choices(grammar, _SAMPLE_COUNT, np.random.default_rng(0))
    return [Policy("<sampled>", grammar.decode_program(choices)) for choices in rows]


def write_latents(
    embedding: Embedding, path: str | PathLike[str], programs: Iterable[PolicyLike] | None = None
) -> None:
    """Plot programs on the first two principal components of their latent vectors.

    - `embedding`: the result of `load_embedding` or `train_embedding`.
    - `path`: a .png, .svg or .pdf file.
    - `programs`: the Karel programs to plot. The default is about 3,000 random ones, in the
      embedding's vocabulary.
    """
    require_image_output(path)
    if programs is None:
        policies = _sample_default_programs(embedding)
    else:
        policies = [load_policy(program) for program in programs]
    write_latent_plot(embedding, path, policies)
