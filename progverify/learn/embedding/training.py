"""Trains an embedding. A step's RNG depends only on the seed and step index, so it can resume."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from progverify.errors import InputError
from progverify.learn.embedding import storage
from progverify.learn.embedding.dataset import ProgramDataset, ProgramExecutor
from progverify.learn.embedding.grammar import compute_lengths
from progverify.learn.embedding.losses import Fidelity, LossWeights, compute_loss, measure_fidelity
from progverify.learn.embedding.network import Autoencoder, NetworkShape
from progverify.learn.global_state import seed_global_rngs
from progverify.learn.grid_task import GridTask
from progverify.syntax.karel.nodes import Program

_MIN_PROGRAMS, _MAX_HELD_OUT = 8, 2_000
# The fractions of the steps over which the learning rate and beta warm up from 0.
_RATE_WARMUP_FRACTION, _BETA_WARMUP_FRACTION = 0.02, 0.3
# Programs are batched by length plus this much noise, to minimize padding.
_LENGTH_JITTER = 3
_MAX_GRADIENT_NORM = 5.0
_OPTIMIZER_PREFIX = "optimiser"


@dataclass(frozen=True)
class TrainingConfig:
    """`worlds` is a digest of the spec and of any user-supplied programs."""

    worlds: str
    seed: int
    programs: int
    tokens: int
    dimensions: int
    width: int
    steps: int
    batch: int
    rate: float
    beta: float
    reconstruction: float
    program_behaviour: float
    latent_behaviour: float


def resolve_device(name: str) -> torch.device:
    try:
        torch.zeros(1, device=(device := torch.device(name))).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(f"cannot use the device `{name}`: {reason}", hint="try `cpu`") from None
    return device


class EmbeddingTrainer:
    def __init__(
        self,
        task: GridTask,
        config: TrainingConfig,
        device: torch.device,
        programs: Sequence[Program] | None,
    ) -> None:
        """If `programs` is None, random programs are sampled."""
        self.config, self.step_count = config, 0
        shape = NetworkShape(
            actions=tuple(task.space.actions),
            perceptions=tuple(task.space.perceptions),
            tokens=config.tokens,
            dimensions=config.dimensions,
            width=config.width,
        )
        with seed_global_rngs(config.seed):
            self.network = Autoencoder(shape).to(device)
        self.executor = ProgramExecutor(task, self.network.grammar)
        self._optimizer = torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.98))
        if programs is None:
            held_out_count = min(_MAX_HELD_OUT, config.programs // 4)
            dataset = self.executor.sample_dataset(held_out_count + config.programs, config.seed)
        elif len(set(programs)) < _MIN_PROGRAMS:
            raise InputError(
                f"an embedding is trained on at least {_MIN_PROGRAMS} different programs"
            )
        else:
            dataset = self.executor.build_dataset(programs, config.seed)
            held_out_count = min(_MAX_HELD_OUT, len(dataset) // 5)
        self.held_out, self._training_set = dataset[:held_out_count], dataset[held_out_count:]
        self._epoch, self._batches = -1, list[np.ndarray]()

    def _get_batch(self) -> ProgramDataset:
        batch_count = -(-len(self._training_set) // self.config.batch)
        epoch, batch_index = divmod(self.step_count, batch_count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.config.seed, 1, epoch])
            lengths = compute_lengths(self._training_set.choices)
            batches = np.array_split(
                np.argsort(lengths + _LENGTH_JITTER * rng.random(len(lengths))), batch_count
            )
            self._epoch = epoch
            self._batches = [
                rng.permutation(batches[index]) for index in rng.permutation(batch_count)
            ]
        return self._training_set[self._batches[batch_index]]

    def train_step(self) -> float:
        """Returns the loss."""
        config = self.config
        progress = (self.step_count + 0.5) / config.steps
        weights = LossWeights(
            config.reconstruction,
            config.beta * min(progress / _BETA_WARMUP_FRACTION, 1),
            config.program_behaviour,
            config.latent_behaviour,
        )
        self._optimizer.param_groups[0]["lr"] = config.rate * min(
            progress / _RATE_WARMUP_FRACTION, 1, 2 - 2 * progress
        )
        rng = np.random.default_rng([config.seed, 2, self.step_count])
        loss = compute_loss(self.network, self.executor, self._get_batch(), weights, rng)
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        gradient_norm = torch.nn.utils.clip_grad_norm_(
            self.network.parameters(), _MAX_GRADIENT_NORM
        )
        if not math.isfinite(gradient_norm):
            raise InputError(
                f"the training diverged at step {self.step_count:,}", hint="lower `rate`"
            )
        self._optimizer.step()
        self.step_count += 1
        return loss.item()

    def measure_fidelity(self) -> Fidelity:
        return measure_fidelity(self.network, self.executor, self.held_out)

    def build_metadata(self, fidelity: Fidelity) -> storage.EmbeddingMetadata:
        return storage.EmbeddingMetadata(
            shape=self.network.shape,
            recipe=asdict(self.config),
            steps=self.step_count,
            fidelity=asdict(fidelity),
        )

    def save_checkpoint(self, checkpoint_path: Path, fidelity: Fidelity) -> None:
        states = self._optimizer.state_dict()["state"]
        extra_tensors = {
            f"{_OPTIMIZER_PREFIX}.{index}.{key}": tensor
            for index, parameter_state in states.items()
            for key, tensor in parameter_state.items()
        }
        storage.save_checkpoint(
            checkpoint_path, self.build_metadata(fidelity), self.network, extra_tensors
        )

    def restore_checkpoint(self, checkpoint_path: Path) -> None:
        metadata, network, extra_tensors = storage.load_checkpoint(checkpoint_path)
        expected_config = asdict(self.config)
        hint = "train with the same options to resume, or delete it to restart"
        if changed_fields := [
            field
            for field in expected_config
            if metadata.recipe.get(field) != expected_config[field]
        ]:
            difference = (
                "other worlds or programs"
                if changed_fields[0] == "worlds"
                else f"{changed_fields[0]} {metadata.recipe.get(changed_fields[0])}"
            )
            raise InputError(f"{checkpoint_path} is from a training with {difference}", hint=hint)
        states = {}
        for parameter_index, weights in enumerate(self.network.parameters()):
            shapes = {"step": (), "exp_avg": weights.shape, "exp_avg_sq": weights.shape}
            parameter_state = {
                key: extra_tensors[name]
                for key in shapes
                if (name := f"{_OPTIMIZER_PREFIX}.{parameter_index}.{key}") in extra_tensors
            }
            if metadata.shape != self.network.shape or (
                parameter_state
                and {key: tensor.shape for key, tensor in parameter_state.items()} != shapes
            ):
                raise InputError(f"{checkpoint_path} is corrupt", hint="delete it to restart")
            states[parameter_index] = parameter_state
        self.network.load_state_dict(network.state_dict())
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})
        self.step_count = metadata.steps
