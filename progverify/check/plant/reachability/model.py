"""The tapes of a transition system: one for a step, and one for its flow's Taylor coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.opcodes import FIRST_VARIABLE, HAS_MET_GOAL, IS_FIRST_STEP
from progverify.check.plant.reachability.tape import SORT_FLAGS, Tape, TapeBuilder
from progverify.domains import intervals
from progverify.domains.intervals import Array
from progverify.model.plant.interval_analysis import enclose_choice
from progverify.model.plant.obligations import PlantObligation
from progverify.model.plant.taylor import TaylorExpansion
from progverify.model.plant.transition_system import ExactFlow, TransitionSystem
from progverify.model.terms import Sort, Term


@dataclass(frozen=True)
class FlowModel:
    """See `validated_ode.Flow`."""

    tape: Tape
    coefficient_nodes: Array
    period_node: int
    switch_nodes: Array
    is_smooth: bool


def compile_flow(taylor: TaylorExpansion | None) -> FlowModel:
    """Without `taylor`, return an empty flow, so that the kernels' argument types are the same."""
    if taylor is None:
        tape = TapeBuilder([], []).build_tape()
        return FlowModel(tape, np.zeros((0, 0), np.int64), 0, np.zeros(0, np.int64), False)
    variables = [*taylor.states, *taylor.held_terms.values()]
    builder = TapeBuilder([term.sort for term in variables], taylor.terms.all_terms)
    builder.term_nodes.update({term: row for row, term in enumerate(variables)})
    # The errors of later coefficients are scaled by powers of the substep, and get no generators.
    builder.mark_shared_nodes([builder.compile_term(series[1]) for series in taylor.coefficients])
    coefficient_nodes = [list(map(builder.compile_term, series)) for series in taylor.coefficients]
    period_node = builder.compile_term(taylor.period)
    switch_nodes = list(map(builder.compile_term, taylor.switching_conditions))
    return FlowModel(
        builder.build_tape(),
        np.array(coefficient_nodes, np.int64),
        period_node,
        np.array(switch_nodes, np.int64),
        taylor.is_smooth,
    )


class _StepBuilder(TapeBuilder):
    def __init__(
        self,
        system: TransitionSystem,
        variables: list[Term],
        all_terms: list[Term],
        observed: set[Term],
        expands_extrema: bool,
    ) -> None:
        sorts: list[Sort] = ["bool", "bool", *(term.sort for term in variables)]
        super().__init__(sorts, all_terms)
        self.system = system
        self.rows = {term: FIRST_VARIABLE + index for index, term in enumerate(variables)}
        self.observed = observed
        self.expands_extrema = expands_extrema
        # For each observed term: its node before any assumed bounds apply.
        self.observed_nodes: dict[Term, int] = {}
        self.flow_node: int | None = None
        self.reads_intersample_states = False

    def get_operands(self, term: Term) -> Sequence[Term]:
        if term not in self.rows:
            return super().get_operands(term)
        if term.operator == "prev":
            return term.value[:1]
        register = self.system.registers.get(term)
        initial_value = register.initial_value if register else None
        return [initial_value] if isinstance(initial_value, Term) else []

    def compile_node(self, term: Term) -> int:
        flags = SORT_FLAGS[term.sort]
        operands = [self.term_nodes[operand] for operand in self.get_operands(term)]
        if term in self.rows:
            flags = op.IS_BOOLEAN | op.IS_ATOM if term.sort == "bool" else flags
            arguments = [IS_FIRST_STEP, *operands] if operands else []
            node = self.add_node(
                op.ITE if operands else op.FORWARD, flags, [*arguments, self.rows[term]]
            )
        elif term.operator == "flow":
            node = self._compile_flow_result(operands, *term.value)
        elif self.expands_extrema and term.operator in ("abs", "min", "max"):
            node = self._compile_extremum(term, operands)
        elif self.expands_extrema and term.operator == "sign":
            node = self._compile_sign(term, operands[0])
        else:
            node = super().compile_node(term)
        if term in self.observed:
            self.observed_nodes[term] = node
            return self.add_node(op.FORWARD, SORT_FLAGS[term.sort], [node])
        return node

    def _compile_extremum(self, term: Term, operands: list[int]) -> int:
        """Compile `abs`, `min` or `max` to an `ite`, whose guard is an atom. They never round."""
        flags = SORT_FLAGS[term.sort]
        if term.operator == "abs":
            compared = [operands[0], self.add_constant(intervals.from_point(0.0), term.sort)]
            branches = [self.add_node(op.NEG, flags, operands), operands[0]]
        else:
            compared, branches = operands, operands if term.operator == "min" else operands[::-1]
        guard = self.add_node(op.LE, op.IS_BOOLEAN | op.IS_ATOM, compared)
        return self.add_node(op.ITE, flags, [guard, *branches])

    def _compile_sign(self, term: Term, operand: int) -> int:
        zero, one, minus_one = (
            self.add_constant(intervals.from_point(value), term.sort) for value in (0.0, 1.0, -1.0)
        )
        node = zero
        for compared, value in (([zero, operand], one), ([operand, zero], minus_one)):
            guard = self.add_node(op.LT, op.IS_BOOLEAN | op.IS_ATOM, compared)
            node = self.add_node(op.ITE, SORT_FLAGS[term.sort], [guard, value, node])
        return node

    def _compile_flow_result(self, operands: list[int], quantity: str, state_index: int) -> int:
        assert isinstance(self.system.flow, ExactFlow)
        state_count = len(self.system.flow.taylor.states)
        if self.flow_node is None:
            self._mark_tree_roots(operands)
            self.flow_node = self.add_node(op.FLOW, op.IS_BOOLEAN, operands)
            for flags in [0] * state_count + [op.IS_INTERSAMPLE] * state_count:
                self.add_node(op.ELEMENT, flags, [self.flow_node])
        self.reads_intersample_states |= quantity == "during"
        offset = {"escapes": 0, "end": 1, "during": 1 + state_count}[quantity]
        return self.flow_node + offset + state_index


@dataclass(frozen=True)
class ReachModel:
    """The tapes of an obligation. See `transitions.Stepper` for the fields that it shares."""

    tape: Tape
    flow: FlowModel
    roots: Array
    next_nodes: Array
    invariant_bounds: Array
    reads_intersample_states: bool
    # For each observed term: the node on which bounds can be assumed, and the one that reports its
    # value without them.
    assumable_nodes: Array
    observed_nodes: Array
    # The variables are this many state terms, and then the inputs.
    state_count: int
    # Masks over the variables. A dynamic one is a numeric state term other than the step number.
    is_numeric: Array
    is_real: Array
    is_dynamic: Array


def _collect_terms(obligation: PlantObligation, observed_terms: Sequence[Term]) -> list[Term]:
    if set(observed_terms).issubset(obligation.cone_of_influence):
        return obligation.cone_of_influence
    roots = [*obligation.cone_of_influence, *observed_terms]
    return obligation.system.compute_cone_of_influence(roots)


def list_variables(obligation: PlantObligation, observed_terms: Sequence[Term] = ()) -> list[Term]:
    """Return the term of each row of a zonotope, after the two flags."""
    system, terms = obligation.system, _collect_terms(obligation, observed_terms)
    return [
        *filter(system.is_state_term, terms),
        *(term for term in terms if term in system.inputs),
    ]


def compile_reach_model(
    obligation: PlantObligation,
    observed_terms: Sequence[Term] = (),
    is_checked: bool = True,
    expands_extrema: bool = False,
) -> ReachModel:
    """Unless `is_checked`, runs are followed whatever the obligation's assumption and violation.

    With `expands_extrema`, `abs`, `min`, `max` and `sign` are `ite`s whose guards can be assumed.
    """
    system, terms = obligation.system, obligation.system.terms
    variables = list_variables(obligation, observed_terms)
    start_condition = obligation.start_condition if is_checked else terms.true
    if not set(list_variables(obligation, [start_condition])).issubset(variables):
        start_condition = terms.true  # Ignoring it adds runs, which is sound.
    all_terms = _collect_terms(obligation, [*observed_terms, start_condition])
    builder = _StepBuilder(system, variables, all_terms, set(observed_terms), expands_extrema)
    assumption = builder.compile_term(obligation.assumption if is_checked else terms.true)
    if start_condition is not terms.true:
        cases = [IS_FIRST_STEP, *map(builder.compile_term, (start_condition, terms.true))]
        is_admitted = builder.add_node(op.ITE, op.IS_BOOLEAN, cases)
        assumption = builder.add_node(op.AND, op.IS_BOOLEAN, [is_admitted, assumption])
    stop = builder.compile_term(obligation.stop_condition)
    goal = builder.compile_term(obligation.recurrence_goal or terms.false)
    next_nodes = [
        builder.compile_term(terms.false),
        builder.add_node(op.OR, op.IS_BOOLEAN, [HAS_MET_GOAL, goal]),
        *(
            builder.add_constant(enclose_choice(system.inputs[term]), term.sort)
            if term in system.inputs
            else builder.compile_term(system.get_next_term(term))
            for term in variables
        ),
    ]
    # Uses in a violation do not count here, because fault conditions read most terms.
    builder.mark_shared_nodes(next_nodes)
    violations = [
        builder.add_node(
            op.AND,
            op.IS_BOOLEAN,
            [assumption, builder.compile_term(term if is_checked else terms.false)],
        )
        for term in (obligation.violation, obligation.final_violation)
    ]
    assumable_nodes = list(map(builder.compile_term, observed_terms))
    builder.mark_shared_nodes([])
    flow = None if builder.flow_node is None else system.flow
    invariant_bounds = map(obligation.analysis.invariant_bounds.get_interval, variables)
    is_numeric = np.array([term.sort != "bool" for term in variables], bool)
    is_state = np.array([system.is_state_term(term) for term in variables], bool)
    return ReachModel(
        tape=builder.build_tape(),
        flow=compile_flow(flow.taylor if isinstance(flow, ExactFlow) else None),
        roots=np.array([assumption, stop, *violations], np.int64),
        next_nodes=np.array(next_nodes, np.int64),
        invariant_bounds=np.hstack(
            [*[intervals.UNBOUNDED] * FIRST_VARIABLE, *invariant_bounds]
        ).T.copy(),
        reads_intersample_states=builder.reads_intersample_states,
        assumable_nodes=np.array(assumable_nodes, np.int64),
        observed_nodes=np.array(
            [builder.observed_nodes[term] for term in observed_terms], np.int64
        ),
        state_count=int(is_state.sum()),
        is_numeric=is_numeric,
        is_real=np.array([term.sort == "real" for term in variables], bool),
        is_dynamic=is_numeric
        & is_state
        & np.array([term is not system.clock for term in variables], bool),
    )
