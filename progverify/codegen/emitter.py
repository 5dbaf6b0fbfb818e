"""Emits terms as statements that evaluate only what the policy does, to preserve its faults."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from progverify.codegen.dialects import Dialect
from progverify.domains.operators import Matrix
from progverify.model.terms import Term, collect_subterms, evaluate_trampolined

# A longer expression is assigned to a variable, which also bounds the nesting of parentheses.
_MAX_EXPRESSION_LENGTH = 60
# Python allows 100 nested blocks. Beyond this depth, statements are predicated on guard flags.
_MAX_BLOCK_DEPTH = 48
EmitGenerator = Generator[Term, str, str]


@dataclass(frozen=True)
class MatrixDeclaration:
    """The arrays `weights{index}`, `vector{index}` and `product{index}` of one matrix product."""

    index: int
    rows: Matrix


class StatementEmitter:
    """`leaf_texts` has the source text of each variable leaf. Every emitted value is a number."""

    def __init__(
        self, dialect: Dialect, roots: Iterable[Term], leaf_texts: Mapping[Term, str]
    ) -> None:
        self.dialect = dialect
        # A tuple of terms is the vector of a matrix product that has been computed.
        self.term_texts: dict[Any, str] = dict(leaf_texts)
        self.lines: list[str] = []
        self.variables: list[str] = []
        roots = list(roots)
        self._use_counts = Counter(roots)
        weight_rows: dict[tuple[Term, ...], list[tuple[float, ...]]] = defaultdict(list)
        self._row_indices: dict[Term, int] = {}
        for term in collect_subterms(roots):
            self._use_counts.update(term.arguments)
            if term.operator == "dot":
                self._row_indices[term] = len(weight_rows[term.arguments])
                weight_rows[term.arguments].append(term.value)
        self.matrices = {
            vector: MatrixDeclaration(index, tuple(rows))
            for index, (vector, rows) in enumerate(weight_rows.items())
        }
        # The variable to which a nested conditional assigns its result.
        self._target_variables: dict[Term, str] = {}
        self._depth = 0
        self._guard_flags: list[str] = []

    def _format_operation(self, operator: str, *texts: str) -> str:
        return self.dialect.operator_formats[operator].format(*texts)

    def _emit_line(self, line: str) -> None:
        if line:
            self.lines.append("    " * self._depth + line)

    def _allocate_variable(self) -> str:
        self.variables.append(f"v{len(self.variables)}")
        return self.variables[-1]

    def emit_assignment(self, name: str, text: str) -> None:
        if name != text:
            self._emit_statement(self.dialect.assignment_format.format(name, text))

    def _emit_statement(self, line: str) -> None:
        if self._guard_flags:
            if_line = self.dialect.if_format.format(self._guard_flags[-1])
            line = f"{if_line} {line} {self.dialect.end_line}"
        self._emit_line(line.rstrip())

    def _push_guard_flag(self, name: str, condition: str) -> None:
        if self._guard_flags:
            condition = self._format_operation("and", self._guard_flags[-1], condition)
        self._emit_line(self.dialect.assignment_format.format(name, condition))
        self._guard_flags.append(name)

    def begin_if(self, condition: str) -> None:
        if self._depth == _MAX_BLOCK_DEPTH:
            self._push_guard_flag(self._allocate_variable(), condition)
        else:
            self._emit_line(self.dialect.if_format.format(condition))
            self._depth += 1

    def _begin_else(self) -> None:
        if self._guard_flags:
            flag = self._guard_flags.pop()
            self._push_guard_flag(flag, self._format_operation("not", flag))
        else:
            self._depth -= 1
            self._emit_line(self.dialect.else_line)
            self._depth += 1

    def end_if(self) -> None:
        if self._guard_flags:
            self._guard_flags.pop()
        else:
            self._depth -= 1
            self._emit_line(self.dialect.end_line)

    def _store_temporary(self, text: str) -> str:
        """Assign `text` to a new variable if it is a compound expression, and return its value's
        text.
        """
        if not text.endswith(")"):
            return text
        name = self._allocate_variable()
        self.emit_assignment(name, text)
        return name

    def emit_term(self, term: Term) -> str:
        self.term_texts[term] = self._store_temporary(
            evaluate_trampolined(term, self.term_texts, self._expand_term)
        )
        return self.term_texts[term]

    def _expand_term(self, term: Term) -> EmitGenerator:
        if term.operator == "const":
            return repr(float(term.value))
        if term.operator == "dot":
            product = yield from self._expand_product(term.arguments)
            return self._store_temporary(f"ok({product}[{self._row_indices[term]}])")
        first_text = yield term.arguments[0]
        if term.operator == "after":
            self._store_temporary(first_text)
            return (yield term.arguments[1])
        if term.operator in ("ite", "and", "or"):
            return (yield from self._expand_conditional(term, first_text))
        if term.operator == "square":
            first_text = self._store_temporary(first_text)
        texts = [first_text]
        if len(term.arguments) > 1:
            texts.append((yield term.arguments[1]))
        text = self._format_operation(term.operator, *texts).replace("--", "- -")
        if self._use_counts[term] > 1 or len(text) > _MAX_EXPRESSION_LENGTH:
            return self._store_temporary(text)
        return text

    def _expand_product(self, vector: tuple[Term, ...]) -> EmitGenerator:
        """Compute every row. An overflow is a fault only when its row is read."""
        if vector not in self.term_texts:
            matrix = self.matrices[vector]
            for index, element in enumerate(vector):
                self.emit_assignment(f"vector{matrix.index}[{index}]", (yield element))
            self._emit_statement(
                self.dialect.product_format.format(matrix.index, len(matrix.rows), len(vector))
            )
            self.term_texts[vector] = f"product{matrix.index}"
        return self.term_texts[vector]

    def _expand_conditional(self, term: Term, condition: str) -> EmitGenerator:
        target = self._target_variables.pop(term, None) or self._allocate_variable()
        if term.operator != "ite":
            self.emit_assignment(target, condition)
            condition = target if term.operator == "and" else self._format_operation("not", target)
        self.begin_if(condition)
        for index, branch in enumerate(term.arguments[1:]):
            if index > 0:
                self._begin_else()
            if self._use_counts[branch] == 1 and branch.operator == "ite":
                self._target_variables[branch] = target
            cached_count = len(self.term_texts)
            self.emit_assignment(target, (yield branch))
            # The branch may be skipped, so later statements cannot reuse the values that it
            # computes.
            while len(self.term_texts) > cached_count:
                self.term_texts.popitem()
        self.end_if()
        return target
