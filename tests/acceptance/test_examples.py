"""Each bundled example gets the verdicts that its `# expect` comments give."""

import re

import pytest

import progverify
from progverify.typecheck.loading import find_bundled_specs

EXPECTED = [
    (name, *match)
    for name, path in find_bundled_specs().items()
    for match in re.findall(r"^property (\w+):[^#]*# expect (\w+)", path.read_text(), re.MULTILINE)
]


def test_every_example_property_has_an_expectation():
    # A MiniGrid task has a property and no policy. tests/minigrid_tasks verifies the found ones.
    texts = [
        path.read_text()
        for name, path in find_bundled_specs().items()
        if not name.startswith("minigrid.")
    ]
    assert len(EXPECTED) == sum(len(re.findall("^property", x, re.MULTILINE)) for x in texts) > 20


# The slowest to prove.
SLOW_SPECS = (
    "examples.b1",
    "examples.cart_switched",
    "examples.cartpole_tree",
    "examples.cruise",
    "examples.doors",
    "examples.harvester",
    "examples.minigrid.crossing",
    "examples.minigrid.door_key",
    "examples.minigrid.red_blue_door",
    "examples.minigrid.unlock_pickup",
    "found.harvester",
    "found.inf_door_key",
    "found.mountain_car_continuous",
    "found.seeder",
)


@pytest.mark.parametrize(
    ("spec", "name", "verdict"),
    [pytest.param(*x, marks=[pytest.mark.slow] * (x[0] in SLOW_SPECS)) for x in EXPECTED],
)
def test_example_gets_expected_verdict(spec, name, verdict):
    (result,) = progverify.verify(spec, properties=[name], timeout=300)
    assert result.verdict == verdict, result.scope
    assert bool(result) == (verdict == "proved")
    if verdict == "refuted" and not result.claim.startswith("reachable"):
        assert result.counterexample.steps


def test_counterexample_is_short_and_reports_margin():
    (result,) = progverify.verify("examples.satellite", properties=["tight"])
    last = result.counterexample.steps[-1]
    assert len(result.counterexample.steps) <= 3
    assert result.counterexample.margin == pytest.approx(abs(last["a"]) - 1.25)


SPECS_WITHOUT_POLICY = ("karel", "karel.playground", "minigrid", "torcs")
TASKS = [
    x
    for x in find_bundled_specs()
    if x not in SPECS_WITHOUT_POLICY and not x.startswith(("examples.", "found."))
]


# Each world takes seconds to compile.
SLOW_TASKS = {task for task in TASKS if task.startswith("minigrid.")} - {"minigrid.lava_gap"}


@pytest.mark.parametrize(
    "task", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW_TASKS)) for x in TASKS]
)
def test_bundled_policy_achieves_stated_return(task):
    spec = progverify.load_spec(f"found.{task.removeprefix('karel.')}")
    stated = float(re.search(r"it returns (\S+)\.\n", spec.source.text)[1])
    score = progverify.run(task, spec.own_policy(), episodes=400)
    assert abs(score.mean_return - stated) <= score.std_return / 4 + 1e-3 * abs(stated)
