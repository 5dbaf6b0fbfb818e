"""Laws that compare the compiled runner and external interpreters with the reference semantics."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from progverify.check.value_conversion import to_display_value
from progverify.domains.floats import FLOAT64
from progverify.fuzz.oracle import Case, Disagreement, assert_equal, compute_reference_trace
from progverify.syntax.parser import parse_controller
from progverify.syntax.statement_printer import unparse_tree
from progverify.syntax.typed import SymbolKind

ControllerInterpreter = Callable[[str, list[dict[str, float]]], Sequence[Mapping[str, Any]]]


def check_plant_runner(case: Case, use_cache: bool = False) -> None:
    """The compiled runner produces the same values, return and end status, bit for bit."""
    from progverify.runner.plant import kernel, scoring, simulation, traces

    problem = case.problem
    for monitored_property in (None, *problem.properties[:1]):
        trace = compute_reference_trace(
            case, FLOAT64, monitor_property=monitored_property is not None
        )
        # The compiled plant may continue past an overflow whose result it does not store.
        if (
            trace.fault
            and trace.fault[1].is_overflow
            and trace.fault[1].position.source.name != "policy"
        ):
            return
        step_count = len(trace.frames) if trace.is_input_rejected else len(case.inputs)
        if not step_count:
            return
        names = [choice.symbol.name for choice in (*problem.start_choices, *problem.inputs)]
        script = np.array(
            [[(case.start | row)[name] for name in names] for row in case.inputs[:step_count]],
            float,
        )
        episode = scoring.run_scripted_episode(
            simulation.build_simulation(problem, monitored_property, use_cache), script
        )
        rows = traces.to_named_rows(problem, episode, problem.trace_columns, len(trace.frames))
        for step, (frame, row) in enumerate(zip(trace.frames, rows, strict=False)):
            for symbol in problem.trace_columns:
                assert_equal(
                    f"`{symbol.name}` at step {step}",
                    to_display_value(frame[symbol], symbol.type),
                    row[symbol.name],
                )
        last_step = episode.step_count
        if trace.violation_steps and (not trace.fault or trace.violation_steps[0] < trace.fault[0]):
            assert_equal(
                "the end status",
                (kernel.VIOLATED, trace.violation_steps[0]),
                (episode.end_status, last_step),
            )
        elif trace.fault:
            assert_equal(
                "the step of the fault",
                trace.fault[0],
                last_step if episode.end_status >= kernel.FAULTED else None,
            )
        elif not trace.is_input_rejected:
            assert_equal(
                "the last step",
                len(trace.frames) - 1,
                last_step if episode.end_status < kernel.FAULTED else None,
            )
            assert_equal("the return", trace.total_reward, episode.total_reward)


def check_controller_interpreter(
    interpreter: ControllerInterpreter, tolerance: float, case: Case
) -> None:
    """An external `interpreter` returns the same actions at every step before the first fault."""
    trace = compute_reference_trace(case, FLOAT64)
    readings = [dict(row) for row in case.inputs[: len(trace.frames)]]
    if not readings:
        return
    try:
        action_rows = [
            dict(row) for row in interpreter(unparse_tree(parse_controller(case.policy)), readings)
        ]
    except Exception as error:
        raise Disagreement(f"the interpreter raised {error!r}") from error
    assert_equal("the number of steps", len(trace.frames), len(action_rows))
    for step, (frame, actions) in enumerate(zip(trace.frames, action_rows, strict=True)):
        for action in case.problem.get_symbols(SymbolKind.ACTION):
            expected, actual = frame[action], actions.get(action.name)
            if not isinstance(actual, Real) or not math.isclose(
                expected, actual, rel_tol=tolerance, abs_tol=tolerance
            ):
                assert_equal(f"`{action.name}` at step {step}", expected, actual)
