"""Unrolls an open loop: its violation as a function of the params, `t` and a window of inputs.

`prev` reads step 0 in place of any earlier step. So a run is extended backwards by copies of step
0, at which the assumption holds too, and then every step has a full window.
"""

from dataclasses import dataclass, replace

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.bmc_induction import iter_disjuncts
from progverify.domains.exact import to_exact
from progverify.model.plant.interval_analysis import IntervalAnalysis
from progverify.model.plant.obligations import PlantObligation
from progverify.model.plant.transition_system import Register
from progverify.model.terms import (
    Term,
    TermFactory,
    collect_subterms,
    compute_history_depth,
    evaluate_memoized,
)
from progverify.syntax.typed import CLOCK, Choice

# A violation with more disjuncts than this is one case, because each case is compiled on its own.
_MAX_CASES = 32

# A term of the open loop, and the number of steps ago at which it is read.
_LaggedTerm = tuple[Term, int]


@dataclass(frozen=True)
class WindowVariable:
    """The value that `choice` had `lag` steps ago. The step number is a choice of `CLOCK`."""

    choice: Choice
    lag: int


class InputWindow:
    """If a run violates the invariant, one of `cases` is true for some values of `variables`.

    `obligation` is that of a system without state, whose inputs are `variables`. Each case is
    a disjunct of its violation, with the parts of its assumption that are relevant to that.
    """

    def __init__(self, open_loop: PlantObligation) -> None:
        if not (open_loop.is_open_loop and open_loop.is_invariant):
            raise EvidenceRejectedError("the property is not an invariant of an open loop")
        self._open_loop = open_loop
        self._terms = terms = TermFactory(open_loop.system.terms.plant_domain)
        self._unrolled: dict[_LaggedTerm, Term] = {}
        self.variables: dict[Term, WindowVariable] = {}
        self.depth = compute_history_depth(open_loop.cone_of_influence)
        disjuncts = list(
            dict.fromkeys(
                self._unroll_literal(term, polarity, 0)
                for violation in (open_loop.violation, open_loop.final_violation)
                for term, polarity in iter_disjuncts(violation, True)
            )
        )
        disjuncts = [disjunct for disjunct in disjuncts if disjunct is not terms.false]
        assumptions = self._unroll_assumptions()
        terms.counts_uses = False
        self.cases = [
            terms.conjoin([*self._select_connected(assumptions, case), case])
            for case in (disjuncts if len(disjuncts) <= _MAX_CASES else [terms.disjoin(disjuncts)])
        ]
        self.obligation = self._build_obligation(
            terms.conjoin(assumptions), terms.disjoin(disjuncts)
        )

    def _unroll_assumptions(self) -> list[Term]:
        """The conjuncts of the assumptions that read only the window. Omitting any is sound."""
        open_loop, system = self._open_loop, self._open_loop.system
        assumptions = []
        for term, polarity in iter_disjuncts(open_loop.assumption, False):
            depth = compute_history_depth(system.compute_cone_of_influence([term]))
            assumptions += [
                self._unroll_literal(term, not polarity, lag)
                for lag in range(self.depth - depth + 1)
            ]
        for term, polarity in iter_disjuncts(open_loop.start_condition, False):
            # Params never change, so what a start condition says of them holds at every step.
            if self._reads_only_params(term):
                assumptions.append(self._unroll_literal(term, not polarity, 0))
        return list(dict.fromkeys(assumptions))

    def _reads_only_params(self, root: Term) -> bool:
        system = self._open_loop.system
        return all(
            term in system.params
            for term in system.compute_cone_of_influence([root])
            if term.operator in ("var", "prev")
        )

    def _select_connected(self, assumptions: list[Term], case: Term) -> list[Term]:
        """The `assumptions` that share variables with `case`, directly or through one another."""
        variables_by_term = {
            term: self.variables.keys() & collect_subterms([term]) for term in (case, *assumptions)
        }
        connected = set(variables_by_term[case])
        while additions := [
            variables
            for variables in variables_by_term.values()
            if variables & connected and variables - connected
        ]:
            connected.update(*additions)
        return [term for term in assumptions if variables_by_term[term] <= connected]

    def _unroll_literal(self, term: Term, polarity: bool, lag: int) -> Term:
        unrolled = evaluate_memoized(
            (term, lag), self._unrolled, self._list_dependencies, self._unroll_term
        )
        return unrolled if polarity else self._terms.negate(unrolled)

    def _get_constant_outcome(self, term: Term) -> bool | None:
        if term.sort != "bool":
            return None
        low, high = self._open_loop.analysis.invariant_bounds.get_endpoints(term)
        return bool(low) if low == high else None

    def _list_dependencies(self, key: _LaggedTerm) -> list[_LaggedTerm]:
        (term, lag), system = key, self._open_loop.system
        if self._get_constant_outcome(term) is not None:
            return []
        if term.operator == "prev":
            signal, steps = term.value
            return [(signal, lag + steps)]
        if lag and (term is system.clock or term in system.params):
            return [(term, 0)]
        if term in system.params and isinstance(
            definition := system.registers[term].initial_value, Term
        ):
            if not self._reads_only_params(definition):
                raise EvidenceRejectedError("a param is defined by more than other params")
            return [(definition, 0)]
        return [(argument, lag) for argument in term.arguments]

    def _unroll_term(self, key: _LaggedTerm) -> Term:
        (term, lag), system, terms = key, self._open_loop.system, self._terms
        operands = tuple(self._unrolled[operand] for operand in self._list_dependencies(key))
        if (outcome := self._get_constant_outcome(term)) is not None:
            return terms.make_constant(outcome)
        if term is system.clock and lag:
            earlier = terms.apply_operator("sub", operands[0], terms.make_constant(lag))
            return terms.apply_operator("max", earlier, terms.make_constant(0))
        if term.operator in ("prev", "var"):
            return operands[0] if operands else self._declare_variable(term, lag)
        if term.operator == "le":
            # `x > 0` and `x <= 0` become one atom, so that a case split decides both.
            return terms.negate(terms.make_uninterpreted("lt", operands[::-1], "bool", None))
        return terms.rebuild_term(term, operands)

    def _declare_variable(self, term: Term, lag: int) -> Term:
        system, bound = self._open_loop.system, self._open_loop.bound
        if term is system.clock:
            choice = Choice(CLOCK, to_exact(0), None if bound is None else to_exact(bound))
        elif term in system.inputs:
            choice = system.inputs[term]
        else:
            initial_value = system.registers[term].initial_value
            assert isinstance(initial_value, Choice)
            choice = initial_value
        variable = self._terms.make_variable(len(self.variables), term.sort)
        self.variables[variable] = WindowVariable(choice, lag)
        return variable

    def _build_obligation(self, assumption: Term, violation: Term) -> PlantObligation:
        terms = self._terms
        clock, zero = terms.make_variable(CLOCK.name, "int"), terms.make_constant(0)
        system = replace(
            self._open_loop.system,
            terms=terms,
            registers={clock: Register(CLOCK, zero, zero)},
            inputs={term: variable.choice for term, variable in self.variables.items()},
            flow=None,
            clock=clock,
        )
        return PlantObligation(
            system,
            IntervalAnalysis(system),
            assumption=assumption,
            violation=violation,
            final_violation=violation,
            stop_condition=terms.false,
            bound=0,
            start_condition=terms.true,
        )
