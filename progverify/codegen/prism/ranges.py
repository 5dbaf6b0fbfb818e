"""Sound ranges for the variables of a PRISM module."""

import math

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.exploration import ExplicitModel, explore_states
from progverify.check.explicit.graph import ROOT, SATISFIED, RunCondition
from progverify.check.plant.finite_compiler import FiniteCompiler
from progverify.codegen.prism import UntranslatableError
from progverify.codegen.prism.model import MAX_INTEGER
from progverify.model.plant.finite.system import FiniteSystem
from progverify.model.terms import Term

Ranges = dict[Term, tuple[int, int]]

# The states that are explored to tighten interval bounds, and where there are no such bounds.
_TIGHTENING_STATES, _MAX_STATES = 100_000, 5_000_000


def _fits_integers(low: float, high: float) -> bool:
    return -MAX_INTEGER <= low <= high <= MAX_INTEGER


def compute_ranges(system: FiniteSystem, halt_condition: Term) -> Ranges:
    """Return the extremes over the reachable states if those are few, or else interval bounds."""
    for term, variable in system.variables.items():
        if term.sort == "real":
            raise UntranslatableError(f"`{variable.name}` is not an integer")
    if system.counts_steps:
        raise UntranslatableError("it reads every value of `t`")
    bounds = {term: variable.bounds for term, variable in system.variables.items()}
    unbounded = [term for term in bounds if not _fits_integers(*bounds[term])]
    # Only a complete exploration shows that every state allows some input.
    has_assumption = system.assumption is not system.terms.true
    max_states = _MAX_STATES if unbounded or has_assumption else _TIGHTENING_STATES
    try:
        ranges = _explore_ranges(system, halt_condition, max_states)
    except EvidenceRejectedError as rejection:
        if has_assumption:
            raise UntranslatableError(f"a step may allow no input: {rejection}") from None
        if unbounded:
            name = system.variables[unbounded[0]].name
            raise UntranslatableError(f"`{name}` has no known range: {rejection}") from None
        ranges = {term: (math.ceil(low), math.floor(high)) for term, (low, high) in bounds.items()}
    for term, variable in system.variables.items():
        if not _fits_integers(*ranges[term]):
            raise UntranslatableError(f"`{variable.name}` does not fit in 32 bits")
    return ranges


def _explore_ranges(system: FiniteSystem, halt_condition: Term, max_states: int) -> Ranges:
    compiler = FiniteCompiler(system)
    compiler.emit_choices(system.inputs, system.assumption)
    with compiler.open_branch(halt_condition):
        compiler.assembler.emit_edge(SATISFIED)
    compiler.emit_successor(variable.next_value for variable in system.variables.values())
    model = ExplicitModel(compiler.assembler.build_program(), RunCondition())
    exploration = explore_states(model, max_states)
    if exploration.graph.node_count == ROOT + 1:
        raise UntranslatableError("every start has a fault")
    ranges = {}
    for term in system.variables:
        values = exploration.get_integer_values(compiler.registers[term])[ROOT + 1 :]
        ranges[term] = int(values.min()), int(values.max())
    return ranges
