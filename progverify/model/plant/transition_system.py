"""A policy in its environment, as one transition system."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from progverify.model.plant.taylor import TaylorExpansion
from progverify.model.terms import Term, TermFactory, collect_subterms
from progverify.syntax.typed import Choice, PlantProblem, Symbol, SymbolKind


@dataclass(frozen=True)
class Register:
    """A state variable of the system: a param, a plant state, a memory or the step number."""

    symbol: Symbol
    # A term here reads only earlier registers, as they are at step 0.
    initial_value: Choice | Term
    next_value: Term


@dataclass(frozen=True)
class SimulatedFlow:
    """A flow for numerical integration."""

    period: Term
    derivatives: dict[Term, Term]


@dataclass(frozen=True)
class ExactFlow:
    """A flow for proofs. Its `flow` terms take the states and then `taylor.held_terms`."""

    taylor: TaylorExpansion
    # The terms that are evaluated throughout a period, over the states at an arbitrary time in it.
    intersample_terms: tuple[Term, ...]
    # True if the solution does not exist for the whole period.
    escape_condition: Term


@dataclass(frozen=True)
class UntilFormula:
    """The terms of a property's `Monitor`: `hold until goal`, or `always hold` with no goal."""

    hold: Term
    goal: Term | None
    recurrence: Term | None
    # Under a flow: `hold` at an arbitrary time before the next step.
    intersample_hold: Term | None = None
    # The part of `hold` that applies only at the step where a run is done.
    final: Term | None = None
    # A step bound that reads ranged params. `hold` and `goal` already take it into account.
    variable_deadline: Term | None = None
    # Evaluated at every step for their faults, even if `hold` does not need them.
    conditions: tuple[Term, ...] = ()
    # The monitor's own state. Only an exact system has these among its registers.
    registers: dict[Term, Register] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TransitionSystem:
    """A step chooses inputs that satisfy `assumption`, then evaluates `sensor_terms`,
    `policy_terms`, `done` and, unless `done` is true, `update_terms`.

    Each term in those groups is evaluated even if its value is unused. Every signal that has a
    history is a variable or one of those terms.
    """

    problem: PlantProblem
    terms: TermFactory
    registers: dict[Term, Register]
    inputs: dict[Term, Choice]
    assumption: Term
    # True at step 0 of every run. A proof that ignores it covers more runs, and is still sound.
    start_condition: Term
    sensor_terms: tuple[Term, ...]
    policy_terms: tuple[Term, ...]
    done: Term
    update_terms: tuple[Term, ...]
    flow: SimulatedFlow | ExactFlow | None
    reward: Term
    formulas: dict[str, UntilFormula]
    # The term for each symbol's value at a step.
    values: dict[Symbol, Term]
    clock: Term
    # In a simulation: maps the variable from which the plant reads an action to the policy's term.
    action_terms: dict[Term, Term]

    def get_leaf_sources(self, leaf: Term) -> tuple[Term, ...]:
        """The terms from which a leaf gets its values."""
        if leaf.operator == "prev":
            signal, steps = leaf.value
            return signal, self.terms.make_prev(signal, steps - 1)
        if register := self.registers.get(leaf):
            initial_sources = (
                (register.initial_value,) if isinstance(register.initial_value, Term) else ()
            )
            return (*initial_sources, register.next_value)
        return ()

    def get_next_term(self, leaf: Term) -> Term:
        """The term whose value a register or a `prev` takes at the next step."""
        return self.get_leaf_sources(leaf)[-1]

    def compute_cone_of_influence(self, roots: Iterable[Term]) -> list[Term]:
        """Every term on which `roots` depend, at this step or an earlier one."""
        return collect_subterms(roots, self.get_leaf_sources)

    def is_state_term(self, term: Term) -> bool:
        """Whether `term` is part of the state that is carried from one step to the next."""
        return term.operator == "prev" or term in self.registers

    @cached_property
    def params(self) -> set[Term]:
        return {
            term
            for term, register in self.registers.items()
            if register.symbol.kind is SymbolKind.PARAM
        }
