"""Incremental linear programming with HiGHS: each solve is warm-started from the previous one."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np
from highspy import HighsModelStatus, HighsStatus

from progverify.domains.intervals import Array, Interval

_CONCLUSIVE_STATUSES = (HighsModelStatus.kOptimal, HighsModelStatus.kUnbounded)


class SolverError(Exception):
    """HiGHS rejected the program, or found neither an optimum nor an unbounded ray."""


def call_in_solver_thread[Result](function: Callable[[], Result]) -> Result:
    """Call `function`, which uses an `IncrementalLinearProgram`, in a new thread.

    HiGHS has one task scheduler for each calling thread, whose first solve fixes the thread count.
    The current thread's may have another count, or workers that did not survive a fork.
    """
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def _require_accepted(status: HighsStatus, argument: str) -> None:
    if status == HighsStatus.kError:
        raise SolverError(f"HiGHS rejected {argument}")


class IncrementalLinearProgram:
    """Use it inside `call_in_solver_thread`. Its methods raise `SolverError`."""

    def __init__(self, box: Interval) -> None:
        self._columns = np.arange(box.shape[1], dtype=np.int32)
        self._highs = highspy.Highs()
        for option, value in (("output_flag", False), ("threads", 1), ("presolve", "off")):
            self._highs.setOptionValue(option, value)
        _require_accepted(self._highs.addVars(box.shape[1], box[0], box[1]), "the variable bounds")

    def add_constraint(self, normal: Array, offset: float) -> None:
        status = self._highs.addRow(-np.inf, offset, len(normal), self._columns, normal)
        _require_accepted(status, "a constraint")

    def maximize(self, direction: Array) -> tuple[float, list[int]]:
        """Return the maximum along `direction`, inf if unbounded, and the active constraints."""
        highs = self._highs
        status = highs.changeColsCost(len(direction), self._columns, -direction)
        _require_accepted(status, "the objective")
        highs.run()
        if highs.getModelStatus() not in _CONCLUSIVE_STATUSES:
            # The basis of the previous solve may be ill-conditioned for this objective.
            highs.clearSolver()
            highs.run()
        model_status = highs.getModelStatus()
        if model_status not in _CONCLUSIVE_STATUSES:
            raise SolverError(
                f"HiGHS ended with status {highs.modelStatusToString(model_status)!r}"
            )
        if model_status == HighsModelStatus.kUnbounded:
            return np.inf, []
        return -highs.getObjectiveValue(), np.flatnonzero(highs.getSolution().row_dual).tolist()

    def get_solution(self) -> Array:
        """Return the point at which the last `maximize` attained its maximum."""
        return np.array(self._highs.getSolution().col_value)
