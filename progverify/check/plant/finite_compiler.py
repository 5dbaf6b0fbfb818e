"""Emits the choices and the state updates of a `FiniteSystem`, for the explicit-state engine."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Assembler, Label, Register
from progverify.check.explicit.graph import VIOLATED
from progverify.check.explicit.term_compiler import TermCompiler, is_total
from progverify.domains.exact import ExactNumber
from progverify.model.plant.finite.choices import FiniteChoice, count_combinations
from progverify.model.plant.finite.draws import specialize_terms
from progverify.model.plant.finite.system import FiniteSystem, Sampling
from progverify.model.terms import Term, collect_subterms

# More combinations of choices than this, at one node, would take hours to enumerate.
_MAX_COMBINATIONS = 2**32
# The limits on the combinations of inputs that each get their own code, and on its total terms.
_MAX_CASES, _MAX_SPECIALIZED_SIZE = 64, 5_000


class FiniteCompiler:
    """The state registers are `system.variables` and then `extra_register_count` more.

    Creating it emits the start routine, in which those start as 0, and begins the step routine.
    """

    def __init__(self, system: FiniteSystem, extra_register_count: int = 0) -> None:
        self.system = system
        self.assembler = assembler = Assembler(len(system.variables) + extra_register_count)
        self.registers = dict(zip(system.variables, assembler.state_registers, strict=False))
        self._term_compiler = TermCompiler(assembler, self.registers.__getitem__)
        self.compile_term = self._term_compiler.compile_term
        with self._term_compiler.open_scope():
            self.emit_choices(system.start_choices, system.start_condition)
            with self.open_branch(system.start_fault):
                assembler.emit_edge(VIOLATED)
            self.emit_successor(variable.initial_value for variable in system.variables.values())
        assembler.place_label(assembler.step_label)

    @contextmanager
    def open_branch(self, condition: Term | Register, is_negated: bool = False) -> Iterator[None]:
        """The code of the block runs only if `condition` is true, or false if `is_negated`."""
        end = Label()
        if isinstance(condition, Term):
            self._term_compiler.compile_jump(condition, end, is_negated)
        else:
            (self.assembler.jump_if if is_negated else self.assembler.jump_unless)(condition, end)
        with self._term_compiler.open_scope():
            yield
        self.assembler.place_label(end)

    def emit_successor(self, values: Iterable[Term]) -> None:
        """End the path with an edge to the state whose variables have `values`."""
        sources = list(map(self.compile_term, values))
        self.assembler.move_values(dict(zip(self.assembler.state_registers, sources, strict=False)))
        self.assembler.emit_edge()

    def iter_input_cases(
        self, roots: Sequence[Term], is_eager: bool
    ) -> Iterator[Mapping[Term, Term]]:
        """Fork as `emit_choices` does for the inputs. The caller ends the path of each item.

        An item has the term to use for each of `roots`. If the inputs have few combinations, each
        gets its own code, in which they are constants. That is twice as fast. If `is_eager`, every
        path evaluates all of `roots`, so what several combinations share is computed once.
        """
        assembler, system = self.assembler, self.system
        case_count = count_combinations(system.inputs.values())
        if (
            system.assumption is not system.terms.true
            or not 1 < case_count <= _MAX_CASES
            or case_count * len(collect_subterms(roots)) > _MAX_SPECIALIZED_SIZE
        ):
            self.emit_choices(system.inputs, system.assumption)
            yield {root: root for root in roots}
            return
        cases = specialize_terms(system.terms, system.inputs, roots)
        if is_eager:
            self.hoist_terms([term for results in cases for term in results], ())
        jump_table, labels = Label(), [Label() for _ in cases]
        index = assembler.choose_index(assembler.get_constant(len(cases)))
        assembler.jump_indirectly(
            assembler.apply_operator("add", index, assembler.get_constant(jump_table))
        )
        assembler.place_label(jump_table)
        for label in labels:
            assembler.jump_to(label)
        for label, (results, draw) in zip(labels, cases.items(), strict=True):
            assembler.place_label(label)
            assembler.move_value(opcodes.PROBABILITY, assembler.get_constant(draw.probability))
            with self._term_compiler.open_scope():
                for value in draw.values.values():
                    assembler.record_value(self.compile_term(value))
                yield dict(zip(roots, results, strict=True))

    def emit_choices(self, choices: Mapping[Term, FiniteChoice], condition: Term) -> None:
        """Fork for each combination of `choices` that meets `condition`, and record its values.

        Under `Sampling.ALL` the path gets the combination's probability, given `condition`.
        """
        assembler, is_sampled = self.assembler, self.system.sampling is Sampling.ALL
        if count_combinations(choices.values()) > _MAX_COMBINATIONS:
            raise EvidenceRejectedError(
                f"the choices of a step have more than {_MAX_COMBINATIONS:,} combinations"
            )
        self.registers |= {term: assembler.create_variable() for term in choices}
        condition_terms = set(collect_subterms([condition]))
        constrained = {term: choice for term, choice in choices.items() if term in condition_terms}
        total_weight = self._sum_weights(constrained, condition) if is_sampled else None
        uniform_choices = [
            choice
            for term, choice in choices.items()
            if not is_sampled or not (choice.probabilities or term in constrained)
        ]
        probability = assembler.get_constant(fmpq(1, count_combinations(uniform_choices)))
        assembler.move_value(opcodes.PROBABILITY, probability)
        # The constrained choices come first, so that a path is pruned before the others fork it.
        self._fork_paths(constrained, is_sampled)
        if condition is not self.system.terms.true:
            with self.open_branch(condition, is_negated=True):
                assembler.prune_path()
        if total_weight is not None:
            assembler.update_register(opcodes.PROBABILITY, "div", total_weight)
        self._fork_paths(
            {term: choice for term, choice in choices.items() if term not in constrained},
            is_sampled,
        )
        for term in choices:
            assembler.record_value(self.registers[term])

    def _fork_paths(self, choices: Mapping[Term, FiniteChoice], is_sampled: bool) -> None:
        assembler = self.assembler
        for term, choice in choices.items():
            with assembler.open_scope():
                index = assembler.choose_index(assembler.get_constant(len(choice.values)))
                self._assign_value(term, choice, index)
                if is_sampled and choice.probabilities:
                    weight = self._look_up_value(choice.probabilities, index)
                    assembler.update_register(opcodes.PROBABILITY, "mul", weight)

    def _sum_weights(
        self, choices: Mapping[Term, FiniteChoice], condition: Term
    ) -> Register | None:
        """Sum the weights of the combinations that meet `condition`. A uniform value weighs 1."""
        if not choices:
            return None
        assembler = self.assembler
        total_weight, weight = assembler.copy_value(assembler.zero), assembler.one
        with self._term_compiler.open_scope(), ExitStack() as loops:
            for term, choice in choices.items():
                count = assembler.get_constant(len(choice.values))
                index = loops.enter_context(assembler.open_loop(count))
                self._assign_value(term, choice, index)
                if choice.probabilities:
                    factor = self._look_up_value(choice.probabilities, index)
                    weight = assembler.apply_operator("mul", weight, factor)
            with self.open_branch(condition):
                assembler.update_register(total_weight, "add", weight)
        return total_weight

    def _assign_value(self, term: Term, choice: FiniteChoice, index: Register) -> None:
        assembler, target = self.assembler, self.registers[term]
        if isinstance(choice.values, range):
            first_value = assembler.get_constant(choice.values.start)
            assembler.apply_operator("add", index, first_value, target=target)
        else:
            assembler.move_value(target, self._look_up_value(choice.values, index))

    def _look_up_value(self, table: Sequence[ExactNumber], index: Register) -> Register:
        return self.assembler.apply_function(
            lambda position, _: table[int(position)], index, self.assembler.zero
        )

    def hoist_terms(self, roots: Collection[Term], unassigned: Collection[Term]) -> None:
        """Compute now the subterms of `roots` that read none of the leaves `unassigned`.

        A subterm that may fault is left, since a condition in `roots` may guard it.
        """
        late_terms = set(unassigned)
        for term in collect_subterms(roots):
            if not (is_total(term) and late_terms.isdisjoint(term.arguments)):
                late_terms.add(term)
        operands = [argument for term in late_terms for argument in term.arguments]
        for term in sorted({*roots, *operands} - late_terms, key=lambda term: term.index):
            self.compile_term(term)
