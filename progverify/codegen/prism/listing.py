"""Writes the states and edges of the explicit-state engine as a PRISM module, for one claim."""

from collections import defaultdict
from functools import reduce

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.exploration import explore_states
from progverify.check.explicit.graph import (
    FAULT,
    RECURRING,
    ROOT,
    SATISFIED,
    UNFINISHED,
    UNMARKED,
    VIOLATED,
    RunCondition,
    StateGraph,
)
from progverify.check.probability_values import iter_models
from progverify.codegen.prism.model import ExportedClaim, PrismModel, format_number
from progverify.domains import exact
from progverify.domains.exact import ExactNumber
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem

# A model checker tests every command in every state, so its time is quadratic in this.
MAX_LISTED_STATES = 50_000


def list_states(problem: PlantProblem | GridProblem, claim: ExportedClaim) -> PrismModel:
    """Raises `EvidenceRejectedError` if the closed loop is not finite, or is too large."""
    model = PrismModel(
        [
            "The states are listed one by one, and a step may be several transitions.",
            f"Nodes 0 to {ROOT - 1} end a run, and node {ROOT} starts it.",
        ]
    )
    graphs: list[tuple[ExactNumber, StateGraph, int]] = []
    node_count, condition = ROOT + 1, RunCondition()
    for weight, explicit_model in iter_models(problem, claim.event, counts_duration=True):
        graph = explore_states(explicit_model, MAX_LISTED_STATES).graph
        graphs.append((weight, graph, node_count - ROOT))
        node_count, condition = node_count + graph.node_count - ROOT, explicit_model.condition
        if node_count > MAX_LISTED_STATES:
            raise EvidenceRejectedError(f"there are more than {MAX_LISTED_STATES:,} states")
    has_unfinished = any(UNFINISHED in graph.labels.marks for _, graph, _ in graphs)
    has_marks = claim.event is not None and (condition.must_recur or has_unfinished)
    model.variables.append((f"node : [0..{node_count - 1}] init {ROOT}", ""))
    model.labels = {"satisfied": f"node={SATISFIED}", "violated": f"node={VIOLATED} | node={FAULT}"}
    sink_update = "true"
    if has_marks:
        model.variables += [
            (f"mark : [0..{UNFINISHED}] init {UNMARKED}", "of the last transition"),
            ("timed : bool init false", "whether the last transition took a step"),
        ]
        model.labels |= {
            "recurring": f"mark={RECURRING}",
            "unfinished": f"mark={UNFINISHED}",
            "stepped": "timed",
        }
        sink_update = f"(mark'={RECURRING})"
    starts = [(format_number(weight), f"(node'={ROOT + shift})") for weight, _, shift in graphs]
    model.commands += [(f"node<{ROOT}", [("1", sink_update)]), (f"node={ROOT}", starts)]
    for _, graph, shift in graphs:
        _add_commands(model, graph, shift, has_marks)
    model.properties[claim.name] = _format_property(claim, condition, has_unfinished)
    return model


def _add_commands(model: PrismModel, graph: StateGraph, shift: int, has_marks: bool) -> None:
    """Add the nodes of `graph` from its root on, with `shift` added to their numbers."""
    labels, offsets = graph.labels, graph.offsets.tolist()
    edges = list(zip(graph.targets.tolist(), graph.label_ids.tolist(), strict=True))
    values = [labels.get_exact_values(label) for label in range(len(labels.marks))]
    for node in range(ROOT, graph.node_count):
        probabilities, expected_reward = defaultdict(list), exact.ZERO
        for target, label in edges[offsets[node] : offsets[node + 1]]:
            update = f"(node'={target if target < ROOT else target + shift})"
            if has_marks:
                is_timed = str(labels.durations[label] > 0).lower()
                update += f" & (mark'={labels.marks[label]}) & (timed'={is_timed})"
            probability, reward = values[label]
            probabilities[update].append(probability)
            expected_reward = exact.add(expected_reward, exact.mul(probability, reward))
        guard = f"node={node + shift}"
        updates = [
            (format_number(reduce(exact.add, parts)), update)
            for update, parts in probabilities.items()
        ]
        model.commands.append((guard, updates))
        if (reward_text := format_number(expected_reward)) != "0":
            model.rewards.append((guard, reward_text))


def _format_property(claim: ExportedClaim, condition: RunCondition, has_unfinished: bool) -> str:
    if claim.event is None:
        return 'R{"return"}=? [ C ]'
    if condition.must_stop:
        return f'{claim.operator} [ F "satisfied" ]'
    parts = ['G !"violated"']
    if condition.must_recur:
        parts.append('G F "recurring"')
    if has_unfinished:
        settles = 'F G !"unfinished"'
        parts.append(settles if condition.must_settle else f'({settles}) | (G F "stepped")')
    path = parts[0] if len(parts) == 1 else " & ".join(f"({part})" for part in parts)
    return f"{claim.operator} [ {path} ]"
