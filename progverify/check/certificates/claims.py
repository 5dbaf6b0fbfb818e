"""What a certificate can state: a property, a probability bound or a probabilistic query."""

from progverify.check.scopes import Assumption, list_assumptions
from progverify.syntax.nodes import QueryKind
from progverify.syntax.statement_printer import format_property, format_query
from progverify.syntax.typed import PlantProblem, ProbabilityBound, Property, Query
from progverify.syntax.typed_world import GridProblem

Claim = Property | ProbabilityBound | Query


def format_claim(claim: Claim) -> str:
    return format_query(claim.syntax) if isinstance(claim, Query) else format_property(claim.syntax)


def list_claim_assumptions(
    problem: PlantProblem | GridProblem, claim: Claim
) -> tuple[Assumption, ...]:
    is_return = isinstance(claim, Query) and claim.kind is QueryKind.EXPECTED_RETURN
    return list_assumptions(problem, is_return)
