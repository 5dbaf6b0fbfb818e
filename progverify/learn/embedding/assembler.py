"""Translates rows of grammar choices to the genomes of one task."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.learn.compiled import programs
from progverify.learn.compiled.programs import (
    APPEND_FINAL_TOKEN,
    APPEND_TOKEN,
    REPLACE_TOKEN,
    XOR_NEXT_TOKEN,
)
from progverify.learn.embedding.grammar import END_WORD, GrammarAutomaton
from progverify.synth.grid.compiled.tokens import ACT, ARG_SHIFT, ELSE, END, IF, REPEAT, WHILE

_KEYWORD_OPERATIONS = {
    "WHILE": (XOR_NEXT_TOKEN, WHILE),
    "IF": (XOR_NEXT_TOKEN, IF),
    "REPEAT": (XOR_NEXT_TOKEN, REPEAT),
    "not": (XOR_NEXT_TOKEN, 1 << ARG_SHIFT),
    "ELSE": (REPLACE_TOKEN, ELSE),
    **{f"{letter})": (APPEND_TOKEN, END) for letter in "wier"},
}


class GenomeAssembler:
    """`actions` and `perceptions` are those of the task, and may be supersets of the grammar's."""

    def __init__(
        self, grammar: GrammarAutomaton, actions: list[str], perceptions: list[str]
    ) -> None:
        operand_tokens = [count << ARG_SHIFT for count in range(len(grammar.repeat_count_words))]
        operand_tokens += [
            ACT | index << ARG_SHIFT
            for index in _resolve_name_indices(grammar.actions, actions, "action")
        ]
        operand_tokens += [
            2 * index << ARG_SHIFT
            for index in _resolve_name_indices(grammar.perceptions, perceptions, "perception")
        ]
        keyword_operations = [
            _KEYWORD_OPERATIONS.get(word, (XOR_NEXT_TOKEN, 0))
            for word in grammar.words[: -len(operand_tokens)]
        ]
        self._word_operations = np.array(
            [*keyword_operations, *((APPEND_TOKEN, token) for token in operand_tokens)], np.int64
        )
        self._word_operations[END_WORD] = APPEND_FINAL_TOKEN, END
        self._genome_capacity = grammar.max_length

    def __call__(self, choices: Array) -> Array:
        genomes = np.zeros((len(choices), self._genome_capacity), np.int64)
        programs.assemble_genomes(
            np.ascontiguousarray(choices, np.int64), self._word_operations, genomes
        )
        return genomes


def _resolve_name_indices(
    required_names: list[str], available_names: list[str], kind: str
) -> list[int]:
    indices = {name.lower(): index for index, name in enumerate(available_names)}
    if missing_names := [name for name in required_names if name.lower() not in indices]:
        message = f"the embedding uses the {kind} `{missing_names[0]}`, which the spec lacks"
        hint = (
            f"its {kind}s are {', '.join(required_names)}, and the spec's are"
            f" {', '.join(available_names) or 'none'}; train one with"
            " `progverify embed SPEC -o FILE`, and pass `--option embedding=FILE`"
        )
        raise InputError(message, hint=hint)
    return [indices[name.lower()] for name in required_names]
