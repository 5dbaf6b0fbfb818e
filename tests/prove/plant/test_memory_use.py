"""The methods whose arrays grow with the square of the state count work in bounded blocks."""

import tracemalloc

import numpy as np
import pytest

import progverify
from progverify.check.obligations import ObligationKind
from progverify.check.plant import branch_and_bound, peak_to_peak
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.reachability import tape
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.plant import flowpipe_refinement, linearization
from progverify.typecheck.plant.problems import check_plant_problem


def create_checker(state_count, bound=2):
    """Create a checker for a stable ring of coupled states with a disturbance."""
    indices = range(state_count)
    lines = [f"state x{i} in [-0.1, 0.1]" for i in indices]
    lines += ["input w in [-0.1, 0.1]", "action u in [-1, 1]", "policy { -0.1*x0 }", "step {"]
    lines += [f"x{i}' = 0.6*x{i} + 0.2*x{(i + 1) % state_count} + 0.1*(u + w)" for i in indices]
    lines += ["}", f"property p: always abs(x0) <= {bound}"]
    spec = progverify.parse_spec("\n".join(lines))
    problem = check_plant_problem(spec, spec.own_policy())
    (prop,) = problem.properties
    return PlantChecker(
        ObligationBuilder(lower_exact(problem)).build_obligation(prop),
        prop,
        ObligationKind.PROPERTY,
    )


def measure_peak_memory(function, *arguments):
    tracemalloc.start()
    try:
        with np.errstate(all="ignore"):
            return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("block_entries", [1, 15_000])
def test_peak_bound_agrees_in_blocks_and_uses_less_memory(monkeypatch, block_entries):
    analyzer = peak_to_peak.PeakAnalyzer(create_checker(40).obligation)
    # Without an early end, the block length changes only the rounding of the matrix powers.
    monkeypatch.setattr(peak_to_peak, "_NEGLIGIBLE_DECAY", 0.0)
    monkeypatch.setattr(peak_to_peak, "_BLOCK_ENTRIES", 2**20)
    arguments = analyzer.compute_peak_bounds, np.tile([[-1.0], [1.0]], len(analyzer.terms)), 100
    expected, single_block_memory = measure_peak_memory(*arguments)
    monkeypatch.setattr(peak_to_peak, "_BLOCK_ENTRIES", block_entries)
    result, peak_memory = measure_peak_memory(*arguments)
    assert np.isfinite(expected.derived_bounds).all()
    assert np.allclose(result.derived_bounds, expected.derived_bounds, rtol=1e-12, atol=0)
    assert peak_memory < single_block_memory / 3


def test_linearization_is_identical_in_batches_and_uses_less_memory(monkeypatch):
    monkeypatch.setattr(linearization, "_PROBE_STEP_COUNT", 16)
    # An arena is mostly untouched, but `tracemalloc` counts all of it.
    monkeypatch.setattr(tape, "_MAX_ARENA_SIZE", 2**16)
    obligation = create_checker(16).obligation
    expected, single_batch_memory = measure_peak_memory(
        linearization.linearize_closed_loop, obligation, 0
    )
    monkeypatch.setattr(linearization, "_BATCH_ENTRIES", 15_000)
    result, peak_memory = measure_peak_memory(linearization.linearize_closed_loop, obligation, 0)
    assert len(expected.affine_maps) == 1
    assert np.array_equal(result.affine_maps, expected.affine_maps)
    assert np.array_equal(result.constraints, expected.constraints)
    assert peak_memory < single_batch_memory / 2


def test_refiner_stops_splitting_at_the_memory_limit(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_MAX_CELL_ENTRIES", 40)
    refiner = flowpipe_refinement.FlowpipeRefiner(create_checker(8, bound=0.01), None, None, 10)
    for _ in range(10):
        assert refiner.is_exhausted or refiner.check_and_refine() is None
    assert refiner.is_exhausted
    assert refiner.partition.flowpipe.box.shape[1] * len(refiner.partition.pending_cells) == 36
