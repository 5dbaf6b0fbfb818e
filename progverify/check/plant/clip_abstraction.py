"""Abstracts `clip(value, low, high)` in a policy to an arbitrary number from `low` to `high`.

The code that computes `value` then leaves the cone of influence. The policy's faults are excluded
separately, by assume-guarantee reasoning. The abstract obligation guarantees that each reading of
the policy is within a limit. Assuming that limit, interval analysis shows that the concrete policy
has no fault. By induction on the step, each concrete run is an abstract run.
"""

from collections.abc import Collection
from dataclasses import replace

from progverify.check.errors import EvidenceRejectedError
from progverify.check.obligations import ObligationKind
from progverify.check.plant.quantized_actions import expand_quantized_actions
from progverify.domains.exact import to_exact
from progverify.domains.intervals import FLOAT64_MAX
from progverify.model.monitor import compile_monitor
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder, PlantObligation
from progverify.model.terms import Term
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import BOOL, REAL, TemporalOperator
from progverify.syntax.typed import Binding, Choice, PlantProblem, Property, Symbol, SymbolKind
from progverify.typecheck.expression_limits import VisitedProducts, iter_reads

# The kinds of obligation that `build_abstract_obligation` derives again from the property.
SUPPORTED_KINDS = (
    ObligationKind.PROPERTY,
    ObligationKind.HOLDS_WITHOUT_DONE,
    ObligationKind.DEFINEDNESS,
)
_ALWAYS_TRUE = Property(
    "true",
    TemporalOperator.ALWAYS,
    typed.Literal(BOOL, nodes.Boolean(True), True),
    None,
    None,
    nodes.Property("true", TemporalOperator.ALWAYS, nodes.Boolean(True)),
)


def get_clip_bounds(binding: Binding) -> tuple[typed.Expr, typed.Expr] | None:
    """Return `low` and `high` if `binding` is a real `clip(value, low, high)`."""
    match binding.value:
        case typed.Apply(function="clip", arguments=(_, low, high)) if binding.symbol.type == REAL:
            return low, high
    return None


def list_policy_readings(problem: PlantProblem) -> list[Symbol]:
    """The observed symbols that the policy reads."""
    visited = VisitedProducts()
    symbols = {
        read.symbol
        for binding in problem.policy.bindings
        for read in iter_reads(binding.value, visited=visited)
    }
    return [symbol for symbol in problem.observed_symbols if symbol in symbols]


def is_policy_fault_free(obligation: PlantObligation, reading_limit: float) -> bool:
    """Whether the policy has no fault while no reading exceeds `reading_limit` in magnitude."""
    system, readings = obligation.system, []
    for symbol in list_policy_readings(system.problem):
        low, high = 0.0, len(symbol.type.members or (False, True)) - 1.0
        if symbol.type.is_numeric:
            low, high = obligation.analysis.invariant_bounds.get_endpoints(system.values[symbol])
            low, high = max(low, -reading_limit), min(high, reading_limit)
        if not low <= high:
            return False
        readings.append(Choice(symbol, to_exact(low), to_exact(high)))
    policy, next_symbols = system.problem.policy, system.problem.next_symbols
    open_loop = PlantProblem(
        start=(),
        inputs=tuple(readings),
        assumptions=(),
        sensors=(),
        actions=system.problem.actions,
        policy=policy,
        done_conditions=(),
        step=(),
        flow=None,
        next_symbols={memory.symbol: next_symbols[memory.symbol] for memory in policy.memory},
        reward=None,
        horizon=None,
        properties=(_ALWAYS_TRUE,),
        history_depth=system.problem.history_depth,
        observed_symbols=tuple(reading.symbol for reading in readings),
    )
    builder = ObligationBuilder(lower_exact(open_loop))
    return builder.analysis.is_always_false(builder.build_obligation(_ALWAYS_TRUE).violation)


def _abstract_clips(problem: PlantProblem, names: Collection[str]) -> PlantProblem:
    """Replace each clip that is bound to one of `names` by (low + high + w*(high - low)) / 2.

    That is exact, and w is a new input in [-1, 1]. If low > high, w = 1 gives the clip's value.
    """
    inputs, bindings = list(problem.inputs), []
    syntax = nodes.Integer(2)

    def combine(left: typed.Expr, operator: str, right: typed.Expr) -> typed.Expr:
        return typed.Chain(REAL, syntax, (left, right), (operator,))

    def declare_symbol(role: str, kind: SymbolKind) -> typed.Read:
        # Variables are interned by name, and no declared name has a space.
        return typed.Read(REAL, syntax, Symbol(f"{role} {len(inputs)}", kind, REAL))

    for binding in problem.policy.bindings:
        if binding.symbol.name not in names or (bounds := get_clip_bounds(binding)) is None:
            bindings.append(binding)
            continue
        low, high = declare_symbol("low", SymbolKind.LET), declare_symbol("high", SymbolKind.LET)
        weight = declare_symbol("weight", SymbolKind.INPUT)
        inputs.append(Choice(weight.symbol, to_exact(-1), to_exact(1)))
        offset = combine(weight, "*", combine(high, "-", low))
        doubled = combine(combine(low, "+", high), "+", offset)
        value = combine(doubled, "/", typed.Literal(REAL, syntax, 2.0))
        bindings += [
            Binding(low.symbol, bounds[0]),
            Binding(high.symbol, bounds[1]),
            Binding(binding.symbol, value, is_exact=True),
        ]
    policy = replace(problem.policy, bindings=tuple(bindings))
    return replace(problem, inputs=tuple(inputs), policy=policy)


def build_abstract_obligation(
    problem: PlantProblem,
    prop: Property,
    kind: ObligationKind,
    names: Collection[str],
    reading_limit: float,
) -> PlantObligation:
    """The obligation of `prop` with the clips `names` abstracted, and with `reading_limit` added.

    It implies the concrete obligation if `is_policy_fault_free` for `reading_limit`.
    """
    abstraction = _abstract_clips(problem, names)
    is_definedness = kind is ObligationKind.DEFINEDNESS
    if not (is_definedness or compile_monitor(prop).is_negated):
        abstraction = expand_quantized_actions(abstraction)
    system = lower_exact(abstraction)
    # An obligation includes the faults of `policy_terms`.
    builder = ObligationBuilder(replace(system, policy_terms=()))
    obligation = (builder.build_definedness if is_definedness else builder.build_obligation)(prop)
    terms, excesses = system.terms, list[Term]()
    for symbol in list_policy_readings(problem):
        reading = system.values[symbol]
        is_bounded = builder.analysis.invariant_bounds.get_magnitude(reading) <= reading_limit
        if symbol.type.is_numeric and not is_bounded:
            magnitude = terms.apply_operator("abs", reading)
            excesses.append(
                terms.make_comparison("lt", terms.make_constant(reading_limit), magnitude)
            )
    return replace(
        obligation,
        violation=terms.disjoin([obligation.violation, *excesses]),
        final_violation=terms.disjoin([obligation.final_violation, *excesses]),
    )


def reduce_by_clip_abstraction(
    obligation: PlantObligation,
    prop: Property,
    kind: ObligationKind,
    names: Collection[str],
    reading_limit: float,
) -> PlantObligation:
    """Return an abstract obligation that implies `obligation`, which `prop` and `kind` define."""
    if kind not in SUPPORTED_KINDS:
        raise EvidenceRejectedError(f"an abstraction does not prove the obligation `{kind}`")
    if not 0 < reading_limit <= FLOAT64_MAX:
        raise EvidenceRejectedError("the limit on the readings is not a positive, finite number")
    if not is_policy_fault_free(obligation, reading_limit):
        raise EvidenceRejectedError("a fault of the policy is not ruled out within the limit")
    return build_abstract_obligation(obligation.system.problem, prop, kind, names, reading_limit)
