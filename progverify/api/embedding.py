"""Trains and loads the embedding of Karel programs that LEAPS, HPRL and POMP search in."""

# Reading a signature would otherwise load torch, which may not be installed.
from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from progverify.api import arguments
from progverify.files import is_stream, require_output
from progverify.learn.embedding.options import TrainingOptions
from progverify.loading import PolicyLike, SpecLike, as_grid_spec, load_policy
from progverify.outputs import EMBEDDING_FILE, collect_input_paths
from progverify.results import Epoch
from progverify.syntax.karel.nodes import Program
from progverify.syntax.karel.printer import format_token_form
from progverify.typecheck.loading import Policy, Spec, require_karel_program

if TYPE_CHECKING:
    from progverify.learn.embedding.decoders import Embedding

DEFAULT_TRAINING_SPEC = "karel.playground"
_CHECKPOINT_SECONDS = 30.0


def load_embedding(path: str | PathLike[str] | None = None) -> Embedding:
    """Load an embedding of Karel programs. It needs the `learn` extra.

    - `path`: a .safetensors file that `train_embedding` wrote. The default is the embedding that is
      bundled with progverify.
    """
    arguments.require_extra("learn")
    from progverify.learn.embedding import decoders

    return (
        decoders.read_embedding(Path(path))
        if path is not None
        else decoders.load_bundled_embedding()
    )


def sample_programs(
    count: int, worlds: SpecLike = DEFAULT_TRAINING_SPEC, *, tokens: int = 45, seed: int = 0
) -> list[Policy]:
    """Return `count` distinct random Karel programs, such as an embedding is trained on.

    - `worlds`: the grid spec that the programs are run in. Each condition of each program evaluates
      to both true and false in worlds sampled from it.
    - `tokens`: the maximum length of a program.
    """
    count = arguments.validate_integer("count", count, 1)
    seed = arguments.validate_integer("seed", seed)
    from progverify.learn.embedding.dataset import ProgramExecutor
    from progverify.learn.embedding.grammar import GrammarAutomaton
    from progverify.learn.grid_task import GridTask

    spec = as_grid_spec(worlds)
    tokens = TrainingOptions.parse_values({"tokens": tokens}).tokens
    task = GridTask.from_spec(spec, tokens, seed)
    executor = ProgramExecutor(
        task, GrammarAutomaton(task.space.actions, task.space.perceptions, tokens)
    )
    return [
        Policy("<sampled>", executor.grammar.decode_program(choices))
        for choices in executor.sample_dataset(count, seed).choices
    ]


def train_embedding(
    output: str | PathLike[str],
    worlds: SpecLike = DEFAULT_TRAINING_SPEC,
    *,
    programs: Iterable[PolicyLike] | None = None,
    options: Mapping[str, Any] | None = None,
    device: str = "cpu",
    seed: int = 0,
    jobs: int | None = None,
    progress: Callable[[Epoch], None] | None = None,
) -> Embedding:
    """Train an embedding of Karel programs, write it to `output` and return it.

    It needs the `learn` extra. During training a checkpoint is kept beside `output`, and repeating
    an interrupted call resumes from it. If `output` is a FIFO or a device, no checkpoint is
    written.

    - `output`: a .safetensors file.
    - `worlds`: the grid spec that the programs are run in.
    - `programs`: the training set. The default is random programs.
    - `options`: training options by name, as for `progverify embed --option`.
    - `device`: a torch device, such as "cuda" or "mps".
    - `jobs`: the maximum number of cores. The default is all.
    - `progress`: called with an `Epoch` about every 30 seconds, and at the end.
    """
    start_time = time.monotonic()
    path = Path(output)
    spec = as_grid_spec(worlds)
    training_options = TrainingOptions.parse_values(options)
    seed = arguments.validate_integer("seed", seed)
    core_count = arguments.resolve_core_count(jobs)
    policies = [] if programs is None else [load_policy(program) for program in programs]
    training_programs = (
        None if programs is None else [require_karel_program(policy) for policy in policies]
    )
    checkpoint_path = None if is_stream(path) else Path(f"{path}.checkpoint")
    require_output(path, EMBEDDING_FILE, collect_input_paths([spec, *policies]))
    arguments.require_extra("learn")
    from progverify.learn.embedding import storage
    from progverify.learn.embedding.decoders import Embedding
    from progverify.learn.embedding.training import EmbeddingTrainer, TrainingConfig, resolve_device
    from progverify.learn.global_state import limit_torch_threads
    from progverify.learn.grid_task import GridTask

    config = TrainingConfig(
        _hash_training_inputs(spec, training_programs or []), seed, **training_options.model_dump()
    )
    torch_device = resolve_device(device)
    with limit_torch_threads(core_count):
        trainer = EmbeddingTrainer(
            GridTask.from_spec(spec, config.tokens, seed), config, torch_device, training_programs
        )
        if checkpoint_path and checkpoint_path.exists():
            trainer.restore_checkpoint(checkpoint_path)
        while True:
            losses: list[float] = []
            checkpoint_time = time.monotonic() + _CHECKPOINT_SECONDS
            while trainer.step_count < config.steps and not (
                losses and time.monotonic() > checkpoint_time
            ):
                losses.append(trainer.train_step())
            fidelity = trainer.measure_fidelity()
            if is_done := trainer.step_count >= config.steps:
                storage.save_checkpoint(path, trainer.build_metadata(fidelity), trainer.network, {})
                if checkpoint_path:
                    checkpoint_path.unlink(missing_ok=True)
            elif checkpoint_path:
                trainer.save_checkpoint(checkpoint_path, fidelity)
            if progress:
                seconds = round(time.monotonic() - start_time, 1)
                loss = sum(losses) / max(len(losses), 1)
                progress(Epoch(trainer.step_count, config.steps, seconds, loss, **asdict(fidelity)))
            if is_done:
                return Embedding(trainer.build_metadata(fidelity), trainer.network.cpu())


def _hash_training_inputs(spec: Spec, programs: list[Program]) -> str:
    texts = [
        spec.source.text,
        *(source.text for _, source in spec.uses),
        *map(format_token_form, programs),
    ]
    return hashlib.sha256(repr((texts, spec.overrides)).encode()).hexdigest()[:16]
