"""The proof obligation of a property, in the one form that every proof method accepts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from progverify.model.monitor import compile_monitor
from progverify.model.plant.faults import (
    build_fault_condition,
    create_certain_overflow_rule,
    create_domain_error_rule,
    create_overflow_rule,
)
from progverify.model.plant.interval_analysis import IntervalAnalysis
from progverify.model.plant.transition_system import ExactFlow, TransitionSystem, UntilFormula
from progverify.model.terms import Term, collect_subterms
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.typed import Property

# While every variable is below this magnitude, a policy seldom has an operation that can overflow.
_SAFE_MAGNITUDE = 2.0**100


@dataclass(frozen=True, eq=False)
class PlantObligation:
    """On every run, up to and including the first step with `stop_condition`, or step `bound`:

    `violation` is false at each step before `bound`, and `final_violation` is false at `bound`. If
    `must_stop`, no run is infinite. `recurrence_goal`, if present, is true infinitely often on
    every infinite run.
    """

    system: TransitionSystem
    analysis: IntervalAnalysis
    assumption: Term
    violation: Term
    final_violation: Term
    stop_condition: Term
    bound: int | None = None
    must_stop: bool = False
    recurrence_goal: Term | None = None
    # True at step 0 of every run. It may read states that are outside the cone of influence.
    start_condition: Term = field(kw_only=True)
    # A hint for searches: a lasso refutes the property only if this is false somewhere in its loop.
    settled_condition: Term | None = field(default=None, kw_only=True)

    @property
    def is_invariant(self) -> bool:
        """Whether it suffices that `violation` is never true."""
        return not self.must_stop and self.recurrence_goal is None

    def get_violation_at(self, step: int) -> Term:
        return self.final_violation if step == self.bound else self.violation

    @cached_property
    def cone_of_influence(self) -> list[Term]:
        roots = [self.assumption, self.violation, self.final_violation, self.stop_condition]
        return self.system.compute_cone_of_influence(
            roots + ([self.recurrence_goal] if self.recurrence_goal else [])
        )

    @cached_property
    def state_terms(self) -> list[Term]:
        """The registers and `prev`s in the cone of influence. Evidence indexes this list."""
        return [term for term in self.cone_of_influence if self.system.is_state_term(term)]

    @cached_property
    def step_terms(self) -> frozenset[Term]:
        """The terms that are evaluated to compute the next values of `state_terms`."""
        return frozenset(collect_subterms(map(self.system.get_next_term, self.state_terms)))

    @cached_property
    def inputs(self) -> list[Term]:
        return [term for term in self.cone_of_influence if term in self.system.inputs]

    @cached_property
    def is_open_loop(self) -> bool:
        """Whether each step depends only on params, the step number and recent inputs."""
        system = self.system
        return all(
            term.operator == "prev" or term is system.clock or term in system.params
            for term in self.state_terms
        )


class ObligationBuilder:
    """Builds the obligations of one system. Their violations include its fault conditions."""

    def __init__(self, system: TransitionSystem) -> None:
        self.system = system
        self.terms = terms = system.terms
        terms.counts_uses = False
        # Visiting the sources of a `prev` creates those with smaller lags, which need bounds too.
        system.compute_cone_of_influence(
            [term for term in terms.all_terms if term.operator == "prev"]
        )
        self.analysis = IntervalAnalysis(system)
        self._domain_error_rule = create_domain_error_rule(terms, self.analysis.invariant_bounds)
        self._overflow_rule = create_overflow_rule(terms, self.analysis.invariant_bounds)
        self.assumption = self.build_assumption(system.assumption)
        self.start_condition = self.build_assumption(system.start_condition)
        self._initial_terms = [
            register.initial_value
            for register in system.registers.values()
            if isinstance(register.initial_value, Term)
        ]
        self._initial_fault = self._restrict_to_first_step(self._build_fault(self._initial_terms))
        self._policy_fault = terms.disjoin(
            [self._initial_fault, self._build_fault([*system.sensor_terms, *system.policy_terms])]
        )

    def build_assumption(self, assumption: Term) -> Term:
        """An input for which evaluating `assumption` faults does not satisfy it."""
        return self.terms.conjoin([self.terms.negate(self._build_fault([assumption])), assumption])

    def _restrict_to_first_step(self, condition: Term) -> Term:
        terms = self.terms
        if condition is terms.false:
            return condition
        return terms.conjoin(
            [terms.make_comparison("eq", self.system.clock, terms.make_constant(0)), condition]
        )

    def _build_fault(self, roots: Iterable[Term]) -> Term:
        roots = list(roots)
        return self.terms.disjoin([self._build_undefined(roots), self._build_overflow(roots)])

    def _build_undefined(self, roots: Iterable[Term]) -> Term:
        return build_fault_condition(self.terms, roots, self._domain_error_rule)

    def _build_overflow(self, roots: Sequence[Term]) -> Term:
        terms = self.terms
        overflow = build_fault_condition(terms, roots, self._overflow_rule)
        if overflow is terms.false:
            return overflow
        # An equivalent condition, which bounds on the state variables alone can refute.
        invariant_bounds = self.analysis.invariant_bounds
        unbounded_terms = [
            term
            for term in collect_subterms([overflow])
            if self.system.is_state_term(term)
            and not invariant_bounds.get_magnitude(term) <= _SAFE_MAGNITUDE
        ]
        safe_bounds = self.analysis.refine_bounds(
            dict.fromkeys(unbounded_terms, np.array([[-_SAFE_MAGNITUDE], [_SAFE_MAGNITUDE]]))
        )
        overflow_within_limit = build_fault_condition(
            terms, roots, create_overflow_rule(terms, safe_bounds)
        )
        limit = terms.make_constant(_SAFE_MAGNITUDE)
        exceeds_limit = terms.disjoin(
            terms.make_comparison("lt", limit, terms.apply_operator("abs", term))
            for term in unbounded_terms
        )
        return terms.disjoin([overflow_within_limit, terms.conjoin([exceeds_limit, overflow])])

    def _create_obligation(
        self,
        violation: Term,
        final_violation: Term,
        stop_condition: Term,
        bound: int | None = None,
        must_stop: bool = False,
        recurrence_goal: Term | None = None,
    ) -> PlantObligation:
        conditions = self.assumption, violation, final_violation, stop_condition
        return PlantObligation(
            self.system,
            self.analysis,
            *conditions,
            bound,
            must_stop,
            recurrence_goal,
            start_condition=self.start_condition,
        )

    def _get_update_terms(self) -> tuple[Term, ...]:
        flow = self.system.flow
        return self.system.update_terms + (
            flow.intersample_terms if isinstance(flow, ExactFlow) else ()
        )

    def _build_transition_violation(
        self, intersample_hold: Term | None = None, requires_successor: bool = False
    ) -> Term:
        """A fault in evaluating `done` or, if the run is not done, in updating the state.

        Under a flow, it includes a violation of `intersample_hold` and, if `requires_successor`, a
        solution that escapes before the next step.
        """
        terms, system = self.terms, self.system
        violations = [self._build_fault(self._get_update_terms())]
        if intersample_hold:
            violations += [self._build_fault([intersample_hold]), terms.negate(intersample_hold)]
        if requires_successor and isinstance(system.flow, ExactFlow):
            violations.append(system.flow.escape_condition)
        if (update_violation := terms.disjoin(violations)) is not terms.false:
            update_violation = terms.conjoin([terms.negate(system.done), update_violation])
        return terms.disjoin([self._build_fault([system.done]), update_violation])

    def _build_invariant(self, formula: UntilFormula, bound: int | None) -> PlantObligation:
        terms, hold, recurrence = self.terms, formula.hold, formula.recurrence
        property_fault = self._build_fault([*formula.conditions, hold, recurrence or terms.true])
        state_violation = terms.disjoin([self._policy_fault, property_fault, terms.negate(hold)])
        transition_violation = self._build_transition_violation(
            formula.intersample_hold,
            requires_successor=recurrence is not None or formula.final is not None,
        )
        stop_condition = self.system.done
        if formula.variable_deadline:
            is_last = terms.make_comparison("le", formula.variable_deadline, self.system.clock)
            transition_violation = terms.conjoin([terms.negate(is_last), transition_violation])
            stop_condition = terms.disjoin([is_last, stop_condition])
        violation = terms.disjoin([state_violation, transition_violation])
        return self._create_obligation(
            violation, state_violation, stop_condition, bound=bound, recurrence_goal=recurrence
        )

    def build_obligation(self, prop: Property) -> PlantObligation:
        """The obligation of `prop`. For `reachable P` it is the negation, `always not P`.

        For `eventually always P` with no bound it is only sufficient: every run ends, with P.
        """
        monitor = compile_monitor(prop)
        if monitor.is_negated:
            return self._build_unreachability(prop)
        terms, formula = self.terms, self.system.formulas[prop.name]
        hold, goal, bound = formula.hold, formula.goal, monitor.deadline
        if formula.variable_deadline:
            _, max_deadline = self.analysis.invariant_bounds.get_endpoints(
                formula.variable_deadline
            )
            bound = int(max_deadline) if 0 <= max_deadline <= MAX_INTEGER else None
        if goal is None:
            obligation = self._build_invariant(formula, bound)
            if monitor.must_settle:
                return replace(obligation, must_stop=True, settled_condition=formula.final)
            return obligation
        state_fault = terms.disjoin(
            [self._policy_fault, self._build_fault([*formula.conditions, goal])]
        )
        transition_violation = self._build_transition_violation(
            formula.intersample_hold, requires_successor=True
        )
        pending_violations = [
            self._build_fault([hold]),
            terms.negate(hold),
            transition_violation,
            self.system.done,
        ]
        violation = terms.disjoin(
            [state_fault, terms.conjoin([terms.negate(goal), terms.disjoin(pending_violations)])]
        )
        final_violation = terms.disjoin([state_fault, terms.negate(goal)])
        return self._create_obligation(
            violation, final_violation, goal, bound=bound, must_stop=True
        )

    def assume_lemmas(
        self, obligation: PlantObligation, lemmas: Iterable[Property]
    ) -> PlantObligation:
        """Return `obligation` for runs that stop, with no violation, where a lemma is false.

        No run has such a step if `lemmas` are proved, so the two obligations are then equivalent.
        """
        terms, conditions = self.terms, []
        for lemma in lemmas:
            condition = self.system.formulas[lemma.name].hold
            if lemma.bound is not None:
                bound = terms.make_constant(lemma.bound)
                is_expired = terms.make_comparison("lt", bound, self.system.clock)
                condition = terms.disjoin([is_expired, condition])
            conditions.append(condition)
        assumed = terms.conjoin(conditions)
        return replace(
            obligation,
            violation=terms.conjoin([assumed, obligation.violation]),
            final_violation=terms.conjoin([assumed, obligation.final_violation]),
            stop_condition=terms.disjoin([terms.negate(assumed), obligation.stop_condition]),
        )

    def _build_unreachability(self, prop: Property) -> PlantObligation:
        """No run reaches the goal or an undefined value before an overflow terminates it."""
        terms, hold = self.terms, self.system.formulas[prop.name].hold
        definedness_violations = [
            self.build_initial_definedness().violation,
            self.build_definedness(prop).violation,
        ]
        violation = terms.disjoin([*definedness_violations, terms.negate(hold)])
        return self.stop_at_overflow(
            self._create_obligation(violation, violation, self.system.done)
        )

    def build_initial_definedness(self) -> PlantObligation:
        """No initial value has a division by zero or a domain error."""
        violation = self._restrict_to_first_step(self._build_undefined(self._initial_terms))
        return self._create_obligation(violation, violation, self.system.done, bound=0)

    def build_definedness(self, prop: Property) -> PlantObligation:
        """The policy has no division by zero or domain error at any step of any run.

        A `reachable` has no step bound, so it requires the same of the plant and the property.
        """
        terms, system = self.terms, self.system
        violation = self._build_undefined(system.policy_terms)
        if compile_monitor(prop).is_negated:
            hold = system.formulas[prop.name].hold
            sensor_violation = self._build_undefined([*system.sensor_terms, hold, system.done])
            update_violation = self._build_undefined(self._get_update_terms())
            if update_violation is not terms.false:
                update_violation = terms.conjoin([terms.negate(system.done), update_violation])
            violation = terms.disjoin([violation, sensor_violation, update_violation])
        return self._create_obligation(violation, violation, system.done)

    def stop_at_overflow(self, obligation: PlantObligation) -> PlantObligation:
        """Return `obligation` for runs that stop when the policy overflows."""
        rule = create_certain_overflow_rule(self.terms, self.analysis.invariant_bounds)
        overflow = build_fault_condition(self.terms, self.system.policy_terms, rule)
        return replace(
            obligation, stop_condition=self.terms.disjoin([obligation.stop_condition, overflow])
        )
