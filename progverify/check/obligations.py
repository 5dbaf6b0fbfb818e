"""Derives a verdict from the proof obligations of a property, for both families of environment."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Protocol

from progverify.check.evidence import Deadline, LemmaName
from progverify.check.scope_text import format_scope
from progverify.check.scopes import Scope, Span, build_scope
from progverify.check.verdicts import Verdict
from progverify.floating_point import require_default_mode
from progverify.model.monitor import compile_monitor
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import Expr, PlantProblem, Property
from progverify.syntax.typed_formulas import derive_property
from progverify.syntax.typed_logic import negate
from progverify.syntax.typed_world import GridProblem


class ObligationKind(StrEnum):
    """What a checker decides. The values are the tags in a certificate."""

    PROPERTY = "property"
    # A bounded `always` without its bound, which can be far cheaper to check in a grid world.
    UNBOUNDED_PROPERTY = "unbounded_property"
    # The property, on runs that stop where a proved lemma is false.
    PROPERTY_GIVEN_LEMMAS = "property_given_lemmas"
    # These two label a `LemmaName` and a `Deadline`. They have no checker.
    LEMMA = "lemma"
    DEADLINE = "deadline"
    # No division by zero and no domain error: in the initial values; at any step; or at any step
    # before an overflow ends the run.
    INITIAL_DEFINEDNESS = "initial_definedness"
    DEFINEDNESS = "definedness"
    DEFINEDNESS_UNTIL_OVERFLOW = "definedness_until_overflow"
    # Vacuity checks: each of these four shows that a property does not hold only because runs end.
    TRIGGER_REACHABLE = "trigger_reachable"
    INFINITE_RUN = "infinite_run"
    ENDS_AT_GOAL = "ends_at_goal"
    HOLDS_WITHOUT_DONE = "holds_without_done"
    # The assumptions allow a first step, and some input at every later step.
    FEASIBILITY = "feasibility"


DEFINEDNESS_KINDS = (
    ObligationKind.INITIAL_DEFINEDNESS,
    ObligationKind.DEFINEDNESS,
    ObligationKind.DEFINEDNESS_UNTIL_OVERFLOW,
)
# Obligations discharged by a witness run: a counterexample to the property of their checker.
WITNESS_KINDS = (ObligationKind.TRIGGER_REACHABLE, ObligationKind.INFINITE_RUN)


class ReplayedRun(Protocol):
    @property
    def reason(self) -> str: ...
    @property
    def loop(self) -> int | None: ...
    @property
    def is_example(self) -> bool: ...
    @property
    def is_fault(self) -> bool: ...


@dataclass(frozen=True)
class CheckedEvidence[Run: ReplayedRun]:
    """A proof that a checker has verified, or the choices of a run with its replayed `trace`."""

    kind: ObligationKind
    evidence: Any
    trace: Run | None = None

    @property
    def is_conclusive(self) -> bool:
        """Whether the evidence decides its goal. If not, it only rules out one alternative."""
        if self.kind is ObligationKind.TRIGGER_REACHABLE:
            return self.trace is not None and not self.trace.is_fault
        if self.kind is ObligationKind.INFINITE_RUN:
            return self.trace is not None and self.trace.loop is not None
        if self.kind is ObligationKind.PROPERTY or self.kind in DEFINEDNESS_KINDS:
            return True
        return self.trace is None


@dataclass(frozen=True)
class ProofGoal[Checker]:
    """Conclusive evidence from any one of `checkers` decides the goal. Their kinds differ."""

    # Completes "nothing shows ...".
    description: str
    checkers: tuple[Checker, ...]
    # For a vacuity check: why the property may be vacuous, and what to write instead.
    vacuity_reason: str | None = None


@dataclass(frozen=True)
class UndischargedGoal:
    """No conclusive evidence was found. `is_disproved` means that no witness run exists."""

    reason: str
    is_disproved: bool = False


@dataclass(frozen=True)
class Judgement[Run: ReplayedRun]:
    """`explanation` gives the `scope` of a proof, a violation, or why the verdict is unknown."""

    verdict: Verdict
    explanation: str
    trace: Run | None = None
    scope: Scope | None = None
    # The evidence for each obligation, in order.
    checked_evidence: tuple[CheckedEvidence[Run], ...] = ()
    # For a probability or an expected return: a verified interval that contains it.
    bounds: tuple[float, float] | None = None


def build_unknown_judgement(reason: str) -> Judgement[Any]:
    return Judgement(Verdict.UNKNOWN, reason)


class ProofRules[Checker, Run: ReplayedRun](Protocol):
    """The obligations of one property, in one family of environment."""

    @property
    def problem(self) -> PlantProblem | GridProblem: ...
    @property
    def prop(self) -> Property: ...

    def build_main_goal(self) -> ProofGoal[Checker]: ...

    def iter_side_goals(self, main: CheckedEvidence[Run]) -> Iterator[ProofGoal[Checker]]:
        """Yield the remaining goals, given `main` evidence that is not a counterexample."""


def decide_property[Checker, Run: ReplayedRun](
    rules: ProofRules[Checker, Run],
    discharge: Callable[[ProofGoal[Checker]], CheckedEvidence[Run] | UndischargedGoal],
) -> Judgement[Run]:
    """Discharge the main goal and then each side goal of `rules`, and derive the verdict.

    `discharge` is a proof search or a certificate reader. It must use the goal's own checkers.
    """
    require_default_mode()
    checked: list[CheckedEvidence[Run]] = []

    def iter_goals() -> Iterator[ProofGoal[Checker]]:
        yield rules.build_main_goal()
        yield from rules.iter_side_goals(checked[0])

    for goal in iter_goals():
        result = discharge(goal)
        if isinstance(result, CheckedEvidence) and not result.is_conclusive:
            result = UndischargedGoal(f"nothing shows {goal.description}")
        if isinstance(result, UndischargedGoal):
            return Judgement(Verdict.UNKNOWN, explain_unknown(goal, result))
        checked.append(result)
        trace = result.trace
        if trace and not trace.is_example and result.kind not in WITNESS_KINDS:
            return Judgement(Verdict.REFUTED, trace.reason, trace, checked_evidence=tuple(checked))
    return _build_judgement(rules, tuple(checked))


def _build_judgement[Checker, Run: ReplayedRun](
    rules: ProofRules[Checker, Run], checked: tuple[CheckedEvidence[Run], ...]
) -> Judgement[Run]:
    problem, prop, main = rules.problem, rules.prop, checked[0]
    if main.trace:
        scope = build_scope(problem, prop, Span.EXAMPLE)
        explanation = format_scope(scope, main.trace.reason)
        return Judgement(Verdict.PROVED, explanation, main.trace, scope, checked)
    if compile_monitor(prop).is_negated:
        scope = build_scope(problem, prop, Span.ALL_STEPS)
        explanation = f"the condition is never met: {format_scope(scope)}"
        return Judgement(Verdict.REFUTED, explanation, None, scope, checked)
    is_unbounded = main.kind is ObligationKind.UNBOUNDED_PROPERTY
    span = Span.ALL_STEPS if is_unbounded else Span.from_property(prop)
    if span is Span.ALL_RUNS and _ignores_flow(problem, prop):
        span = Span.ALL_RUNS_AT_STEPS
    scope = build_scope(problem, prop, span)
    return Judgement(Verdict.PROVED, format_scope(scope), None, scope, checked)


def _ignores_flow(problem: PlantProblem | GridProblem, prop: Property) -> bool:
    has_flow = isinstance(problem, PlantProblem) and problem.flow is not None
    return has_flow and prop.operator in (TemporalOperator.FORMULA, TemporalOperator.RESPONSE)


def explain_unknown[Checker](goal: ProofGoal[Checker], result: UndischargedGoal) -> str:
    if goal.vacuity_reason is None:
        return result.reason
    if result.is_disproved:
        return f"the property holds only vacuously, because {goal.vacuity_reason}"
    return f"the property holds, but perhaps only vacuously, if {goal.vacuity_reason}"


def prepend_evidence[Run: ReplayedRun](
    judgement: Judgement[Run], items: Iterable[CheckedEvidence[Run] | LemmaName | Deadline]
) -> Judgement[Run]:
    """Return `judgement` with `items` before its evidence, as a certificate stores them."""
    kinds = {LemmaName: ObligationKind.LEMMA, Deadline: ObligationKind.DEADLINE}
    prefix = [
        item if isinstance(item, CheckedEvidence) else CheckedEvidence[Run](kinds[type(item)], item)
        for item in items
    ]
    return replace(judgement, checked_evidence=(*prefix, *judgement.checked_evidence))


def build_trigger_property(prop: Property, trigger: Expr) -> Property:
    """Return an invariant whose counterexamples are the runs that reach `trigger` in the bound."""
    if prop.operator is TemporalOperator.ALWAYS:
        return replace(prop, hold=negate(trigger))
    monitor = compile_monitor(prop)
    invariant = derive_property(prop, TemporalOperator.ALWAYS, negate(trigger), monitor.deadline)
    return replace(invariant, variable_bound=monitor.variable_deadline)


def build_termination_property(prop: Property) -> Property:
    """Return a property whose counterexamples include the infinite runs."""
    return derive_property(prop, TemporalOperator.TERMINATES)


def build_trigger_goal[Checker](trigger: Expr, *checkers: Checker) -> ProofGoal[Checker]:
    condition = f"a step where `{format_expression(trigger.syntax)}`"
    reason = (
        f"every run ends before it applies: none reaches {condition}."
        " Use a policy whose runs last that long, or state when they may end"
    )
    return ProofGoal(f"that some run reaches {condition}", checkers, reason)


def build_recurrence_goal[Checker](*checkers: Checker) -> ProofGoal[Checker]:
    reason = (
        "every run ends before it applies: `always eventually` constrains only infinite runs."
        " If runs are meant to end, state `terminates` or `eventually`"
    )
    return ProofGoal("that some run is infinite, or that runs end at the goal", checkers, reason)
