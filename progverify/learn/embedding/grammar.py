"""An automaton for the words that may come next in a Karel program, derived from karel.lark.

A program is encoded as its choices: its words, without those that the grammar forces. Rows of
choices are padded with `END_WORD`, the word that ends a program.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError, Source, suggest_name
from progverify.syntax.karel.nodes import Program, split_perception_name
from progverify.syntax.karel.parser import extract_token_grammar, parse_karel_source
from progverify.syntax.karel.printer import format_token_form
from progverify.synth.grid.compiled.token_mutations import MAX_REPEAT_COUNT

END_WORD = 0
# The prefix of every program. IFELSE is omitted from the keywords, since IF accepts an ELSE.
_PROGRAM_PREFIX = ("DEF", "run", "m(")
_KEYWORDS = "m) WHILE IF ELSE REPEAT not c( c) w( w) i( i) e( e) r( r)"
_INFINITE_LENGTH = 2**30
# A perception with an argument is one word, which is printed as four tokens.
_TERMINAL_LENGTHS = {"sense with argument": 4}
_PRINTED_ARGUMENT = re.compile(r" h\( (\w+) h\)")

# A stack holds the symbols that one derivation has yet to produce. A state is the set of the stacks
# of all derivations of the words so far.
SymbolStack = tuple[str, ...]
ParserState = frozenset[SymbolStack]
# Maps program indices and a mask of allowed words for each to the next word of each.
WordChooser = Callable[[Array, Array], Array]


class GrammarAutomaton:
    """An automaton whose states are built lazily. `max_length` includes forced tokens."""

    def __init__(self, actions: Sequence[str], perceptions: Sequence[str], max_length: int) -> None:
        self.actions, self.perceptions, self.max_length = (
            list(actions),
            list(perceptions),
            max_length,
        )
        self.repeat_count_words = [f"R={count}" for count in range(MAX_REPEAT_COUNT + 1)]
        self.words = [*_KEYWORDS.split(), *self.repeat_count_words, *actions, *perceptions]
        rules, terminals = extract_token_grammar(self.words)
        names = [*actions, *perceptions]
        for name, terminal in zip(names, terminals[-len(names) :], strict=True):
            if terminal != "NAME":
                raise InputError(f"a program cannot use `{name}` as a name")
        # The grammar has one terminal for all names; only the spec determines which are actions.
        name_terminals = ["action"] * len(actions) + [
            "sense with argument" if split_perception_name(name)[1] else "sense"
            for name in perceptions
        ]
        self._terminals = terminals[: -len(name_terminals)] + name_terminals
        self._rules = _normalize_rules(
            rules | {"act": [("action",)], "perception": [("sense",), ("sense with argument",)]},
            name_terminals + terminals,
        )
        self._get_min_length = cache(self._compute_min_length)
        self._states: list[ParserState] = []
        self._state_indices: dict[ParserState, int] = {}
        # For each state and word: the next state; the number of tokens emitted, including forced
        # ones; and the minimum number of tokens to the end of the program. Rows of zeros have not
        # been computed yet.
        self._transition_table = np.zeros((256, 3, len(self.words)), np.int32)
        # The words that are forced after a terminal, by state and terminal.
        self._forced_words: dict[tuple[int, str], list[str]] = {}
        self._lock = threading.Lock()
        self._intern_state(self._expand_nonterminals([("body", self._terminals[END_WORD])]))

    def _compute_min_length(self, symbol: str, ancestors: frozenset[str] = frozenset()) -> int:
        if symbol not in self._rules:
            return _TERMINAL_LENGTHS.get(symbol, 1)
        if symbol in ancestors:
            return _INFINITE_LENGTH
        rules, ancestors = self._rules[symbol], ancestors | {symbol}
        return min(
            (sum(self._get_min_length(item, ancestors) for item in rule) for rule in rules),
            default=_INFINITE_LENGTH,
        )

    def _expand_nonterminals(self, stacks: Iterable[SymbolStack]) -> ParserState:
        """Apply rules to `stacks` until each is empty or starts with a terminal."""
        expanded, worklist = set[SymbolStack](), list(stacks)
        for stack in worklist:
            if stack and stack[0] in self._rules:
                worklist += (rule + stack[1:] for rule in self._rules[stack[0]])
            else:
                expanded.add(stack)
        return frozenset(expanded)

    def _intern_state(self, state: ParserState) -> int:
        state_index = self._state_indices.setdefault(state, len(self._states))
        if state_index == len(self._states):
            self._states.append(state)
            if state_index == len(self._transition_table):
                self._transition_table = np.concatenate(
                    [self._transition_table, np.zeros_like(self._transition_table)]
                )
        return state_index

    def _iter_transitions(self, state_index: int) -> Iterator[tuple[str, tuple[int, int, int]]]:
        for terminal in {stack[0] for stack in self._states[state_index]}:
            next_state = self._states[state_index]
            forced_words: list[str] = []
            head = terminal
            while True:
                next_state = self._expand_nonterminals(
                    stack[1:] for stack in next_state if stack[0] == head
                )
                heads = {stack[0] for stack in next_state if stack}
                if len(heads) != 1:
                    break
                head = heads.pop()
                if self._terminals.count(head) > 1:
                    break
                forced_words.append(self.words[self._terminals.index(head)])
            self._forced_words[state_index, terminal] = forced_words
            emitted_count = self._get_min_length(terminal) + len(forced_words)
            min_remaining = min(sum(map(self._get_min_length, stack)) for stack in next_state)
            yield (
                terminal,
                (self._intern_state(next_state), emitted_count, emitted_count + min_remaining),
            )

    def _get_transition_rows(self, states: Array) -> Array:
        with self._lock:
            for state_index in np.unique(
                states[self._transition_table[states, 2, END_WORD] == 0]
            ).tolist():
                transitions = dict(self._iter_transitions(state_index))
                row = [
                    transitions.get(terminal, (0, 0, _INFINITE_LENGTH))
                    for terminal in self._terminals
                ]
                self._transition_table[state_index] = np.transpose(row)
            return self._transition_table[states]

    def generate_programs(self, count: int, choose_words: WordChooser) -> Array:
        """Generate `count` programs. A word is allowed only if the result can fit `max_length`."""
        rows = np.arange(count)
        states = np.zeros(count, np.int64)
        columns: list[Array] = []
        remaining_tokens = np.full(count, self.max_length - len(_PROGRAM_PREFIX))
        while len(rows):
            table = self._get_transition_rows(states)
            words = choose_words(rows, table[:, 2] <= remaining_tokens[:, None])
            columns.append(np.zeros(count, np.int64))
            columns[-1][rows] = words
            active_indices = np.flatnonzero(words != END_WORD)
            states, emitted_counts = table[active_indices, :2, words[active_indices]].T
            rows, remaining_tokens = (
                rows[active_indices],
                remaining_tokens[active_indices] - emitted_counts,
            )
        return np.column_stack(columns or [rows])

    def compute_masks(self, choices: Array) -> Array:
        """Return the allowed words at each of `choices`. After the end, only END_WORD is."""
        masks = np.zeros((*choices.shape, len(self.words)), bool)
        steps = iter(range(self.max_length))
        masks[:, :, END_WORD] = True

        def replay_choices(rows: Array, allowed: Array) -> Array:
            step = next(steps)
            masks[rows, step] = allowed
            return choices[rows, step]

        self.generate_programs(len(choices), replay_choices)
        return masks

    def expand_choices(self, choices: Array) -> list[str]:
        """Return all the words of a row from `generate_programs`, including forced ones."""
        words, state = list(_PROGRAM_PREFIX), 0
        for word in choices[: compute_lengths(choices[None])[0]].tolist():
            words += (self.words[word], *self._forced_words[state, self._terminals[word]])
            state = int(self._transition_table[state, 0, word])
        return words

    def decode_program(self, choices: Array) -> Program:
        return parse_karel_source(Source("<decoded>", " ".join(self.expand_choices(choices))))

    def encode_program(self, program: Program) -> list[int]:
        text = format_token_form(program)
        if (token_count := len(text.split())) > self.max_length:
            message = f"this has {token_count} tokens, and the embedding takes {self.max_length}"
            raise InputError(message, program.position)
        words = _PRINTED_ARGUMENT.sub(r"(\1)", text).split()
        words = ["IF" if word == "IFELSE" else word for word in words]
        lowercase_words = [word.lower() for word in self.words]
        index = len(_PROGRAM_PREFIX)
        state = np.zeros(1, np.int64)
        choices: list[int] = []
        while index < len(words):
            next_states, emitted_counts, _ = self._get_transition_rows(state)[0]
            matching_words = [
                word_index
                for word_index, word in enumerate(lowercase_words)
                if word == words[index].lower() and emitted_counts[word_index]
            ]
            if not matching_words:
                allowed_words = [
                    word for word, count in zip(self.words, emitted_counts, strict=True) if count
                ]
                message = f"the embedding does not know `{words[index]}` here"
                raise InputError(
                    message, program.position, suggest_name(words[index], allowed_words)
                )
            choices.append(matching_words[0])
            index += 1 + len(self._forced_words[int(state[0]), self._terminals[choices[-1]]])
            state = next_states[matching_words[:1]]
        return choices


def _normalize_rules(
    rules: dict[str, list[SymbolStack]], terminals: list[str]
) -> dict[str, list[SymbolStack]]:
    """Keep the rules that use only `terminals`, and rewrite `A: A x | y` as `A: y x*`."""
    normalized: dict[str, list[SymbolStack]] = {}
    for name, alternatives in rules.items():
        alternatives = [
            rule
            for rule in alternatives
            if all(symbol in rules or symbol in terminals for symbol in rule)
        ]
        recursive_tails = [(*rule[1:], f"{name}*") for rule in alternatives if rule[:1] == (name,)]
        normalized[f"{name}*"] = [(), *recursive_tails]
        suffix = (f"{name}*",) if recursive_tails else ()
        normalized[name] = [rule + suffix for rule in alternatives if rule[:1] != (name,)]
    return normalized


def pad_choices(programs: Sequence[Sequence[int]]) -> Array:
    rows = np.full((len(programs), max(map(len, programs), default=1)), END_WORD)
    for row, choices in zip(rows, programs, strict=True):
        row[: len(choices)] = choices
    return rows


def compute_lengths(choices: Array) -> Array:
    return (choices != END_WORD).sum(axis=1) + 1
