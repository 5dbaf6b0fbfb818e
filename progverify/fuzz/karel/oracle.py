"""A test case for a grid world, and its episode in the reference semantics."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from progverify.check.grid.trace_recorder import TraceRecorder
from progverify.files import make_source
from progverify.reference.grid.choices import ScriptedChooser
from progverify.reference.grid.params import list_first_valuations
from progverify.reference.grid.run import GridRun
from progverify.syntax.parser import parse_policy
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.grid.problems import check_grid_problem
from progverify.typecheck.loading import build_policy, build_spec


@dataclass(frozen=True)
class WorldCase:
    spec: str
    policy: str
    budget: int = 200
    seed: int = 0

    def problem(self, *extra_lines: str) -> GridProblem:
        """The type-checked problem, with `extra_lines` appended to the spec."""
        text = "\n".join([self.spec, f"param budget = {self.budget}", *extra_lines])
        policy = build_policy("policy", parse_policy(make_source(self.policy, "policy")), Path())
        return check_grid_problem(
            build_spec(make_source(text, "spec"), "spec", Path("spec")), policy
        )

    def __str__(self) -> str:
        parts = ["# spec", self.spec.strip(), f"param budget = {self.budget}", "", "# policy"]
        return "\n".join([*parts, self.policy.strip(), "", f"# seed {self.seed}"])


def run_reference_episode(
    problem: GridProblem, budget: int, choices: Iterator[int] | list[int]
) -> tuple[GridRun, list[dict[str, Any]]]:
    """Run a scored episode with the outcomes in `choices`. Returns the run and its steps."""
    (valuation,) = list_first_valuations(problem.world, 1)
    run = GridRun(problem, valuation, ScriptedChooser(choices))
    recorder = TraceRecorder(problem, valuation)
    run.start()
    while run.call_count < budget and not run.is_done:
        previous_values = dict(run.state.values)
        if action := run.execute_call():
            recorder.record_reference_step(previous_values, action)
    recorder.record_reference_step(run.state.values, None)
    return run, recorder.steps
