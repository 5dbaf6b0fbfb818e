"""The operations on linear bounds agree with the enumeration of their integer points."""

import math
import random
from itertools import product

from progverify.check.grid.linear_constraints import FeasibilitySolver, infer_bounds, rename_bounds

SINGLE_KEYS = [((atom, 1),) for atom in range(3)]
DIFFERENCE_KEYS = [((a, 1), (b, -1)) for a, b in ((0, 1), (0, 2), (1, 2))]
OTHER_KEYS = [((0, 1), (1, 1)), ((1, 1), (2, -2))]


def generate_bounds(rng, keys):
    bounds = dict.fromkeys(SINGLE_KEYS, (-2, 2))
    for key in rng.sample(keys, 3):
        value = rng.randint(-3, 3)
        bounds[key] = rng.choice([(value, value), (value, math.inf), (-math.inf, value)])
    return bounds


def evaluate_key(key, point):
    return sum(coefficient * point[atom] for atom, coefficient in key)


def list_points(bounds):
    return [
        point
        for point in product(range(-3, 4), repeat=3)
        if all(low <= evaluate_key(key, point) <= high for key, (low, high) in bounds.items())
    ]


def test_feasibility_matches_enumeration():
    rng, solver = random.Random(0), FeasibilitySolver()
    for _ in range(150):
        bounds = generate_bounds(rng, DIFFERENCE_KEYS + OTHER_KEYS)
        expected = bool(list_points(bounds))
        key, interval = bounds.popitem()
        assert solver.is_feasible(bounds, key, *interval) == expected, bounds


def test_inferred_bounds_are_extrema_of_difference_constraints():
    rng, keys = random.Random(0), SINGLE_KEYS + DIFFERENCE_KEYS
    for _ in range(60):
        bounds = generate_bounds(rng, DIFFERENCE_KEYS)
        inferred = infer_bounds(bounds, keys)
        points = list_points(bounds)
        assert points == list_points(inferred)
        for key in keys if points else ():
            values = [evaluate_key(key, point) for point in points]
            assert inferred[key] == (min(values), max(values))


def test_renamed_bounds_have_renamed_points():
    rng = random.Random(0)
    for _ in range(30):
        bounds = generate_bounds(rng, DIFFERENCE_KEYS + OTHER_KEYS)
        renamed = rename_bounds(bounds, {0: (2, 1), 1: (1, 0), 2: (0, 0)})
        assert list_points(renamed) == sorted((z, y, x + 1) for x, y, z in list_points(bounds))
