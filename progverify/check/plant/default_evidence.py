"""Default witness runs for the vacuity checks of a version 1 certificate, which stored none."""

from collections.abc import Iterator
from itertools import islice, product

from progverify.check.evidence import PlantChoices
from progverify.check.plant.checker import PlantChecker
from progverify.domains.exact import to_exact
from progverify.model.sampling_ranges import compute_sampling_bounds

_CORNER_COUNT = 16
_RUN_LENGTH = 2_000


def iter_plant_witnesses(checker: PlantChecker) -> Iterator[PlantChoices]:
    """Runs from the center and the corners of the ranges, with constant inputs."""
    problem = checker.obligation.system.problem
    choices = [*problem.start_choices, *problem.inputs]
    bounds = [compute_sampling_bounds(choice) for choice in choices]
    center = [
        low / 2 + high / 2 if choice.symbol.type.name == "real" else low
        for choice, (low, high) in zip(choices, bounds, strict=True)
    ]
    corners = list(islice(product(*bounds), _CORNER_COUNT // 2))
    corners += islice(product(*(pair[::-1] for pair in bounds)), _CORNER_COUNT // 2)
    for point in dict.fromkeys([tuple(center), *corners]):
        values = {
            choice.symbol.name: to_exact(value)
            for choice, value in zip(choices, point, strict=True)
        }
        yield PlantChoices(values, (values,) * _RUN_LENGTH)
