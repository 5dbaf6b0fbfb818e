"""Converts a network to a controller, with the original model's predictions for sampled inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.importers.class_selection import build_argmax_selection, build_threshold_selection
from progverify.importers.definitions import Definitions
from progverify.importers.network import (
    Decision,
    Network,
    Vector,
    count_parameters,
    select_elements,
    sort_vectors,
)
from progverify.importers.network_evaluation import evaluate_vector
from progverify.importers.network_printer import NetworkPrinter
from progverify.importers.sampling import compute_sample_count, sample_readings
from progverify.importers.target import ImportTarget, list_discrete_values
from progverify.importers.validation import TIE_TOLERANCE, Conversion, Prediction
from progverify.syntax.nodes import REAL, Expr
from progverify.syntax.typed import Symbol

# The reference semantics applies about this many weights in the time of one expression node.
_WEIGHTS_PER_OPERATION = 30
_CLASSES_HINT = "if the outputs are class scores, give the action's value for each with --classes"


def _interpret_scores(network: Network, target: ImportTarget) -> Network:
    """Append an argmax if the outputs are one score for each class of the first action."""
    if not isinstance(scores := network.output, Vector):
        return network
    classes = target.classes or list_discrete_values(target.resolve_outputs(1)[0])
    if len(classes) == scores.size > 1:
        return replace(
            network,
            output=(Decision(scores),),
            predict=lambda rows: np.argmax(_predict_rows(network, rows), axis=1),
            reference=f"the argmax of {network.reference}",
        )
    if target.classes:
        raise InputError(
            f"--classes has {len(classes)} values, and the model has {scores.size} outputs",
            hint="it applies to a model with one score for each of two or more classes",
        )
    if network.omits_softmax:
        message = "the model's output is a Softmax, which is supported only before an argmax"
        raise InputError(message, hint=_CLASSES_HINT)
    return network


def _predict_rows(network: Network, rows: Array) -> np.ndarray:
    return np.reshape(network.predict(rows), (len(rows), -1))


def _find_ties(decision: Decision, rows: Array, epsilon: float) -> np.ndarray:
    """For each of `rows`, whether the original's rounding error could change `decision`."""
    values, errors = evaluate_vector(decision.scores, rows, epsilon)
    # A softmax or a sigmoid in the original merges scores that differ by a few epsilons.
    errors = errors + 4 * epsilon
    if decision.threshold is not None:
        return abs(values[:, 0] - decision.threshold) <= errors[:, 0]
    return (values + errors >= (values - errors).max(axis=1, keepdims=True)).sum(axis=1) > 1


def _convert_numbers(
    network: Network, output: Vector, target: ImportTarget, printer: NetworkPrinter, rows: Array
) -> tuple[dict[Symbol, Expr], list[Prediction]]:
    if output.size > len(target.actions):
        message = f"the model has {output.size} outputs, and the spec {len(target.actions)} actions"
        raise InputError(message, hint=_CLASSES_HINT)
    actions = target.resolve_outputs(output.size)
    for action in (action for action in actions if action.type != REAL):
        message = f"the model's outputs are real numbers, and `{action.name}` is {action.type}"
        raise InputError(message, hint=_CLASSES_HINT)
    outputs = _predict_rows(network, rows).astype(float)
    errors = evaluate_vector(output, rows, network.epsilon).errors
    if outputs.shape != errors.shape:
        raise InputError(f"{network.reference} gives {outputs.shape[1]} outputs, not {output.size}")
    # Where the original overflows, there is nothing to compare with.
    is_finite = np.isfinite(outputs + errors).all(axis=1)
    columns = (array[is_finite].tolist() for array in (rows, outputs, errors))
    return (
        {action: printer.build_element(output, index) for index, action in enumerate(actions)},
        list(map(Prediction, *columns, strict=True)),
    )


def _build_decision(
    decision: Decision,
    values: Sequence[float],
    action: Symbol,
    printer: NetworkPrinter,
    definitions: Definitions,
) -> Expr:
    scores = decision.scores
    if decision.threshold is not None:
        score = printer.build_element(scores, 0)
        return build_threshold_selection(score, ">", decision.threshold, values, action)
    if decision.prefers_last:
        scores, values = select_elements([scores], range(scores.size)[::-1]), values[::-1]
    return build_argmax_selection(printer.define_vector(scores), values, action, definitions)


def from_network(network: Network, target: ImportTarget) -> Conversion:
    sensors = target.resolve_positional_inputs(network.input.size, network.input_names)
    output = (network := _interpret_scores(network, target)).output
    roots = [output] if isinstance(output, Vector) else [decision.scores for decision in output]
    definitions = Definitions(target)
    printer = NetworkPrinter(roots, sensors, definitions)
    vectors = sort_vectors(roots)
    operation_count = count_parameters(vectors) // _WEIGHTS_PER_OPERATION
    operation_count += sum(vector.size for vector in vectors)
    rows = sample_readings(target, sensors, compute_sample_count(operation_count))
    if isinstance(output, Vector):
        expressions, predictions = _convert_numbers(network, output, target, printer, rows)
    else:
        expressions, columns, tolerances = {}, [], []
        actions, labels = target.resolve_outputs(len(output)), _predict_rows(network, rows).T
        for decision, action, predicted_labels in zip(output, actions, labels, strict=True):
            encode_class = target.build_class_encoder(decision.list_labels(), action)
            values = list(map(encode_class, decision.list_labels()))
            expressions[action] = _build_decision(decision, values, action, printer, definitions)
            columns.append(list(map(encode_class, predicted_labels.tolist())))
            is_tie = _find_ties(decision, rows, network.epsilon)
            tolerances.append(np.where(is_tie, TIE_TOLERANCE, 0.0))
        tables = (rows, np.transpose(columns), np.transpose(tolerances))
        predictions = list(map(Prediction, *(table.tolist() for table in tables), strict=True))
    return Conversion(
        expressions, sensors, predictions, network.reference, definitions.list_statements()
    )
