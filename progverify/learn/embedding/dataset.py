"""Datasets of random programs, each with episodes that cover all its branches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.learn.compiled import traces
from progverify.learn.embedding.assembler import GenomeAssembler
from progverify.learn.embedding.grammar import (
    END_WORD,
    GrammarAutomaton,
    compute_lengths,
    pad_choices,
)
from progverify.learn.grid_task import GridTask
from progverify.syntax.karel.nodes import Program

# The number of rollouts per program, and of actions recorded per rollout.
ROLLOUTS_PER_PROGRAM, ROLLOUT_LENGTH = 10, 32
_SAMPLING_BATCH_SIZE = 8_192
# Sampling fails once a batch yields fewer new programs than this.
_MIN_NEW_PROGRAMS = 8
# Relative sampling weights among the allowed words. As in LEAPS, `move` and `frontIsClear` are the
# most frequent of Karel's names. The names of another vocabulary are equally frequent.
_KEYWORD_WEIGHTS = {"WHILE": 0.27, "IF": 0.15, "REPEAT": 0.11, "not": 0.2, "ELSE": 0.7, "m)": 1.1}
_CLOSING_WORDS = ("m)", "c)", "w)", "i)", "e)", "r)")
_KEYWORD_WEIGHTS |= dict.fromkeys(("w)", "i)", "e)", "r)"), 1.25)
_NAME_WEIGHTS = {"move": 2.5, "frontIsClear": 2.5}


@dataclass(frozen=True)
class ProgramDataset:
    """For each program, a row of grammar choices and a row of episode indices."""

    choices: Array
    episodes: Array

    def __len__(self) -> int:
        return len(self.choices)

    def __getitem__(self, rows: slice | Array) -> ProgramDataset:
        choices = self.choices[rows]
        return ProgramDataset(choices[:, : compute_lengths(choices).max()], self.episodes[rows])


class ProgramExecutor:
    """Runs programs on a task's episodes to record their behavior. Rewards are ignored."""

    def __init__(self, task: GridTask, grammar: GrammarAutomaton) -> None:
        self.task, self.grammar = task, grammar
        self.assembler = GenomeAssembler(grammar, task.space.actions, task.space.perceptions)
        layout, buffers, suite = self._kernel_arguments = task.create_kernel_arguments()
        self._logging_kernel_arguments = (
            layout,
            buffers._replace(log=np.zeros((ROLLOUT_LENGTH, 3), np.int64)),
            suite,
        )

    def record_actions(self, choices: Array, episodes: Array) -> Array:
        """Return actions indexed by program, episode and step."""
        actions = np.zeros((*episodes.shape, ROLLOUT_LENGTH), np.int64)
        traces.record_actions(
            self.assembler(choices),
            *self._logging_kernel_arguments,
            np.ascontiguousarray(episodes),
            actions,
        )
        return actions

    def record_perceptions(self, actions: Array, episodes: Array) -> Array:
        """Return values by run, step and perception. A run is a row of `actions` in one episode."""
        perceptions = np.zeros((*actions.shape, len(self.grammar.perceptions)), np.float32)
        traces.record_perceptions(
            actions.copy(), *self._kernel_arguments, episodes.copy(), perceptions
        )
        return perceptions

    def compute_behavior_match(self, choices: Array, originals: ProgramDataset) -> Array:
        """Return each program's mean common prefix with its original's traces, as a fraction."""
        actions, original_actions = (
            self.record_actions(rows, originals.episodes) for rows in (choices, originals.choices)
        )
        has_action = (actions >= 0) | (original_actions >= 0)
        prefix_lengths = (
            np.logical_and.accumulate(actions == original_actions, axis=2) & has_action
        ).sum(axis=2)
        lengths = has_action.sum(axis=2)
        return np.where(lengths, prefix_lengths / np.maximum(lengths, 1), 1).mean(axis=1)

    def sample_dataset(self, count: int, seed: int) -> ProgramDataset:
        """Sample `count` distinct programs, in random order."""
        rng = np.random.default_rng(seed)
        samples: dict[bytes, tuple[Array, Array]] = {}
        while len(samples) < count:
            previous_count = len(samples)
            samples |= {
                row.tobytes(): (row, episodes)
                for row, episodes in self._sample_covered_programs(rng)
            }
            if len(samples) < min(previous_count + _MIN_NEW_PROGRAMS, count):
                message = (
                    f"only {len(samples):,} programs were found whose branches can all be covered"
                )
                raise InputError(message, hint="request fewer, or use worlds that vary more")
        choices, episodes = zip(*samples.values(), strict=True)
        return ProgramDataset(np.array(choices), np.array(episodes))[
            rng.permutation(len(samples))[:count]
        ]

    def build_dataset(self, programs: Sequence[Program], seed: int) -> ProgramDataset:
        """Deduplicate `programs`, and select episodes for branch coverage where possible."""
        rng = np.random.default_rng(seed)
        choices = np.unique(
            pad_choices([self.grammar.encode_program(program) for program in programs]), axis=0
        )
        return ProgramDataset(choices, self._select_covering_episodes(choices, rng)[0])[
            rng.permutation(len(choices))
        ]

    def _select_covering_episodes(
        self, choices: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        episodes = self.task.sample_episodes(rng, (len(choices), ROLLOUTS_PER_PROGRAM))
        is_covered = np.zeros(len(choices), bool)
        traces.cover_branches(
            self.assembler(choices), *self._kernel_arguments, episodes, is_covered
        )
        return episodes, is_covered

    def _sample_covered_programs(self, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        choices = sample_choices(self.grammar, _SAMPLING_BATCH_SIZE, rng)
        episodes, is_covered = self._select_covering_episodes(choices, rng)
        return zip(choices[is_covered].astype(np.int16), episodes[is_covered], strict=True)


def sample_choices(grammar: GrammarAutomaton, count: int, rng: np.random.Generator) -> Array:
    """Sample `count` programs, and return those that the length limit did not constrain."""
    bigram_weights = _build_bigram_weights(grammar)
    previous_words = np.full(count, END_WORD)
    is_valid = np.ones(count, bool)

    def sample_words(rows: Array, allowed: Array) -> Array:
        # If the length limit forces a choice, the program is completed and then discarded.
        weights = bigram_weights[previous_words[rows]] * allowed
        is_valid[rows] &= weights.any(axis=1) & (allowed.sum(axis=1) > 1)
        cumulative_weights = (weights + 1e-12 * allowed).cumsum(axis=1)
        previous_words[rows] = (
            cumulative_weights > rng.random((len(rows), 1)) * cumulative_weights[:, -1:]
        ).argmax(axis=1)
        return previous_words[rows]

    choices = grammar.generate_programs(count, sample_words)[is_valid]
    return np.pad(choices, ((0, 0), (0, grammar.max_length - choices.shape[1])))


def _build_bigram_weights(grammar: GrammarAutomaton) -> Array:
    """Return weights by previous and next word. They exclude empty blocks, R=0 and R=1."""
    words, unigram_weights = grammar.words, dict(_KEYWORD_WEIGHTS)
    for names in (grammar.actions, grammar.perceptions):
        total = sum(_NAME_WEIGHTS.get(name, 1) for name in names)
        unigram_weights |= {name: _NAME_WEIGHTS.get(name, 1) / total for name in names}
    unigram_weights |= {
        word: count**-0.5 if count > 1 else 0
        for count, word in enumerate(grammar.repeat_count_words)
    }
    bigram_weights = np.tile([unigram_weights.get(word, 1.0) for word in words], (len(words), 1))
    is_closing_word = np.array([word in _CLOSING_WORDS for word in words])
    ends_statement = np.array([word in grammar.actions for word in words]) | is_closing_word
    ends_statement[END_WORD] = False
    bigram_weights[np.ix_(~ends_statement, is_closing_word)] = 0
    # A negation is spelled as LEAPS spells it.
    bigram_weights[words.index("not")] = [word == "c(" for word in words]
    bigram_weights[words.index("c("), words.index("not")] = 0
    return bigram_weights
