"""The stages of POMP as separate functions, so that a caller can replace any of them."""

# Reading a signature would otherwise load torch, which may not be installed.
from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from progverify.api import arguments
from progverify.learn.pomp.options import (
    ExtractionOptions,
    RetrievalOptions,
    SelectorOptions,
    load_programs,
)
from progverify.loading import Params, SpecLike, as_grid_spec
from progverify.results import Retrieved
from progverify.synth.search import SearchBudget
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck.loading import Policy

if TYPE_CHECKING:
    from progverify.learn.pomp.selectors import Selector

OptionValues = Mapping[str, Any] | None


def retrieve_modes(
    spec: SpecLike,
    *,
    options: OptionValues = None,
    params: Params | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Retrieved:
    """Search an embedding for Karel programs to use as a machine's modes (POMP's first stage).

    It needs the `learn` extra. Pass the result to `train_selector` and `extract_table`.

    - `spec`: a grid world.
    - `options`: this stage's options of the method "pomp", by name.
    - `params`: values that override the spec's params, by name.
    - `jobs`: the maximum number of cores. The default is all.
    """
    spec = as_grid_spec(spec, params)
    stage_options = RetrievalOptions.parse_values(options)
    arguments.require_extra("learn")
    seed = arguments.validate_integer("seed", seed)
    core_count = arguments.resolve_core_count(jobs)
    import numpy as np

    from progverify.learn.global_state import limit_torch_threads
    from progverify.learn.pomp.retrieval import ModeRetriever

    with limit_torch_threads(1):
        retriever = ModeRetriever(spec, stage_options, seed, core_count, SearchBudget(math.inf))
        deque(retriever.iter_rounds(), 0)
    return Retrieved(
        {policy.name: policy for policy in retriever.modes.policies},
        np.array([mode.vector for mode in retriever.retrieved_modes]),
        np.array([mode.center_trajectory for mode in retriever.retrieved_modes]),
    )


def train_selector(
    spec: SpecLike,
    modes: Any,
    *,
    options: OptionValues = None,
    params: Params | None = None,
    seed: int = 0,
) -> Selector:
    """Train, by PPO, a network that selects the next mode to run (POMP's second stage).

    It needs the `learn` extra. Pass the result to `extract_table`.

    - `modes`: the result of `retrieve_modes`, a list of Karel programs, or a mapping from names to
      programs.
    - `options`: this stage's options of the method "pomp", by name.
    - `params`: values that override the spec's params, by name.
    """
    spec = as_grid_spec(spec, params)
    stage_options = SelectorOptions.parse_values(options)
    arguments.require_extra("learn")
    from progverify.learn.pomp.modes import collect_modes

    mode_set = collect_modes(load_programs(modes), stage_options.fuel)
    seed = arguments.validate_integer("seed", seed)
    from progverify.learn.global_state import limit_torch_threads
    from progverify.learn.pomp.selectors import Selector

    with limit_torch_threads(1):
        selector = Selector(
            mode_set.create_task(spec, stage_options.costs, seed), mode_set, stage_options, seed
        )
        deque(selector.iter_updates(), 0)
    return selector


def extract_table(
    spec: SpecLike,
    modes: Any,
    selector: Any,
    *,
    options: OptionValues = None,
    params: Params | None = None,
    seed: int = 0,
) -> Policy:
    """Return a machine whose transition table imitates a selector (POMP's third stage).

    It needs the `learn` extra. The machine is neither verified nor improved by a search.

    - `modes`: as for `train_selector`.
    - `selector`: the result of `train_selector`, or a function. The function takes a dict of
      `mode`, the sensors, the states and the grids. It returns a mode's name or index, "stop", or a
      dict of probabilities.
    - `options`: this stage's options of the method "pomp", by name.
    - `params`: values that override the spec's params, by name.
    """
    spec = as_grid_spec(spec, params)
    stage_options = ExtractionOptions.parse_values(options)
    arguments.require_extra("learn")
    from progverify.learn.pomp.modes import collect_modes

    mode_set = collect_modes(load_programs(modes), stage_options.fuel)
    seed = arguments.validate_integer("seed", seed)
    from progverify.learn.global_state import limit_torch_threads
    from progverify.learn.pomp.extraction import DaggerExtractor
    from progverify.learn.pomp.selectors import to_selector

    with limit_torch_threads(1):
        teacher = to_selector(selector)
        extractor = DaggerExtractor(
            spec,
            mode_set.create_task(spec, stage_options.costs, seed),
            mode_set,
            teacher,
            stage_options,
            seed,
        )
        deque(extractor.iter_rounds(), 0)
    return reparse_policy(extractor.machine, "<extracted>")
