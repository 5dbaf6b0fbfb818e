"""Depth-first path enumeration by re-execution: runs a function once per sequence of branches."""

from collections.abc import Callable, Iterator


class InfeasiblePathError(Exception):
    """No concrete run follows the current path."""


class PathEnumerator:
    def __init__(self) -> None:
        # For each branch point on the current path: the branch taken, and the number of branches.
        self._decisions: list[list[int]] = []
        self._decision_index = 0

    def choose_branch(self, count: int) -> int:
        """Return a branch index below `count`. The caller must be deterministic in these."""
        if count == 1:
            return 0
        if self._decision_index == len(self._decisions):
            self._decisions.append([0, count])
        self._decision_index += 1
        return self._decisions[self._decision_index - 1][0]

    def iter_path_results[Result](self, function: Callable[[], Result]) -> Iterator[Result]:
        """Yield the result of `function` on each feasible path. Calls may be nested."""
        decisions: list[list[int]] = []
        while True:
            outer_state = self._decisions, self._decision_index
            self._decisions, self._decision_index = decisions, 0
            try:
                results = [function()]
            except InfeasiblePathError:
                results = []
            finally:
                self._decisions, self._decision_index = outer_state
            yield from results
            while decisions and decisions[-1][0] + 1 == decisions[-1][1]:
                decisions.pop()
            if not decisions:
                return
            decisions[-1][0] += 1
