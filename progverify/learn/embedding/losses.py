"""The three losses of LEAPS, and the fidelity metrics on held-out programs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from progverify.domains.intervals import Array
from progverify.learn.compiled.traces import END_OF_TRACE, PADDING
from progverify.learn.embedding.dataset import ROLLOUTS_PER_PROGRAM, ProgramDataset, ProgramExecutor
from progverify.learn.embedding.grammar import compute_lengths
from progverify.learn.embedding.network import Autoencoder

# The behavior losses are the most expensive, so each uses only 1/N of a batch.
_BEHAVIOR_BATCH_DIVISOR = 4
_REINFORCE_SAMPLE_COUNT = 2


@dataclass(frozen=True)
class LossWeights:
    reconstruction: float
    beta: float
    program_behavior: float
    latent_behavior: float


@dataclass(frozen=True)
class Fidelity:
    """Means over held-out programs."""

    # The fraction of programs that are reconstructed exactly.
    reconstruction: float
    # The common prefix of the decoded and original action traces, as a fraction of their length.
    behaviour_match: float
    # The fraction of actions that the policy predicts from the vector and the perceptions.
    action_accuracy: float
    # The behavior match after adding Gaussian noise of standard deviation 0.5 to the vector.
    smoothness: float


def _compute_logits_and_targets(
    network: Autoencoder,
    executor: ProgramExecutor,
    vectors: Tensor,
    batch: ProgramDataset,
    rollout_index: int,
) -> tuple[Tensor, Tensor]:
    """Return the policy's logits and the target action for each step of rollout `rollout_index`."""
    episodes = batch.episodes[:, rollout_index : rollout_index + 1]
    actions = executor.record_actions(batch.choices, episodes)[:, 0]
    targets = (actions - END_OF_TRACE).clip(0)
    perceptions = executor.record_perceptions(actions, episodes[:, 0])
    is_taken = network.to_tensor(actions != PADDING)
    logits = network.compute_action_logits(vectors, perceptions, targets)
    return logits[is_taken], network.to_tensor(targets)[is_taken]


def _compute_reinforce_loss(
    network: Autoencoder,
    executor: ProgramExecutor,
    vectors: Tensor,
    batch: ProgramDataset,
    rng: np.random.Generator,
) -> Tensor:
    """REINFORCE, with the mean reward of the samples for the same program as the baseline."""
    rows = np.arange(len(batch)).repeat(_REINFORCE_SAMPLE_COUNT)
    vectors = vectors[network.to_tensor(rows)]
    samples = network.decode(vectors, rng)
    rewards = executor.compute_behavior_match(samples, batch[rows]).reshape(
        -1, _REINFORCE_SAMPLE_COUNT
    )
    advantages = (rewards - rewards.mean(axis=1, keepdims=True)).ravel().astype(np.float32)
    nonzero_indices = np.flatnonzero(advantages)
    if not len(nonzero_indices):
        return vectors.sum() * 0
    samples = samples[nonzero_indices, : compute_lengths(samples[nonzero_indices]).max()]
    log_likelihoods = network.compute_log_likelihood(
        vectors[network.to_tensor(nonzero_indices)], samples
    )
    return -(network.to_tensor(advantages[nonzero_indices]) * log_likelihoods).sum() / len(rows)


def compute_loss(
    network: Autoencoder,
    executor: ProgramExecutor,
    batch: ProgramDataset,
    weights: LossWeights,
    rng: np.random.Generator,
) -> Tensor:
    mean, log_std = network.encode(batch.choices)
    noise = network.to_tensor(rng.standard_normal(mean.shape, np.float32))
    vectors = mean + log_std.exp() * noise
    kl_divergence = (mean**2 + (2 * log_std).exp() - 1) / 2 - log_std
    loss = weights.beta * kl_divergence.sum(1).mean()
    subset_size = -(-len(batch) // _BEHAVIOR_BATCH_DIVISOR)
    if weights.reconstruction:
        loss = (
            loss
            - weights.reconstruction * network.compute_log_likelihood(vectors, batch.choices).mean()
        )
    if weights.program_behavior:
        reinforce_loss = _compute_reinforce_loss(
            network, executor, vectors[:subset_size], batch[:subset_size], rng
        )
        loss = loss + weights.program_behavior * reinforce_loss
    if weights.latent_behavior:
        rollout_index = int(rng.integers(ROLLOUTS_PER_PROGRAM))
        logits, targets = _compute_logits_and_targets(
            network, executor, vectors[-subset_size:], batch[-subset_size:], rollout_index
        )
        action_loss = cross_entropy(logits, targets, reduction="sum") / max(len(targets), 1)
        loss = loss + weights.latent_behavior * action_loss
    return loss


@torch.no_grad()
def measure_fidelity(
    network: Autoencoder, executor: ProgramExecutor, held_out: ProgramDataset
) -> Fidelity:
    vectors = network.encode(held_out.choices)[0]
    noise = np.random.default_rng(0).standard_normal(vectors.shape, np.float32)
    decoded, perturbed = (
        network.decode(latents) for latents in (vectors, vectors + network.to_tensor(noise / 2))
    )
    logits, targets = _compute_logits_and_targets(network, executor, vectors, held_out, 0)
    return Fidelity(
        reconstruction=float(_are_rows_equal(decoded, held_out.choices).mean()),
        behaviour_match=float(executor.compute_behavior_match(decoded, held_out).mean()),
        action_accuracy=float((logits.argmax(1) == targets).sum()) / max(len(targets), 1),
        smoothness=float(executor.compute_behavior_match(perturbed, held_out).mean()),
    )


def _are_rows_equal(left: Array, right: Array) -> Array:
    width = min(left.shape[1], right.shape[1])
    return (left[:, :width] == right[:, :width]).all(axis=1)
