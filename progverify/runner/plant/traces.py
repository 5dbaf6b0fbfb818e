"""Decodes a compiled episode to the spec's names and values, and diagnoses its failure."""

from dataclasses import replace

from progverify.check.value_conversion import DisplayValue, from_number, to_display_value
from progverify.domains.floats import FLOAT64
from progverify.errors import InputError
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.ode import STIFF_FLOW_MESSAGE
from progverify.reference.plant.run import PlantRun
from progverify.runner.plant import kernel
from progverify.runner.plant.ode import MAX_SUBSTEPS
from progverify.runner.plant.scoring import PlantEpisode
from progverify.syntax.typed import Flow, PlantProblem, Symbol, SymbolKind


def to_named_rows(
    problem: PlantProblem,
    episode: PlantEpisode,
    symbols: list[Symbol],
    max_steps: int | None = None,
) -> list[dict[str, DisplayValue]]:
    columns = {symbol: problem.displayed_symbols.index(symbol) for symbol in symbols}
    return [
        {
            symbol.name: to_display_value(from_number(row[column], symbol.type), symbol.type)
            for symbol, column in columns.items()
        }
        for row in episode.rows[:max_steps].tolist()
    ]


def format_step(step: int, episode_index: int) -> str:
    return f"at step {step} of episode {episode_index + 1}"


def create_nan_error(input_name: str, step_text: str) -> InputError:
    return InputError(f"the simulator has no finite value {step_text}: `{input_name}` is NaN")


def create_stiffness_error(flow: Flow, step_text: str) -> InputError:
    message = (
        f"the flow is too stiff {step_text}: one period needs more than {MAX_SUBSTEPS:,} substeps"
    )
    hint = "look for a state that diverges, or replace the fastest mode by its steady state"
    return InputError(message, flow.period.syntax.position, hint)


def diagnose_failure(
    problem: PlantProblem, episode: PlantEpisode, episode_index: int
) -> InputError:
    """Return the error for a failed `episode`. The reference semantics locates the fault."""
    step_text = format_step(episode.step_count, episode_index)
    if episode.end_status == kernel.NO_INPUT:
        hint = (
            "`verify` tells whether there are any; "
            "a run samples at random, and misses single points"
        )
        message = f"no inputs that meet the assumptions were found {step_text}"
        if problem.start_conditions and episode.step_count == 0:
            message = f"no start that meets the assumptions was found {step_text}"
            return InputError(message, problem.start_conditions[0].syntax.position, hint)
        return InputError(message, problem.assumptions[0].syntax.position, hint)
    if problem.flow and episode.is_too_stiff:
        return create_stiffness_error(problem.flow, step_text)
    try:
        _replay_episode(problem, episode)
    except EvaluationError as fault:
        # The reference solver's lower limit on work is not the cause of the compiled fault.
        if fault.reason != STIFF_FLOW_MESSAGE:
            return InputError(f"{fault.reason} {step_text}", fault.position)
    return InputError(
        f"the {'simulator' if problem.simulator else 'plant'} has no finite value {step_text}"
    )


def _replay_episode(problem: PlantProblem, episode: PlantEpisode) -> None:
    """Run `episode` in the reference semantics, which raises `EvaluationError` at its fault.

    Only the last period of a flow is integrated. Earlier states are copied from `episode.rows`, so
    the replay cannot drift from it, and its work does not grow with their stiffness.
    """
    choices = [choice.symbol for choice in (*problem.start_choices, *problem.inputs)]
    states, without_equations = [], problem
    if flow := problem.flow:
        states = problem.get_symbols(SymbolKind.STATE)
        lets = tuple(line for line in flow.bindings if line.symbol.kind is SymbolKind.LET)
        without_equations = replace(problem, flow=replace(flow, bindings=lets))
    rows = to_named_rows(problem, episode, [*choices, *states])
    run = PlantRun(problem, rows[0], FLOAT64)
    for step, row in enumerate(rows):
        is_last = step == episode.step_count
        run.problem = problem if is_last else without_equations
        if step:
            run.frames[-1].update({state: row[state.name] for state in states})
        run.set_inputs(row)
        run.read_sensors()
        run.run_policy()
        run.is_done()
        run.advance_step()
        if is_last:
            run.compute_reward()
