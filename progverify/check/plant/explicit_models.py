"""An obligation of a finite plant, as a model for the explicit-state engine.

A node is the state at the start of a step, and an edge is one combination of that step's inputs.
"""

from collections.abc import Mapping

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit import opcodes
from progverify.check.explicit.exploration import ExplicitModel
from progverify.check.explicit.graph import RECURRING, SATISFIED, UNFINISHED, VIOLATED, RunCondition
from progverify.check.plant.finite_compiler import FiniteCompiler
from progverify.model.plant.finite import NotFiniteError
from progverify.model.plant.finite.obligations import (
    build_possible_overflow,
    list_obligation_roots,
    restate_obligation,
)
from progverify.model.plant.finite.rewriting import (
    build_defined_condition,
    build_undefined_condition,
)
from progverify.model.plant.finite.system import FiniteSystem, Sampling
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term, collect_subterms


class FinitePlant:
    """Raises `EvidenceRejectedError` if a choice has infinitely many alternatives.

    `model` has probabilities only under `Sampling.ALL`. An edge from the root records the values of
    `system.start_choices`. Any other records those of `system.inputs`, or nothing if it ends the
    run whatever they are. If `counts_duration`, the state has the step number in place of a bound.
    """

    def __init__(
        self,
        obligation: PlantObligation,
        sampling: Sampling,
        has_rewards: bool = False,
        counts_duration: bool = False,
    ) -> None:
        reward = obligation.system.reward
        # A violation that is not counted toward a probability is confirmed by a replay.
        overflow = obligation.system.terms.false
        if sampling is Sampling.ALL:
            overflow = build_possible_overflow(obligation.analysis)
        roots = [*list_obligation_roots(obligation), overflow, *([reward] if has_rewards else [])]
        try:
            self.system = system = FiniteSystem(obligation.analysis, roots, sampling)
        except NotFiniteError as error:
            raise EvidenceRejectedError(str(error)) from None
        self._obligation = finite = restate_obligation(obligation, system)
        self._overflow = build_defined_condition(system.terms, system.rewrite_term(overflow))
        self._reward = system.rewrite_term(reward) if has_rewards else None
        self._step_limit = finite.bound if counts_duration else None
        self._compiler = FiniteCompiler(system, int(self._step_limit is not None))
        self._emit_step()
        condition = RunCondition(
            None if counts_duration else finite.bound,
            finite.must_stop,
            must_recur=finite.recurrence_goal is not None,
            must_settle=finite.settled_condition is not None,
        )
        self.model = ExplicitModel(self._compiler.assembler.build_program(), condition)

    def _emit_step(self) -> None:
        compiler, system, obligation = self._compiler, self.system, self._obligation
        exits = [obligation.violation, obligation.final_violation, obligation.stop_condition]
        exits.append(self._overflow)
        exits_need_inputs = system.assumption is not system.terms.true or any(
            term in system.inputs for term in collect_subterms(exits)
        )
        if not exits_need_inputs:
            self._emit_exits(*exits)
        next_values = [variable.next_value for variable in system.variables.values()]
        results = [*next_values, *filter(None, [self._reward])]
        compiler.hoist_terms(results, system.inputs)
        marks = filter(None, (obligation.recurrence_goal, obligation.settled_condition))
        roots = [*results, *marks, *(exits if exits_need_inputs else ())]
        for case in compiler.iter_input_cases(roots, is_eager=not exits_need_inputs):
            if exits_need_inputs:
                self._emit_exits(*(case[term] for term in exits))
            self._emit_label(case)
            compiler.emit_successor(case[term] for term in next_values)

    def _emit_exits(
        self, violation: Term, final_violation: Term, stop_condition: Term, overflow: Term
    ) -> None:
        """Emit the edges to the sinks."""
        compiler, assembler = self._compiler, self._compiler.assembler
        if overflow is not self.system.terms.false:
            with compiler.open_branch(overflow):
                assembler.reject_model("an operand of the policy's `@` is large enough to overflow")
        if self._step_limit is not None:
            step, limit = assembler.state_registers[-1], assembler.get_constant(self._step_limit)
            with compiler.open_branch(assembler.apply_operator("eq", step, limit)):
                with compiler.open_branch(final_violation):
                    assembler.emit_edge(VIOLATED)
                assembler.emit_edge(SATISFIED)
        with compiler.open_branch(violation):
            # A violation in the transition to the next step does not count at the bound.
            with compiler.open_branch(final_violation, is_negated=True):
                assembler.move_value(opcodes.DURATION, assembler.one)
            assembler.emit_edge(VIOLATED)
        with compiler.open_branch(stop_condition):
            assembler.emit_edge(SATISFIED)

    def _emit_label(self, case: Mapping[Term, Term]) -> None:
        """Set the duration, the reward and the mark of an edge to the next step."""
        compiler, assembler, obligation = self._compiler, self._compiler.assembler, self._obligation
        assembler.move_value(opcodes.DURATION, assembler.one)
        if self._step_limit is not None:
            assembler.update_register(assembler.state_registers[-1], "add", assembler.one)
        if self._reward:
            reward = case[self._reward]
            with compiler.open_branch(build_undefined_condition(self.system.terms, [reward])):
                assembler.emit_edge(VIOLATED)
            assembler.move_value(opcodes.REWARD, compiler.compile_term(reward))
        if obligation.recurrence_goal:
            with compiler.open_branch(case[obligation.recurrence_goal]):
                assembler.move_value(opcodes.MARK, assembler.get_constant(RECURRING))
        if obligation.settled_condition:
            with compiler.open_branch(case[obligation.settled_condition], is_negated=True):
                assembler.move_value(opcodes.MARK, assembler.get_constant(UNFINISHED))
