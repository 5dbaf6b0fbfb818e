"""A test case for a plant, and its trace in the reference semantics."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from progverify.check.value_conversion import from_number
from progverify.domains.operators import NumberDomain
from progverify.files import make_source
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.run import PlantRun
from progverify.syntax.formatter import format_tree
from progverify.syntax.parser import parse_controller, parse_spec
from progverify.syntax.typed import Choice, PlantProblem, Symbol
from progverify.typecheck.loading import Policy, build_spec
from progverify.typecheck.plant.problems import check_plant_problem


class Disagreement(AssertionError):
    """A case violates a law."""


def assert_equal(description: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise Disagreement(
            f"{description} is {expected!r} in the reference semantics, but {actual!r} here"
        )


@lru_cache(maxsize=4)
def parse_plant_problem(spec: str, policy: str) -> PlantProblem:
    tree = parse_controller(make_source(policy, "policy"))
    return check_plant_problem(
        build_spec(make_source(spec, "spec"), "spec", Path("spec")), Policy("policy", tree)
    )


@dataclass(frozen=True)
class Case:
    """A spec, a policy, and a value for each choice. A boolean or enum value is its index."""

    spec: str
    policy: str
    start: dict[str, float]
    inputs: list[dict[str, float]]

    @property
    def problem(self) -> PlantProblem:
        return parse_plant_problem(self.spec, self.policy)

    def __str__(self) -> str:
        spec, policy = make_source(self.spec, "spec"), make_source(self.policy, "policy")
        parts = ["# spec", format_tree(parse_spec(spec), spec)]
        parts += ["# policy", format_tree(parse_controller(policy), policy)]
        if self.start:
            parts.append(f"# start: {self.start}")
        return "\n".join(parts + [f"# step {t}: {row}" for t, row in enumerate(self.inputs)])


@dataclass
class ReferenceTrace:
    """A case's run. It ends after the last input, before a rejected input, or at a fault."""

    # The values at each step at which the policy returned its actions.
    frames: list[dict[Symbol, Any]]
    # The steps at which the first property's `always` condition is false.
    violation_steps: list[int]
    total_reward: Any
    # The step and the error of a fault. A fault in a transition counts at its source step.
    fault: tuple[int, EvaluationError] | None = None
    is_input_rejected: bool = False


def compute_reference_trace(
    case: Case,
    plant_domain: NumberDomain,
    monitor_property: bool = True,
    compute_rewards: bool = True,
) -> ReferenceTrace:
    problem = case.problem
    invariant = problem.properties[0].hold if monitor_property and problem.properties else None

    def decode_choices(
        choices: list[Choice] | tuple[Choice, ...], values: dict[str, float]
    ) -> dict[str, Any]:
        return {
            choice.symbol.name: from_number(values[choice.symbol.name], choice.symbol.type)
            for choice in choices
        }

    trace = ReferenceTrace([], [], plant_domain.convert(0))
    step = 0
    try:
        run = PlantRun(problem, decode_choices(problem.start_choices, case.start), plant_domain)
        for step, inputs in enumerate(case.inputs):
            if not run.set_inputs(decode_choices(problem.inputs, inputs)):
                trace.is_input_rejected = True
                break
            run.read_sensors()
            run.run_policy()
            trace.frames.append(run.frames[-1])
            if invariant and not run.evaluate_expression(invariant):
                trace.violation_steps.append(step)
            if run.is_done() or step + 1 == len(case.inputs):
                break
            run.advance_step()
            if compute_rewards:
                trace.total_reward = plant_domain.operators["add"](
                    trace.total_reward, run.compute_reward()
                )
    except EvaluationError as fault:
        trace.fault = step, fault
    return trace
