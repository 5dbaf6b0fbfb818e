"""Migrates the JSON of a version 1 certificate to version 2.

Version 1 named evidence by Python classes, and stated its scope and assumptions in English. The
names and sentences below are that format. They never change, whatever the product's wording is.
"""

from typing import Any, cast

from progverify.check.certificates.decoder import decode_dataclass
from progverify.check.certificates.encoder import to_json_value
from progverify.check.certificates.subject import Subject, compute_sha256, restore_subject
from progverify.check.scopes import Ending, Quantifier, Scope, Span, build_scope, list_assumptions
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import PlantProblem, Property
from progverify.typecheck.dispatch import build_problem

JsonObject = dict[str, Any]

# For each class: its tag in version 2, if it has one, and the keys that are renamed.
_V1_CLASSES: dict[str, tuple[str | None, dict[str, str]]] = {
    "Certificate": (None, {}),
    "Subject": (None, {}),
    "SpecFile": (None, {}),
    "PolicyText": (None, {}),
    "Grounds": (None, {}),
    "Choices": ("plant_run", {}),
    "Bounds": ("interval_bounds", {}),
    "AnyStep": ("single_step", {"precisely": "exact_rounding"}),
    "Unrolling": ("bmc", {"precisely": "exact_rounding"}),
    "Induction": ("k_induction", {"precisely": "exact_rounding"}),
    "Polytope": ("invariant_polytope", {}),
    "Facet": (None, {}),
    "Flowpipe": ("flowpipe", {"first": "initial", "back": "recurrent"}),
    "Pipe": (None, {"cuts": "splits"}),
    "PeakBound": ("peak_to_peak_bound", {}),
    "CellFixpoint": ("cell_fixpoint", {"cells": "max_cells"}),
    "Draws": ("grid_run", {}),
    "Listing": ("explicit_state", {}),
    "Abstraction": (
        "abstraction",
        {"reach": "value_bound", "lists_cells": "concrete_grids", "forgets": "forgets_cells"},
    ),
}
# These keys map a user's names to values, and `class` can be one of those names.
_USER_MAPPING_KEYS = {("SpecFile", "uses"), ("Draws", "params"), ("Choices", "start")}
_USER_MAPPING_KEYS |= {("Choices", "inputs")}
_V1_ASSUMPTION_TEXTS = {
    "exact_plant": "The plant and the property are exact mathematics; a literal denotes its"
    " nearest float64.",
    "float64_policy": "The policy computes in float64: each reading and each operation is rounded"
    " to nearest, from left to right, with nothing fused.",
    "library_functions_4_ulp": "In the policy, exp, log, tanh, sin, cos, tan, atan and atan2 keep"
    " to their ranges, and are off by at most 4 units in the last place.",
    "limits_rounded_inwards": "An action's limits are rounded inwards to float64.",
    "exact_flow": "The states follow the flow's exact solution; actions and inputs are held"
    " between steps.",
    "simulator_readings_in_range": "The simulator's readings stay in the ranges of the spec's"
    " inputs.",
    "exact_world": "All numbers are exact.",
    "budget_ignored": "The budget and the payments are ignored.",
}
_V1_SPAN_TEXTS = {
    Span.ALL_STEPS: "every step",
    Span.STEPS_TO_BOUND: "steps 0 to {}",
    Span.ALL_RUNS: "every run",
    Span.ALL_RUNS_BY_BOUND: "every run, by step {}",
    Span.ALL_RUNS_AT_BOUND: "every run, at step {}",
    Span.ALMOST_ALL_RUNS: "every run",
}


def migrate_certificate(original: JsonObject) -> JsonObject:
    """Convert `original` to version 2. Raises `ValueError` or `InputError` if it is malformed.

    A scope or a list of assumptions that differs from the one that version 1 derives is left empty,
    so that the certificate is rejected.
    """
    try:
        data = _convert_classes(original)
        v1_evidence = data.pop("grounds")
        items, start = list(v1_evidence.pop("evidence")), v1_evidence.pop("start", None)
        subject = decode_dataclass(Subject, data["subject"] | {"sha256": ""})
        stated_scope, stated_assumptions = data["scope"], data["assumptions"]
        if v1_evidence or "evidence" in data or not isinstance(stated_scope, str):
            raise ValueError("it has an unknown field, or its scope is not a string")
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"it does not have the fields of version 1: {error!r}") from None
    spec, policy = restore_subject(subject)
    problem = build_problem(spec, policy)
    data["subject"]["sha256"] = compute_sha256(spec, subject.policy)
    data |= {"scope": None, "assumptions": [], "evidence": []}
    prop = next((prop for prop in problem.properties if prop.name == data.get("property")), None)
    if prop is None:
        return data

    span = Span.EXAMPLE if prop.operator is TemporalOperator.REACHABLE else Span.from_property(prop)
    main_kind = "property"
    is_grid = not isinstance(problem, PlantProblem)
    if is_grid and span is Span.STEPS_TO_BOUND and stated_scope.startswith("every step"):
        span, main_kind = Span.ALL_STEPS, "unbounded_property"
    scope = build_scope(problem, prop, span)
    if _matches_v1_scope_text(stated_scope, scope):
        data["scope"] = to_json_value(scope)
    tags = [str(assumption) for assumption in list_assumptions(problem)]
    sentences = [_V1_ASSUMPTION_TEXTS[name] for name in tags]
    if stated_assumptions == sentences + [
        f"The spec assumes `{condition}`." for condition in scope.conditions
    ]:
        data["assumptions"] = tags

    tagged = [(main_kind, item) for item in items[:1]]
    if isinstance(problem, PlantProblem) and span is Span.EXAMPLE:
        tagged += _tag_reachability_evidence(problem, prop, items[1:])
    else:
        tagged += [("definedness", item) for item in items[1:]]
        if isinstance(problem, PlantProblem) and problem.assumptions:
            tagged.append(("feasibility", {"type": "feasible_start", "start": start}))
    data["evidence"] = [{"obligation": kind, "evidence": item} for kind, item in tagged]
    return data


def _convert_classes(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_classes(item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    name = value["class"]
    tag, renamed = _V1_CLASSES[name]
    result = {"type": tag} if tag else {}
    for key, item in cast(JsonObject, value).items():
        if key in result or key in renamed.values():
            raise ValueError(f"`{name}` has no field `{key}`")
        if key != "class":
            is_mapping = (name, key) in _USER_MAPPING_KEYS
            result[renamed.get(key, key)] = item if is_mapping else _convert_classes(item)
    return result


def _tag_reachability_evidence(
    problem: PlantProblem, prop: Property, items: list[JsonObject]
) -> list[tuple[str, JsonObject]]:
    """Version 1 also ruled out every fault up to the example's length, in an item of its own.

    Of that only the initial values are still an obligation, which one solver query decides.
    """
    from progverify.model.plant.lowering import lower_exact
    from progverify.model.plant.obligations import ObligationBuilder

    builder = ObligationBuilder(lower_exact(problem))
    tagged: list[tuple[str, JsonObject]] = []
    if builder.build_initial_definedness().violation is not builder.terms.false:
        tagged.append(("initial_definedness", {"type": "bmc", "depth": 0}))
    if builder.build_definedness(prop).violation is not builder.terms.false:
        tagged += [("definedness", item) for item in items[-1:]]
    return tagged


def _matches_v1_scope_text(stated: str, scope: Scope) -> bool:
    if scope.span is Span.EXAMPLE:
        return stated.removeprefix("on the run shown, the condition holds at step ").isdecimal()
    parts = [_V1_SPAN_TEXTS[scope.span].format(scope.bound)]
    if Quantifier.WORLDS in scope.quantifiers:
        if scope.span is Span.ALMOST_ALL_RUNS:
            parts.append("with probability 1")
        parts.append("every world and draw")
        for param in scope.params:
            upper = "up" if param.high is None else f"to {int(param.high)}"
            bounds = f" from {int(param.low)} {upper}" if param.type_name == "int" else ""
            parts.append(f"every `{param.name}`{bounds}")
        suffix = " that the assumptions allow" if scope.conditions else ""
        if scope.ending:
            suffix += "; a run ends with its policy or its task"
        return stated == ", ".join(parts) + suffix
    if Quantifier.STARTS in scope.quantifiers:
        parts.append("every start in the box")
    for param in scope.params:
        integer_prefix = "whole " if param.type_name == "int" else ""
        parts.append(f"every {integer_prefix}value of `{param.name}`")
    allowed = "allowed " if scope.conditions else ""
    if Quantifier.INPUTS in scope.quantifiers:
        parts.append(f"every {allowed}input")
    if Quantifier.READINGS in scope.quantifiers:
        parts.append(f"every {allowed}reading in its range")
    suffix = "; a run may end early by `done`" if scope.ending is Ending.DONE else ""
    return stated == ", ".join(parts) + suffix
