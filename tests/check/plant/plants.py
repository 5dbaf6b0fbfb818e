import progverify
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.prove.reports import EvidenceReport
from progverify.typecheck.plant.problems import check_plant_problem

# x is at most 2 after a step. Reach sets show that only if n is known and the range of k is narrow.
SPLIT_PLANT = """
param k in [0, 1]
state n: int in [-3, 3]
state x = 0
step { x' = sin(6*k)^2 + cos(6*k)^2 + mod(n*n, 4) }
"""


def create_checker(plant, claim):
    spec = progverify.parse_spec(f"{plant}\nproperty p: {claim}")
    problem = check_plant_problem(spec, spec.own_policy())
    rules = PlantProofRules(ObligationBuilder(lower_exact(problem)), problem.properties[0])
    return rules.build_main_goal().checkers[0]


def find_proof(method, plant, claim):
    """The evidence that one proof method finds, in this process."""
    reports = method(create_checker(plant, claim), 0)
    return next(report for report in reports if isinstance(report, EvidenceReport)).checked.evidence
