"""Evidence indexes a system's state terms, so their order must be the same in every process."""

import progverify
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.typecheck.dispatch import build_problem

SPEC = "state x[6] in [0, 1]\nstep { x' = 0.5*prev(x, 3) }\nproperty p: always sum(x) <= 6"


def test_history_terms_have_same_order_in_every_lowering():
    problem = build_problem(progverify.parse_spec(SPEC), None)
    # These are alive together, so that their terms have different addresses.
    builders = [ObligationBuilder(lower_exact(problem)) for _ in range(8)]
    orders = {
        repr(builder.build_obligation(problem.properties[0]).state_terms) for builder in builders
    }
    assert len(orders) == 1
