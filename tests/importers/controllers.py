"""Imports a model for a small spec, and runs the controller in the reference semantics."""

import numpy as np

import progverify
from progverify.reference.plant.run import PlantRun
from progverify.typecheck.dispatch import build_problem

SENSORS = "input a in [-2, 2]\ninput b in [-2, 2]\ninput c in [-2, 2]\n"
NUMBER_SPEC = SENSORS + "action u\naction w default 0\n"
CLASS_SPEC = SENSORS + "action u in 0..9\naction w in 0..9 default 0\n"
ENUM_SPEC = SENSORS + "action u: {left, stay, right}\n"


def sample_rows(count=40, seed=1):
    return np.random.default_rng(seed).uniform(-2, 2, (count, 3))


def import_model(model, spec_text=NUMBER_SPEC, **options):
    return progverify.import_policy(model, progverify.parse_spec(spec_text), **options)


def run_policy(policy, spec_text, rows):
    """The actions for each of `rows`, which has a value for each input of the spec."""
    problem, results = build_problem(progverify.parse_spec(spec_text), policy), []
    names = [choice.symbol.name for choice in problem.inputs]
    for row in rows.tolist() if isinstance(rows, np.ndarray) else rows:
        run = PlantRun(problem, {})
        run.set_inputs(dict(zip(names, row, strict=True)))
        run.read_sensors()
        run.run_policy()
        results.append([run.frames[0][action.symbol] for action in problem.actions])
    return results


def predict_imported(model, rows, spec_text=NUMBER_SPEC, output_count=2, **options):
    policy = import_model(model, spec_text, **options)
    return np.array(run_policy(policy, spec_text, rows))[:, :output_count]
