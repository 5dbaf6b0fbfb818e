"""Dispatches a spec and its policy to the type checker for plants or for grid worlds."""

from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.loading import Policy, Spec


def build_problem(spec: Spec, policy: Policy | None) -> PlantProblem | GridProblem:
    if spec.is_grid:
        from progverify.typecheck.grid.problems import check_grid_problem

        return check_grid_problem(spec, policy)
    from progverify.typecheck.plant.problems import check_plant_problem

    return check_plant_problem(spec, policy)
