"""An episode as a list of debugger events, each with the source offsets that were executed."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from progverify.check.grid.trace_recorder import TraceRecorder
from progverify.check.value_conversion import to_number
from progverify.codegen.routines import isolate_policy
from progverify.domains.floats import FLOAT64
from progverify.reference.expressions import EvaluationError
from progverify.reference.grid.choices import ScriptedChooser
from progverify.reference.grid.params import build_valuation, list_free_params
from progverify.reference.grid.run import GridRun
from progverify.reference.plant.run import PlantRun
from progverify.render.layers import add_layers
from progverify.render.scenes import build_scene
from progverify.results import Step
from progverify.syntax import typed
from progverify.syntax.karel.nodes import ActionCall
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem, Transition

# A longer episode is truncated: the reference interpreter takes a second for this many events.
MAX_DEBUG_EVENTS = 5_000


def _build_event(step: int, mode: str | None, label: str, positions: list[Any]) -> dict[str, Any]:
    return {
        "step": step,
        "mode": mode,
        "words": label,
        "places": [position.offset for position in positions],
    }


def trace_grid_episode(problem: GridProblem, seed: int) -> dict[str, Any]:
    """The first episode of `seed`, with one event per call. It shows the state before the call."""
    from progverify.model.grid.control_flow import ControlFlowGraph
    from progverify.runner.grid import kernel, traces
    from progverify.runner.grid.simulation import GridSimulation

    world, graph = problem.world, ControlFlowGraph(problem.world)
    entry = graph.add_policy(problem.policy)
    horizon = min(MAX_DEBUG_EVENTS, MAX_DEBUG_EVENTS if world.horizon is None else world.horizon)
    simulation = GridSimulation(world, graph, horizon, seed)
    episode = traces.record_episode(problem, simulation, entry, seed, MAX_DEBUG_EVENTS + 1)
    free_param_values = {
        param.symbol.name: to_number(episode.params[param.symbol.name], param.symbol.type)
        for param in list_free_params(world)
    }
    valuation = build_valuation(world, free_param_values)
    assert valuation is not None
    run = GridRun(problem, valuation, ScriptedChooser(episode.choices))
    recorder = TraceRecorder(problem, valuation)
    run.start()
    call_count, events = int(episode.results[kernel.CALLS]), []
    while run.call_count < min(call_count, MAX_DEBUG_EVENTS):
        state_before, step = dict(run.state.values), run.t
        if action := run.execute_call():
            recorder.record_reference_step(state_before, action)
        last_executed = run.last_executed
        mode = run.state.values[problem.mode] if run.transition_table else None
        if isinstance(last_executed, Transition):
            events.append(
                _build_event(
                    step, mode, f"{last_executed.origin} -> {mode}", [last_executed.syntax.position]
                )
            )
        elif last_executed:
            label = (
                last_executed.name
                if isinstance(last_executed, ActionCall)
                else f"test {last_executed.condition.name}"
            )
            events.append(_build_event(step, mode, label, [last_executed.position]))
    recorder.record_reference_step(run.state.values, None)
    outcome = next(
        (name for name in ("solved", "failed", "stuck") if recorder.steps[-1].get(name)), None
    )
    label = outcome or ("end" if run.is_done else "cut off")
    events.append(_build_event(run.t, recorder.steps[-1].get("mode"), label, []))
    scene = build_scene(add_layers(world, recorder.params, recorder.steps))
    return {
        "params": recorder.params,
        "steps": recorder.steps,
        "scene": scene and asdict(scene),
        "moments": events,
    }


def _find_taken_branch(run: PlantRun, value: typed.Expr) -> typed.Expr:
    """The branch that determines `value`, inside the clip that is generated for a mode's action."""
    while True:
        if isinstance(value, typed.If):
            taken_arms = (
                branch
                for condition, branch in value.arms
                if run.evaluate_expression(condition, FLOAT64)
            )
            value = next(taken_arms, value.otherwise)
        elif isinstance(value, typed.Apply) and any(
            argument.syntax is value.syntax for argument in value.arguments[:1]
        ):
            value = value.arguments[0]
        else:
            return value


def _iter_plant_events(
    problem: PlantProblem, params: Step, steps: list[Step]
) -> Iterator[dict[str, Any]]:
    problem = isolate_policy(problem)
    run = PlantRun(problem, {}, FLOAT64)
    # Expressions that the type checker generates for a machine have the machine's own position.
    generated_ids = {
        id(binding.value.syntax)
        for binding in problem.policy.bindings
        if binding.symbol.name == "stuck"
    }
    for step_index, step in enumerate(steps):
        try:
            run.set_inputs(params | step)
            run.run_policy()
        except EvaluationError, KeyError:
            yield _build_event(step_index, step.get("mode"), "fault", [])
            return
        taken_branches = (
            _find_taken_branch(run, binding.value).syntax for binding in problem.policy.bindings
        )
        yield _build_event(
            step_index,
            step.get("mode"),
            "",
            [branch.position for branch in taken_branches if id(branch) not in generated_ids],
        )
        run.advance_step()


def trace_plant_episode(problem: PlantProblem, params: Step, steps: list[Step]) -> dict[str, Any]:
    """One event per step, with the offset of the branch that each binding took."""
    steps = steps[:MAX_DEBUG_EVENTS]
    return {
        "params": params,
        "steps": steps,
        "moments": list(_iter_plant_events(problem, params, steps)),
    }
