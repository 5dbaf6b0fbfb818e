"""Creates the sampler of either family, and runs a sampling task in a child process."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from progverify.syntax.typed import PlantProblem, Property
from progverify.syntax.typed_world import GridProblem
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask

if TYPE_CHECKING:
    from progverify.runner.run_outcomes import RunSampler

# With a shorter timeout in seconds, a plant whose code is not cached is interpreted.
_MIN_COMPILED_TIMEOUT = 5.0
# The limit in seconds on compiling a sampler, which does not count against a task's timeout.
_COMPILATION_TIMEOUT = 120.0
# The seconds after its deadline in which a task may still report its result.
_REPORT_TIMEOUT = 1.0


def create_sampler(
    problem: PlantProblem | GridProblem, event: Property | None, timeout: float
) -> RunSampler:
    """Return a sampler of the outcomes of `event`, or of the returns if that is None."""
    if isinstance(problem, GridProblem):
        from progverify.runner.grid.event_sampler import GridRunSampler

        return GridRunSampler(problem, event)
    from progverify.runner.plant.event_sampler import PlantRunSampler

    return PlantRunSampler(problem, event, may_compile=timeout >= _MIN_COMPILED_TIMEOUT)


def remove_scripted_outcomes(problem: PlantProblem | GridProblem) -> PlantProblem | GridProblem:
    """Return `problem` without its `draws`, as a proof reads it."""
    if isinstance(problem, GridProblem) and problem.world.scripted_outcomes:
        return replace(problem, world=replace(problem.world, scripted_outcomes=()))
    return problem


def run_sampling_task[Samplers, Report](
    create_samplers: Callable[[], Samplers],
    iter_reports: Callable[[Samplers, float], Iterator[Report]],
    timeout: float,
    core_count: int,
) -> Report | None:
    """Return the last report, or None if there is none.

    `iter_reports` gets the deadline, which is `timeout` seconds after `create_samplers` returns.
    """

    def iter_messages() -> Iterator[Report | None]:
        samplers = create_samplers()
        yield None
        yield from iter_reports(samplers, time.monotonic() + timeout)

    report = None
    with ProcessGroup([WorkerTask(iter_messages)], _COMPILATION_TIMEOUT, core_count) as group:
        for message in group:
            if message is None:
                group.deadline = time.monotonic() + timeout + _REPORT_TIMEOUT
            elif not isinstance(message, WorkerExit):
                report = message
    return report
