"""The law for closed loops: reference runs are in the reach sets, and their failures are seen."""

import math
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flint import fmpq

from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability.engine import AffineTable
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.check.plant.reachability.transitions import SAFE
from progverify.domains import intervals
from progverify.domains.exact import PrecisionError, round_down, to_exact, use_precision
from progverify.domains.intervals import Array
from progverify.fuzz.oracle import Disagreement, parse_plant_problem
from progverify.fuzz.reachability.inspection import InspectedSets
from progverify.fuzz.reachability.membership import Zonotope, assert_contained, split_zonotopes
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant import ode
from progverify.reference.plant.run import PlantRun
from progverify.syntax.typed import SymbolKind

_RUN_COUNT = 2
MAX_LIMIT = 2**20


@dataclass(frozen=True)
class PlantCase:
    """The spec's property is `always x <= limit for N steps`, for its first state and a param."""

    spec: str
    policy: str
    # The bounds of each choice at step 0, other than `limit`. Inputs keep theirs at every step.
    cell: dict[str, tuple[float, float]]
    max_generators: int
    max_forks: int
    # Selects the runs.
    seed: int = 0

    def __str__(self) -> str:
        options = {name: value for name, value in vars(self).items() if not isinstance(value, str)}
        return f"# spec\n{self.spec}\n# policy\n{self.policy}\n# {options}"


class _ClosedLoop:
    def __init__(self, case: PlantCase) -> None:
        self.case, self.problem = case, parse_plant_problem(case.spec, case.policy)
        builder = ObligationBuilder(lower_exact(self.problem))
        obligation = builder.build_obligation(self.problem.properties[0])
        assert obligation.bound is not None
        self.step_count = obligation.bound
        self.states = list(self.problem.get_symbols(SymbolKind.STATE))
        terms = [obligation.system.values[symbol] for symbol in self.states]
        intersample_terms = [
            term
            for term in obligation.system.terms.all_terms
            if term.operator == "flow" and term.value[0] == "during"
        ]
        terms += sorted(intersample_terms, key=lambda term: term.value)
        self.variables = list_variables(obligation, terms)
        self._box = compute_initial_box(obligation, self.variables)[0]
        model = compile_reach_model(obligation, terms)
        self.sets = InspectedSets(model, case.max_generators, case.max_forks)
        self.sets.set_goal(self.step_count, None, False)

    def build_box(self, cell: dict[str, tuple[float, float]], limit: float) -> Array:
        box, cell = self._box.copy(), cell | {"limit": (limit, limit)}
        for index, term in enumerate(self.variables):
            if term.value in cell:
                box[:, index] = cell[term.value]
        return box

    def iter_reach_sets(self) -> Iterator[tuple[AffineTable, AffineTable | None]]:
        """Yield the states at each step and, if there was one set, the flow that led to them.

        For each substep, that has the states at the start of the period and then those during it.
        """
        sets, slices = self.sets, None
        sets.load_boxes(self.build_box(self.case.cell, MAX_LIMIT)[:, None], is_first_step=True)
        while True:
            yield sets.observe_nodes(sets.model.observed_nodes[: len(self.states)]), slices
            if sets.step == self.step_count or not len(sets):
                return
            slices = sets.observe_substeps() if self.problem.flow and len(sets) == 1 else None
            if sets.advance_until(sets.step + 1) != SAFE:
                return

    def compute_noise(self, choices: dict[str, float]) -> list[fmpq]:
        """The value of each loaded variable's generator in the run that starts at `choices`."""
        centers, radii = intervals.to_midpoint_radius(self.build_box(self.case.cell, MAX_LIMIT))
        return [
            (to_exact(choices[term.value]) - to_exact(center)) / to_exact(radius)
            if radius and term.value in choices
            else fmpq(0)
            for term, center, radius in zip(self.variables, centers, radii, strict=True)
        ]

    def compute_run(self, choices: list[dict[str, float]]) -> list[list[list[Any]]]:
        """For each step: the states at the sample times since the last step, and then at it."""
        values = [{name: to_exact(value) for name, value in row.items()} for row in choices]
        run, frames = PlantRun(self.problem, values[0] | {"limit": fmpq(MAX_LIMIT)}), []
        frames.append([run.frames[0]])
        with suppress(EvaluationError, PrecisionError):
            for inputs in values:
                run.set_inputs(inputs)
                run.read_sensors()
                run.run_policy()
                run.advance_step()
                frames.append([*run.intermediate_frames, run.frames[-1]])
        return [
            [[to_exact(frame[symbol]) for symbol in self.states] for frame in period]
            for period in frames
        ]

    def check_failure_is_seen(self, cell: dict[str, tuple[float, float]], peak: Any) -> None:
        """Some run from `cell` reaches `peak`, so it fails if the limit is just below that."""
        limit = math.nextafter(round_down(peak), -math.inf)
        if abs(limit) < MAX_LIMIT:
            self.sets.load_boxes(self.build_box(cell, limit)[:, None], is_first_step=True)
            if self.sets.advance_until(self.step_count + 1) == SAFE:
                raise Disagreement(f"a run from {cell} exceeds {limit!r}, but that is ruled out")


def enclose_states(case: PlantCase) -> list[AffineTable]:
    """Run the engine, and return every table that `check_plant_case` checks."""
    return [table for tables in _ClosedLoop(case).iter_reach_sets() for table in tables if table]


def _sample_choices(rng: random.Random, case: PlantCase) -> dict[str, float]:
    return {
        name: rng.choice([low, high, min(rng.uniform(low, high), high)])
        for name, (low, high) in case.cell.items()
    }


def _check_run(
    loop: _ClosedLoop,
    reach_sets: list[tuple[list[Zonotope], list[Zonotope]]],
    rng: random.Random,
) -> None:
    choices = [_sample_choices(rng, loop.case) for _ in range(len(reach_sets) - 1 or 1)]
    noise, run = loop.compute_noise(choices[0]), loop.compute_run(choices)
    for step, (points, (states, slices)) in enumerate(zip(run, reach_sets, strict=False)):
        assert_contained(f"the states at step {step} are", states, noise, points[-1])
        for point in points[:-1] if slices else []:
            description = f"the states at step {step - 1} and in its period are"
            assert_contained(description, slices, noise, run[step - 1][-1] + point)
    peak = max((point[0] for points in run for point in points), key=round_down)
    start = {name: (value, value) for name, value in choices[0].items()}
    loop.check_failure_is_seen(rng.choice([loop.case.cell, start]), peak)


def check_plant_case(case: PlantCase) -> None:
    loop, rng = _ClosedLoop(case), random.Random(case.seed)
    split_table = partial(split_zonotopes, known_count=len(loop.variables))
    with np.errstate(all="ignore"), use_precision(ode.COARSE_BITS):
        reach_sets = [
            (split_table(states), split_table(slices) if slices else [])
            for states, slices in loop.iter_reach_sets()
        ]
        for _ in range(_RUN_COUNT):
            # The states of a run that diverges become too large for rational bounds.
            with suppress(PrecisionError):
                _check_run(loop, reach_sets, rng)
