"""The law that monitors and replays agree with the definitions of the temporal operators.

A case is a random formula and one trace, which is built both as a plant and as a grid world.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import ExplicitStateProof, GridChoices, PlantChoices
from progverify.check.grid.checker import GridChecker
from progverify.check.obligations import ObligationKind
from progverify.check.plant.bmc_induction import BoundedModelChecker
from progverify.check.plant.checker import PlantChecker
from progverify.domains.exact import to_exact
from progverify.files import make_source
from progverify.fuzz.oracle import Disagreement
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.syntax import nodes
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import unparse_tree
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.loading import build_spec

_CONDITIONS = ("a", "b", "c")
_MAX_BOUND, _MAX_DEPTH, _MAX_TRACE_LENGTH = 4, 3, 9
# The value of the ranged param `n`, which a bound may read.
_PARAM_VALUE = 2


@dataclass(frozen=True)
class TemporalCase:
    formula: str
    # The conditions that are true at each step.
    trace: tuple[str, ...]
    # The step that follows the last one, or None if the run ends there.
    loop: int | None
    # Whether a grid world's run ends by looping with no action, rather than by halting.
    is_idle: bool = False


def _sample_formula(rng: Random, depth: int) -> str:
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(_CONDITIONS)
    left, right = (_sample_formula(rng, depth - 1) for _ in range(2))
    bound = rng.randint(0, _MAX_BOUND)
    return rng.choice(
        [
            f"(not {left})",
            f"({left} {rng.choice(['and', 'or', 'implies'])} {right})",
            f"(always {left} for {bound} steps)",
            f"(eventually {left} within {bound} steps)",
            f"({left} until {right} within {bound} steps)",
        ]
    )


def sample_temporal_case(rng: Random) -> TemporalCase:
    nested = "a"
    while "steps" not in nested:
        nested = _sample_formula(rng, _MAX_DEPTH)
    bound, length = (rng.choice(["n", "n - 3", str(rng.randint(0, _MAX_BOUND))]) for _ in range(2))
    dwell = f"eventually (always a for {rng.randint(0, _MAX_BOUND)} steps)"
    special_forms = [
        "eventually always a",
        f"eventually always a within {bound} steps",
        f"{dwell} within {bound} steps",
        f"always (b implies {dwell} within {rng.randint(0, _MAX_BOUND)} steps)",
        "always (b implies eventually a)",
        f"always (b implies (c until a within {bound} steps)) for {length} steps",
        f"always (b implies always a for {bound} steps)",
        f"always a for {bound} steps",
        f"c until a within {bound} steps",
        f"a at step {bound}",
    ]
    formula = rng.choice([nested, f"always {nested}", rng.choice(special_forms)])
    densities = {name: rng.choice([0.2, 0.5, 0.9]) for name in _CONDITIONS}
    trace = tuple(
        "".join(name for name in _CONDITIONS if rng.random() < densities[name])
        for _ in range(rng.randint(1, _MAX_TRACE_LENGTH))
    )
    loop = rng.choice([None, rng.randrange(len(trace))])
    return TemporalCase(formula, trace, loop, loop is None and rng.random() < 0.3)


def _list_steps(case: TemporalCase, first_step: int, bound: nodes.Expr | None) -> list[int]:
    """The steps from `first_step` to `bound` steps later, as indices of the trace."""
    match bound:
        case nodes.Integer(count):
            pass
        case nodes.Name():
            count = _PARAM_VALUE
        case nodes.Chain():
            count = 0  # `n - 3` is negative.
        case _:
            count = len(case.trace)
    steps = [first_step]
    for _ in range(count):
        if steps[-1] + 1 < len(case.trace):
            steps.append(steps[-1] + 1)
        elif case.loop is not None:
            steps.append(case.loop)
    return steps


def _evaluate(case: TemporalCase, formula: nodes.Node | None, step: int) -> bool:
    """The value of `formula` at `step`, by the definition of each operator."""
    match formula:
        case None:
            return True
        case nodes.Name(name):
            return name in case.trace[step]
        case nodes.Unary(_, operand):
            return not _evaluate(case, operand, step)
        case nodes.Chain(operands, (connective,)):
            left, right = (_evaluate(case, operand, step) for operand in operands)
            return {"and": left and right, "or": left or right, "implies": left <= right}[
                connective
            ]
    assert isinstance(formula, nodes.Temporal | nodes.Property)
    steps = _list_steps(case, step, formula.bound)
    hold_values = [_evaluate(case, formula.hold, later) for later in steps]
    match formula.operator:
        case TemporalOperator.FORMULA:
            return hold_values[0]
        case TemporalOperator.ALWAYS:
            return all(hold_values)
        case TemporalOperator.AT_STEP:
            endless = TemporalCase("", ("",), loop=0)
            is_reached = len(steps) == len(_list_steps(endless, 0, formula.bound))
            return is_reached and _evaluate(case, formula.goal, steps[-1])
        case TemporalOperator.EVENTUALLY_ALWAYS:
            always = nodes.Temporal(TemporalOperator.ALWAYS, formula.goal, None, None)
            return any(_evaluate(case, always, later) for later in steps)
    return any(
        _evaluate(case, formula.goal, later) and all(hold_values[:index])
        for index, later in enumerate(steps)
    )


def _build_problem(case: TemporalCase, is_grid: bool) -> PlantProblem | GridProblem:
    last_step = len(case.trace) - 1
    lines = [f"param n in {_PARAM_VALUE}..{_PARAM_VALUE}", "state k: int = 0"]
    for name in _CONDITIONS:
        tests = [f"k == {step}" for step, names in enumerate(case.trace) if name in names]
        lines.append(f"sensor {name} = {' or '.join(tests) or 'false'}")
    successor = f"if k < {last_step} then k + 1 else {case.loop or 0}"
    is_last = f"k == {last_step}" if case.loop is None else "false"
    if is_grid:
        idle_loop = "WHILE c( last c) w( IF c( not c( last c) c) i( tick i) w)" * case.is_idle
        lines += [
            f"param height = 1 param width = 1 grid g[r, s] = false perception last = {is_last}",
            f"action tick {{ k = {successor} }}",
            f"policy {{ DEF run m( WHILE c( not c( last c) c) w( tick w) {idle_loop} m) }}",
        ]
    else:
        lines += [f"step {{ k' = {successor} }}", f"done when {is_last}"]
    source = make_source("\n".join([*lines, f"property p: {case.formula}"]), "spec")
    spec = build_spec(source, source.name, Path(source.name))
    return build_problem(spec, spec.own_policy())


def _iter_plant_verdicts(case: TemporalCase) -> Iterator[tuple[str, bool]]:
    problem = _build_problem(case, is_grid=False)
    assert isinstance(problem, PlantProblem)
    (prop,) = problem.properties
    obligation = ObligationBuilder(lower_exact(problem)).build_obligation(prop)
    step_count = 2 * len(case.trace) + (_MAX_DEPTH * _MAX_BOUND if case.loop is not None else 0) + 1
    choices = PlantChoices({"n": to_exact(_PARAM_VALUE)}, ({},) * step_count)
    checker = PlantChecker(obligation, prop, ObligationKind.PROPERTY)
    yield "the plant's replay", not _is_accepted(checker.replay_run, choices)
    yield "the plant's states", checker.check_explicit_states().trace is None
    if case.loop is None or obligation.is_invariant or obligation.bound is not None:
        model_checker = BoundedModelChecker(obligation, exact_rounding=False)
        yield "the plant's monitor", _is_accepted(model_checker.check_to_depth, step_count)


def _iter_grid_verdicts(case: TemporalCase) -> Iterator[tuple[str, bool]]:
    problem = _build_problem(case, is_grid=True)
    assert isinstance(problem, GridProblem)
    checker = GridChecker(problem, problem.properties[0])
    choices = GridChoices({"n": _PARAM_VALUE}, ())
    yield "the grid world's replay", not _is_accepted(checker.replay_run, choices)
    yield "the grid world's monitor", checker.check_proof(ExplicitStateProof()).trace is None


def _is_accepted[Evidence](check: Callable[[Evidence], object], evidence: Evidence) -> bool:
    try:
        check(evidence)
    except EvidenceRejectedError:
        return False
    return True


def check_temporal_case(case: TemporalCase) -> None:
    event = f"probability ({case.formula})"
    tree = parse_spec(f"property p: {case.formula}\nproperty p: {event} >= 0.5\nquery p: {event}")
    if parse_spec(printed := unparse_tree(tree)) != tree:
        raise Disagreement(f"the formula is printed as\n{printed}")
    if any(getattr(line, "event", line) != tree.statements[0] for line in tree.statements):
        raise Disagreement("the formula is parsed differently as the event of a `probability`")
    expected = _evaluate(case, tree.statements[0], 0)
    for verdicts in (_iter_plant_verdicts(case), _iter_grid_verdicts(case)):
        for implementation, holds in verdicts:
            if holds != expected:
                raise Disagreement(f"the formula is {expected}, but {holds} in {implementation}")
