"""Compares the step bounds that are proved for every size with enumerated worst cases.

    benchmarks/step_bounds.py [NAME...]

For each program it finds the least polynomial bound on the steps until `solved`, proves it, and
evaluates it at a few sizes, where the longest path of the concrete model gives the true worst case.
"""

import sys
import time

from common import print_table

import progverify
from progverify.check.explicit.components import compute_components
from progverify.check.explicit.exploration import explore_states
from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.paths import compute_longest_durations
from progverify.check.grid.checker import GridChecker
from progverify.prove.grid.methods import check_abstraction, iter_abstractions
from progverify.prove.queries.attempts import derive_claim
from progverify.prove.queries.step_polynomials import iter_step_polynomials
from progverify.prove.reports import EvidenceReport
from progverify.reference.grid.params import build_valuation

SIZES = ((5, 5), (7, 10), (9, 6))
MAX_STATES = 100_000


def format_loop(condition, body):
    return f"WHILE c( {condition} c) w( {body} w)"


def format_minigrid_spec(task, *statements):
    policy = f"policy {{ DEF run m( {' '.join(statements)} m) }}"
    return f"use minigrid.{task}\nparam size in 5..\n{policy}"


WALK = format_loop("front_is_clear", "forward")
FOLLOW_WALL = "left IF c( front_is_clear c) i( forward right i)"
LAVA, DOOR = (f"front_object_type h( {kind} h)" for kind in ("lava", "door"))
RED, BLUE = (f"front_object_color h( {color} h)" for color in ("red", "blue"))
KAREL_NAMES = (
    *(f"found.{x}" for x in ("stair_climber", "top_off", "four_corners", "harvester", "seeder")),
    *(f"examples.{name}" for name in ("stair", "corners", "harvester")),
)
CROSS_LAVA = (
    format_loop(f"not c( {LAVA} c)", "forward IF c( not c( front_is_clear c) c) i( right i)"),
    format_loop(LAVA, "right forward left"),
    f"{WALK} right {WALK}",
)
SWEEP_ROOM = f"REPEAT R=2 r( {WALK} pickup {WALK} left r) " + format_loop(
    "not c( is_carrying_object c)", f"{WALK} pickup left left {WALK} right pickup forward right"
)
UNLOCK_DOOR = SWEEP_ROOM, WALK, format_loop(f"not c( {DOOR} c)", FOLLOW_WALL), "toggle"
MINIGRID_PROGRAMS = {
    "lava_gap": CROSS_LAVA,
    "crossing": (*CROSS_LAVA, f"left left {WALK}"),
    "red_blue_door": (
        WALK,
        format_loop(f"not c( {RED} c)", FOLLOW_WALL),
        f"toggle left left {WALK} right {WALK} left",
        format_loop(f"not c( {BLUE} c)", "left forward right"),
        "toggle",
    ),
    "door_key": (*UNLOCK_DOOR, f"{WALK} right {WALK}"),
    "unlock_pickup": (
        *UNLOCK_DOOR,
        "left left drop left left forward pickup forward left left toggle",
        SWEEP_ROOM,
    ),
}
SPECS = {name: f"use {name}" for name in KAREL_NAMES} | {
    f"minigrid.{task}": format_minigrid_spec(task, *statements)
    for task, statements in MINIGRID_PROGRAMS.items()
}


def build_claim(spec, formula):
    return derive_claim(spec, spec.own_policy(), "bounded", formula, spec.lines[0])


def is_proved(checker):
    return any(
        isinstance(report, EvidenceReport)
        for abstraction in list(iter_abstractions(checker.obligation))[:3]
        for report in check_abstraction(checker, abstraction, MAX_STATES)
    )


def format_comparison(checker, height, width):
    """Return the worst case and the bound at one size. A square world has the size `height`."""
    params = {"height": height, "width": width, "size": height}
    model = checker.explicit_checker.build_model(
        build_valuation(checker.obligation.problem.world, params)
    )
    graph = explore_states(model).graph
    worst_case = compute_longest_durations(graph, compute_components(graph)[1])[ROOT]
    assert worst_case <= model.condition.bound
    return f"{worst_case} / {model.condition.bound}"


def measure_spec(name):
    spec = progverify.parse_spec(SPECS[name])
    start_time = time.process_time()
    bound = next(iter_step_polynomials(build_claim(spec, "eventually solved")))
    search_end_time = time.process_time()
    claim = build_claim(spec, f"eventually solved within {bound} steps")
    checker = GridChecker(claim.problem, claim.prop)
    assert is_proved(checker), name
    seconds = search_end_time - start_time, time.process_time() - search_end_time
    return [name, bound, *(format_comparison(checker, *size) for size in SIZES), *seconds]


def main():
    headings = ["", "bound", *(f"{h}x{w}" for h, w in SIZES), "CPU s to find", "CPU s to prove"]
    rows = [measure_spec(name) for name in sys.argv[1:] or SPECS]
    print_table("Worst case / proved bound", headings, rows)


if __name__ == "__main__":
    main()
