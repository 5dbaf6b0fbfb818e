"""Whatever a file holds, reading it gives a result or an `InputError`."""

import json
import re
from contextlib import suppress
from functools import cache
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import progverify
from progverify.files import SPEC_DIRECTORY
from progverify.synth.demonstrations import read_demos
from progverify.synth.plant.imitation import ImitationProblem
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.plant.problems import check_environment
from tests.paths import DATA_DIRECTORY

PLANT = "input x in [-1, 1]\ninput v in [-1, 1]\ninput gear: {low, middle, high}\naction u\n"
UNUSUAL_TOKENS = [
    "",
    "\n",
    "\0",
    "1e999",
    "-1",
    "0",
    "9" * 30,
    "null",
    "[]",
    "{}",
    '"',
    "é",
    "??",
    "t",
    "'",
]
TREES = json.loads((DATA_DIRECTORY / "dtcontrol.json").read_text())


def read_spec(path):
    spec = progverify.load_spec(path)
    progverify.format_file(path)
    build_problem(spec, spec.own_policy())


def read_policy(path):
    policy = progverify.load_policy(path)
    progverify.format_file(path)
    for spec in (load_plant(), progverify.load_spec("karel.harvester")):
        with suppress(progverify.InputError):
            progverify.export(spec, policy, to="c")


def read_demonstrations(path):
    problem = check_environment(load_plant())
    ImitationProblem(load_plant(), problem, list(problem.observed_symbols), read_demos([path]))


@cache
def load_plant():
    return progverify.parse_spec(PLANT)


def read_bundled_specs(*names):
    return [(SPEC_DIRECTORY / f"{x}.spec").read_text() for x in names]


READERS = {
    "plant.spec": (
        read_spec,
        read_bundled_specs("examples/servo", "examples/cart_switched", "parking"),
    ),
    "world.spec": (
        read_spec,
        read_bundled_specs("examples/harvester", "karel/door_key", "karel/snake"),
    ),
    "a.ctl": (
        read_policy,
        [
            "def f(a) = a^2 / 3\nmemory m = 0\nlet e = prev(x, 2)\nm' = clip(m + e, -1, 1)\n"
            "u = if gear == low and v > 0 then PID(x, 0, 1, 2, 3) else f(m)"
        ],
    ),
    "a.karel": (
        read_policy,
        [
            "DEF run m( REPEAT R=3 r( IFELSE c( not c( frontIsClear c) c) i( turnLeft i) "
            "ELSE e( move e) r) m)",
            "DEF run()\n  WHILE markersPresent\n    pickMarker\n    move\n",
        ],
    ),
    "a.machine": (
        read_policy,
        [
            "fuel 9\nmode a { DEF run m( move m) }\nstart -> a\na -> a: 0.5, stop: 1/2",
            "mode a { u = x }\nmode b { u = 1 }\nstart -> a | b\na -> b when v > 0\nb -> stop",
        ],
    ),
    "gains.csv": (
        lambda path: progverify.import_policy(path, load_plant()),
        ["x,v,gear\n1,2.5,3\n", "[1 2 3]"],
    ),
    "tree.json": (
        lambda path: progverify.import_policy(path, load_plant()),
        [json.dumps(x["tree"]) for x in TREES.values()],
    ),
    "demos.csv": (read_demonstrations, ["t,x,v,gear,u\n0,0.5,1,low,2\n1,0.25,0,high,-1\n"]),
    "demos.json": (
        read_demonstrations,
        ['{"params": {}, "steps": [{"x": 0.5, "v": 1, "gear": "low", "u": 2}]}'],
    ),
}


@st.composite
def mutate_samples(draw, samples):
    """A sample with a few of its tokens changed, or any text at all."""
    if draw(st.integers(0, 9)) == 0:
        return draw(st.text())
    text = re.sub(r"# .*", "", draw(st.sampled_from(samples)))
    tokens, rng = re.findall(r"[\w.]+|\s+|.", text), Random(draw(st.integers()))
    for _ in range(rng.choice((1, 1, 2, 3))):
        index, replacements = (
            rng.randrange(len(tokens)),
            rng.choice((tokens, tokens, UNUSUAL_TOKENS)),
        )
        tokens[index : index + rng.choice((0, 1, 1, 1, 3))] = [rng.choice(replacements)]
    return "".join(tokens)


@pytest.mark.parametrize("name", READERS)
def test_malformed_file_gives_result_or_input_error(name, tmp_path):
    read, samples = READERS[name]

    @settings(max_examples=settings.default.max_examples // 2)
    @given(mutate_samples(samples))
    def check(text):
        (tmp_path / name).write_text(text)
        try:
            read(tmp_path / name)
        except progverify.InputError as error:
            assert "error: " in str(error)

    check()
