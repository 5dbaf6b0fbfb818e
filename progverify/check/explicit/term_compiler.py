"""Compiles terms to the bytecode of the explicit-state engine."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.assembler import Assembler, Label, Register
from progverify.domains.operators import OPERATORS, Rounding
from progverify.model.terms import Term

# Yields each term that it needs, is sent that term's register, and returns its own register.
TermEvaluator = Generator[Term, Register, Register]

# A shared term with more operations than this is computed once, ahead of any branch. Otherwise the
# code could be exponentially longer than the terms.
_MAX_DUPLICATED_SIZE = 10
# A connective that is nested deeper than this on the left is computed as a value.
_MAX_JUMP_DEPTH = 16
_TOTAL_OPERATORS = {
    *("const", "var", "prev", "read", "lt", "le", "eq", "iff", "not", "and", "or", "ite", "after"),
    *("add", "sub", "mul", "neg", "square", "abs", "sign", "min", "max", "floor", "round", "dot"),
    "cell",
}


def is_total(term: Term) -> bool:
    """Whether the operation of `term` has a value for all operands, unless it overflows."""
    if term.operator in ("div", "mod"):
        return term.arguments[1].operator == "const" and term.arguments[1].value != 0
    return term.operator in _TOTAL_OPERATORS


class TermCompiler:
    """`get_leaf_register` gives the register of a `var` or a `prev`.

    A term is computed once in a scope, so open a new scope after assigning a leaf that it reads.
    """

    def __init__(self, assembler: Assembler, get_leaf_register: Callable[[Term], Register]) -> None:
        self.assembler = assembler
        self._get_leaf_register = get_leaf_register
        self._registers: dict[Term, Register] = {}

    @contextmanager
    def open_scope(self, is_isolated: bool = False) -> Iterator[None]:
        """Forget the terms that the block computes when it ends. A branch needs its own scope.

        If `is_isolated`, the block does not reuse the terms that were computed before it.
        """
        outer_registers, outer_count = self._registers, len(self._registers)
        if is_isolated:
            self._registers = {}
        with self.assembler.open_scope():
            yield
        self._registers = outer_registers
        while len(outer_registers) > outer_count:
            outer_registers.popitem()

    def compile_term(self, root: Term) -> Register:
        """Return a register with the value of `root`. It may be a leaf's, and must not be set."""
        self._run_evaluator(term for term in (*self._list_shared_terms(root), root))
        return self._registers[root]

    def compile_jump(self, condition: Term, label: Label, expected: bool) -> None:
        """Jump to `label` if `condition` has the value `expected`."""
        self._run_evaluator(term for term in self._list_shared_terms(condition))
        self._run_evaluator(self._evaluate_jump(condition, label, expected))

    def _list_shared_terms(self, root: Term) -> list[Term]:
        use_counts, stack = Counter([root]), [root]
        while stack:
            if (term := stack.pop()) not in self._registers:
                stack += {argument for argument in term.arguments if argument not in use_counts}
                use_counts.update(term.arguments)
        shared_terms = []
        sizes: dict[Term, int] = {}
        partial_terms: set[Term] = set()
        for term in sorted(use_counts, key=lambda term: term.index):
            sizes[term] = 0
            if term in self._registers:
                continue
            if not is_total(term) or not partial_terms.isdisjoint(term.arguments):
                partial_terms.add(term)
            elif term.arguments:
                sizes[term] = 1 + sum(sizes[argument] for argument in term.arguments)
                if use_counts[term] > 1 and sizes[term] > _MAX_DUPLICATED_SIZE:
                    shared_terms.append(term)
                    sizes[term] = 0
        return shared_terms

    def _run_evaluator(self, root_evaluator: Generator[Term, Any, Any]) -> None:
        """Compute the terms that it yields, without recursion: they can be thousands deep."""
        stack: list[tuple[Term | None, Generator[Term, Any, Any]]] = [(None, root_evaluator)]
        result = None
        while stack:
            try:
                term = stack[-1][1].send(result)
            except StopIteration as finished:
                if finished_term := stack.pop()[0]:
                    result = self._registers[finished_term] = finished.value
                continue
            if (result := self._registers.get(term)) is None:
                stack.append((term, self.create_evaluator(term)))

    def create_evaluator(self, term: Term) -> TermEvaluator:
        """A subclass extends this for the operators of its family."""
        assembler, arguments = self.assembler, term.arguments
        match term.operator, arguments:
            case "const", _:
                return assembler.get_constant(term.value)
            case "var" | "prev", _:
                return self._get_leaf_register(term)
            case "and" | "or", _:
                target, end = assembler.copy_value(assembler.one), Label()
                yield from self._evaluate_jump(term, end, True)
                assembler.move_value(target, assembler.zero)
                assembler.place_label(end)
                return target
            case "ite", _:
                return (yield from self._evaluate_conditional(*arguments))
            case "floor", (Term(operator="div", is_rounded=False, arguments=(a, b)),):
                return assembler.apply_operator("floor_div", (yield a), (yield b))
        operands = []
        for argument in arguments:
            operands.append((yield argument))
        return self._apply_operator(term, operands)

    def _evaluate_jump(
        self, condition: Term, label: Label, expected: bool, depth: int = 0
    ) -> Generator[Term, Register]:
        """Jump to `label` if `condition` has the value `expected`. Connectives become jumps."""
        assembler, end = self.assembler, Label()
        with ExitStack() as scopes:
            while condition not in self._registers and depth < _MAX_JUMP_DEPTH:
                if condition.operator == "not":
                    condition, expected = condition.arguments[0], not expected
                elif condition.operator in ("and", "or"):
                    left, right = condition.arguments
                    deciding_value = condition.operator == "or"
                    left_label = label if deciding_value == expected else end
                    yield from self._evaluate_jump(left, left_label, deciding_value, depth + 1)
                    scopes.enter_context(self.open_scope())
                    condition = right
                else:
                    break
            (assembler.jump_if if expected else assembler.jump_unless)((yield condition), label)
        assembler.place_label(end)

    def _evaluate_conditional(
        self, condition: Term, if_true: Term, if_false: Term
    ) -> TermEvaluator:
        assembler = self.assembler
        target, otherwise, end = assembler.create_temporary(), Label(), Label()
        yield from self._evaluate_jump(condition, otherwise, False)
        with self.open_scope():
            assembler.move_value(target, (yield if_true))
        assembler.jump_to(end)
        assembler.place_label(otherwise)
        with self.open_scope():
            assembler.move_value(target, (yield if_false))
        assembler.place_label(end)
        return target

    def _apply_operator(self, term: Term, operands: list[Register]) -> Register:
        assembler, name, is_rounded = self.assembler, term.operator, term.is_rounded
        apply, zero = assembler.apply_operator, assembler.zero
        match name:
            case "after":
                return operands[1]
            case "not":
                return apply("eq", operands[0], zero)
            case "iff":
                return apply("eq", *operands)
            case "neg":
                return apply("sub", zero, operands[0])
            case "sign":
                return apply("sub", apply("lt", zero, operands[0]), apply("lt", operands[0], zero))
            case "square":
                return apply("mul", operands[0], operands[0], is_rounded=is_rounded)
            case "dot":
                total, product = assembler.copy_value(zero), assembler.create_temporary()
                for weight, operand in zip(term.value, operands, strict=True):
                    constant = assembler.get_constant(weight)
                    apply("mul", constant, operand, is_rounded=is_rounded, target=product)
                    apply("add", total, product, is_rounded=is_rounded, target=total)
                return total
            case "flow":
                raise EvidenceRejectedError("a `flow` has no finite state space")
        if is_rounded and name in OPERATORS and OPERATORS[name].rounding is Rounding.LIBRARY:
            raise EvidenceRejectedError(
                f"the value of the policy's `{name}` depends on the platform"
            )
        return apply(name, *operands, is_rounded=is_rounded)
