"""Selects the claims and the translation of a closed loop, and writes its PRISM text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from progverify.check.certificates.subject import Subject
from progverify.check.errors import EvidenceRejectedError
from progverify.codegen.prism import UntranslatableError
from progverify.codegen.prism.listing import list_states
from progverify.codegen.prism.model import ExportedClaim, NameTable, PrismModel, format_number
from progverify.codegen.prism.observations import ObservedPlant
from progverify.codegen.prism.symbolic import SymbolicTranslator
from progverify.domains.exact import approximate_float, to_exact
from progverify.errors import InputError, suggest_name
from progverify.model.plant.finite import NotFiniteError
from progverify.syntax.nodes import QueryKind, TemporalOperator
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem
from progverify.templates import get_template_environment
from progverify.version import __version__

Problem = PlantProblem | GridProblem


def _iter_claims(problem: Problem) -> Iterator[ExportedClaim]:
    for query in problem.queries:
        if query.kind.is_probabilistic:
            yield ExportedClaim(query.name, query.event)
    for bound in problem.probability_bounds:
        nearest = approximate_float(bound.threshold)
        is_float = to_exact(nearest) == bound.threshold
        threshold = repr(nearest) if is_float else format_number(bound.threshold)
        yield ExportedClaim(bound.name, bound.event, f"P{bound.comparison}{threshold}")
    for prop in problem.properties:
        if prop.operator is TemporalOperator.REACHABLE:
            # The obligation of `reachable` does not distinguish the goal from a fault.
            event = replace(prop, operator=TemporalOperator.EVENTUALLY)
            yield ExportedClaim(prop.name, event, "P>0")
        else:
            yield ExportedClaim(prop.name, prop)


def _select_claims(problem: Problem, name: str | None) -> list[ExportedClaim]:
    claims = list(_iter_claims(problem))
    if name is None:
        has_reward = isinstance(problem, GridProblem) or problem.reward is not None
        has_query = any(query.kind is QueryKind.EXPECTED_RETURN for query in problem.queries)
        return claims + [ExportedClaim("expected return", None)] * (has_reward and not has_query)
    if selected := [claim for claim in claims if claim.name == name]:
        return selected
    if any(query.name == name for query in problem.queries):
        raise InputError(f"PRISM has no property for the query `{name}`")
    hint = suggest_name(name, [claim.name for claim in claims])
    raise InputError(f"the spec has no property `{name}`", hint=hint)


def _translate_plant(
    problem: PlantProblem, claims: Sequence[ExportedClaim], is_sliced: bool
) -> PrismModel:
    """Keep every state variable if that is possible, so that users can write other properties."""
    if not is_sliced:
        try:
            return SymbolicTranslator(ObservedPlant(problem, claims, True)).build_model()
        except NotFiniteError, UntranslatableError:
            if not claims:
                raise
    return SymbolicTranslator(ObservedPlant(problem, claims, False)).build_model()


def build_prism_model(problem: Problem, claim_name: str | None = None) -> PrismModel:
    """Raises `InputError` unless the closed loop is finite."""
    claims, notes = _select_claims(problem, claim_name), []
    hint = "`run` samples any spec, and `verify` gives it statistical intervals"
    if isinstance(problem, PlantProblem):
        try:
            return _translate_plant(problem, claims, is_sliced=claim_name is not None)
        except NotFiniteError as error:
            if len(claims) > 1:
                hint = "`--property NAME` exports only what one property or query depends on"
            raise InputError(f"the closed loop is not finite: {error}", hint=hint) from None
        except UntranslatableError as error:
            if not claims:
                raise InputError(f"the plant cannot be written in PRISM: {error}") from None
            notes.append(f"The plant has no exact translation: {json.dumps(str(error))}.")
    if len(claims) > 1:
        notes.append("It is for one property or query. Select another with --property.")
    try:
        model = list_states(problem, claims[0])
    except EvidenceRejectedError as rejection:
        message = f"the states for `{claims[0].name}` cannot be listed: {rejection}"
        raise InputError(message, hint=hint) from None
    model.notes += notes
    return model


def format_prism_file(model: PrismModel, subject: Subject | None, is_properties_file: bool) -> str:
    """Return the model, with its properties as comments, or else only the properties."""
    templates = get_template_environment("progverify.codegen")
    templates.filters["quoted"] = json.dumps
    names = NameTable()
    return templates.get_template("model.prism.jinja").render(
        model=model,
        properties={names.create_name(name): text for name, text in model.properties.items()},
        subject=subject,
        is_properties_file=is_properties_file,
        version=__version__,
    )
