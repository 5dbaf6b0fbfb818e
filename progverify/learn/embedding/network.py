"""The variational autoencoder of LEAPS (Trivedi et al., 2021), and its auxiliary policy."""

from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from torch import Tensor, nn

from progverify.domains.intervals import Array
from progverify.learn.embedding.grammar import END_WORD, GrammarAutomaton, compute_lengths

_WORD_EMBEDDING_SIZE, _POLICY_HIDDEN_SIZE = 32, 96
_Identifier = Annotated[str, StringConstraints(pattern=r"^[^\W\d]\w*$")]
_PerceptionName = Annotated[str, StringConstraints(pattern=r"^[^\W\d]\w*(\([^\W\d]\w*\))?$")]


class NetworkShape(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    actions: tuple[_Identifier, ...] = Field(min_length=1, max_length=256)
    perceptions: tuple[_PerceptionName, ...] = Field(max_length=256)
    tokens: int = Field(ge=8, le=256)
    dimensions: int = Field(ge=2, le=1_024)
    width: int = Field(ge=8, le=2_048)


class Autoencoder(nn.Module):
    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.shape = shape
        self.grammar = GrammarAutomaton(shape.actions, shape.perceptions, shape.tokens)
        word_count, action_count = len(self.grammar.words), len(shape.actions) + 1
        self.words = nn.Embedding(word_count, _WORD_EMBEDDING_SIZE)
        self.encoder = nn.GRU(_WORD_EMBEDDING_SIZE, shape.width)
        self.posterior = nn.Linear(shape.width, 2 * shape.dimensions)
        self.opening = nn.Linear(shape.dimensions, shape.width)
        self.decoder = nn.GRU(_WORD_EMBEDDING_SIZE + shape.dimensions, shape.width)
        self.next_word = nn.Linear(shape.width, word_count)
        self.policy = nn.GRU(
            shape.dimensions + len(shape.perceptions) + action_count, _POLICY_HIDDEN_SIZE
        )
        self.next_move = nn.Linear(_POLICY_HIDDEN_SIZE, action_count)

    def to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.opening.weight.device)

    def encode(self, choices: Array) -> tuple[Tensor, Tensor]:
        """Return each program's posterior mean and log standard deviation. Input is reversed."""
        lengths = compute_lengths(choices)
        reversed_indices = (lengths[:, None] - 1 - np.arange(choices.shape[1])).clip(0)
        reversed_choices = np.take_along_axis(choices, reversed_indices, axis=1).astype(np.int64)
        states = self.encoder(self.words(self.to_tensor(reversed_choices.T)))[0]
        final_states = states[self.to_tensor(lengths - 1), self.to_tensor(np.arange(len(choices)))]
        mean, log_std = self.posterior(final_states).chunk(2, dim=1)
        return mean, log_std

    def _compute_next_word_logits(
        self, vectors: Tensor, previous_words: Array, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return logits for the successors of `previous_words`, indexed by step and program."""
        words = self.words(self.to_tensor(previous_words))
        outputs, state = self.decoder(
            torch.cat([words, vectors.expand(len(words), -1, -1)], 2), state
        )
        return self.next_word(outputs), state

    def _compute_initial_state(self, vectors: Tensor) -> Tensor:
        return self.opening(vectors).tanh()[None]

    def compute_log_likelihood(self, vectors: Tensor, choices: Array) -> Tensor:
        """Return the log-likelihood of each row of `choices` under the grammar-masked decoder."""
        targets = choices.T.astype(np.int64)
        previous_words = np.concatenate([np.full_like(targets[:1], END_WORD), targets[:-1]])
        logits, _ = self._compute_next_word_logits(
            vectors, previous_words, self._compute_initial_state(vectors)
        )
        is_disallowed = self.to_tensor(~self.grammar.compute_masks(choices)).transpose(0, 1)
        log_probabilities = logits.masked_fill(is_disallowed, -torch.inf).log_softmax(2)
        return log_probabilities.gather(2, self.to_tensor(targets)[..., None]).sum((0, 2))

    @torch.no_grad()
    def decode(self, vectors: Tensor, rng: np.random.Generator | None = None) -> Array:
        """Decode greedily, or by sampling if `rng` is given."""
        state, previous_words = (
            self._compute_initial_state(vectors),
            np.full(len(vectors), END_WORD),
        )

        def choose_words(rows: Array, allowed: Array) -> Array:
            nonlocal vectors, state, previous_words
            if len(rows) < len(previous_words):
                active_indices = self.to_tensor(np.flatnonzero(previous_words != END_WORD))
                vectors, state, previous_words = (
                    vectors[active_indices],
                    state[:, active_indices],
                    previous_words[previous_words != END_WORD],
                )
            outputs, state = self._compute_next_word_logits(vectors, previous_words[None], state)
            logits = np.nan_to_num(outputs[0].cpu().numpy())
            if rng:
                logits = logits + rng.gumbel(size=logits.shape)
            previous_words = np.where(allowed, logits, -np.inf).argmax(axis=1)
            return previous_words

        return self.grammar.generate_programs(len(vectors), choose_words)

    def compute_action_logits(self, vectors: Tensor, perceptions: Array, actions: Array) -> Tensor:
        """Return logits by run, step and action, given the perceptions and the previous action.

        Action 0 is the end of the trace.
        """
        previous_actions = np.eye(self.next_move.out_features, dtype=np.float32)[
            np.roll(actions, 1, axis=1)
        ]
        previous_actions[:, 0] = 0
        inputs = self.to_tensor(np.concatenate([perceptions, previous_actions], axis=2)).transpose(
            0, 1
        )
        outputs, _ = self.policy(torch.cat([vectors.expand(len(inputs), -1, -1), inputs], 2))
        return self.next_move(outputs).transpose(0, 1)
