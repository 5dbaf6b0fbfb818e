"""The incremental linear program of the invariant polytope search."""

from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np
import pytest

from progverify.prove.plant.linear_program import (
    IncrementalLinearProgram,
    SolverError,
    call_in_solver_thread,
)
from progverify.workers.process_group import ProcessGroup, WorkerTask

UNBOUNDED_BOX = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])


def maximize_sum(constraints):
    program = IncrementalLinearProgram(UNBOUNDED_BOX)
    for normal, offset in constraints:
        program.add_constraint(np.array(normal, float), offset)
    return program.maximize(np.ones(2))


def solve_with_four_threads():
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 4)
    highs.addVar(0, 1)
    return highs.run()


def test_maximum_is_independent_of_the_callers_thread_count():
    constraints, expected = [([1, 0], 1), ([0, 1], 2)], (3, [0, 1])

    def solve_program():
        return call_in_solver_thread(lambda: maximize_sum(constraints))

    def run_caller():
        assert solve_with_four_threads() == highspy.HighsStatus.kOk
        with pytest.raises(SolverError):
            maximize_sum(constraints)
        assert solve_program() == expected
        with ProcessGroup([WorkerTask(lambda: [solve_program()])], 60) as process_group:
            assert list(process_group) == [expected]
        assert solve_with_four_threads() == highspy.HighsStatus.kOk

    # The caller has its own thread, so that its scheduler does not affect other tests.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(run_caller).result()


def test_unbounded_program_has_an_infinite_maximum():
    assert call_in_solver_thread(lambda: maximize_sum([([1, 0], 1)])) == (np.inf, [])


@pytest.mark.parametrize(
    ("constraints", "message"),
    [([([1, 1], -1), ([-1, -1], -1)], "Infeasible"), ([([1e30, 1], 1)], "rejected a constraint")],
)
def test_solver_failure_raises_instead_of_reading_as_unbounded(constraints, message):
    with pytest.raises(SolverError, match=message):
        call_in_solver_thread(lambda: maximize_sum(constraints))
