"""The proved bound on the query that a search optimizes, for one candidate."""

from progverify.prove.queries.answers import QueryAnswer, answer_query
from progverify.syntax.nodes import QueryKind
from progverify.syntax.parser import PolicyTree
from progverify.synth.search import QUERY_TOLERANCE, SearchBudget, SynthesisConfig
from progverify.transforms.reparse import reparse_policy

_QUERY_TIMEOUT = 6.0


def compute_proved_cost(
    config: SynthesisConfig, budget: SearchBudget, tree: PolicyTree
) -> tuple[float, QueryAnswer]:
    """Return the proved bound, negated for a `minimum` so that less is better, and the answer.

    The cost is infinite if no bound is proved. Raises `TimeoutError` if `budget` has run out.
    """
    assert config.query is not None
    if (timeout := min(_QUERY_TIMEOUT, budget.remaining_seconds)) <= 0:
        raise TimeoutError
    answer = answer_query(
        config.spec,
        reparse_policy(tree),
        config.query.name,
        timeout,
        QUERY_TOLERANCE,
        seed=config.seed,
        core_count=config.core_count,
    )
    if answer.counterexample:
        return float("inf"), answer
    return -answer.lower if config.query.kind is QueryKind.MINIMUM else answer.upper, answer
