"""`synthesize` with `minimize` or `maximize`, and its final verdicts."""

import time
from types import SimpleNamespace

import pytest

import progverify
from progverify import InputError, parse_policy, parse_spec, synthesize
from progverify.api import final_verdicts
from progverify.synth.cegis import Search
from progverify.synth.driver import run_search
from progverify.synth.interrupts import capture_interrupts
from progverify.synth.options import Options
from progverify.synth.search import SearchBudget, SearchResult, SynthesisConfig

OPEN_LOOP = """
input x in [0, 1]
action u
param gain = 1
property low: always u <= 0.75
query error: maximum abs(u - x)
query floor: minimum u - x
query widest: largest gain in [1, 2] for low
"""


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ({"minimize": "error"}, 0.25),
        pytest.param({"maximize": "floor"}, -0.25, marks=pytest.mark.slow),
    ],
)
def test_query_is_optimized_subject_to_the_properties(objective, expected):
    result = synthesize(
        parse_spec(OPEN_LOOP), sketch=parse_policy("x + ??"), candidates=1_500, **objective
    )
    assert result and result.verdicts == {"low": "proved"}
    assert [result.query.lower, result.query.upper] == pytest.approx([expected] * 2, rel=0.1)
    assert result.as_dict()["query"]["upper"] == result.query.upper
    assert progverify.recheck(result.query.certificate)


def test_query_on_a_missing_memory_is_an_error_only_as_the_objective(tmp_path):
    (tmp_path / "plant.spec").write_text(OPEN_LOOP)
    (tmp_path / "base.spec").write_text('use "plant.spec"\nquery windup: maximum integral\n')
    (tmp_path / "main.spec").write_text('use "base.spec"\n')
    arguments = {"sketch": parse_policy("??[0, 0.5]*x"), "candidates": 20, "episodes": 1}
    result = synthesize(tmp_path / "main.spec", params={"gain": 2}, **arguments)
    assert result.certified and progverify.recheck(result.results[0].certificate)
    with pytest.raises(InputError, match="`integral`"):
        synthesize(tmp_path / "main.spec", minimize="windup", **arguments)


@pytest.mark.slow
def test_minimize_steps_in_a_plant():
    spec = parse_spec("""
        state x in [0, 1]
        action u in [0, 3]
        step { x' = x + u }
        property slow: always u <= 1.1
        query arrival: maximum steps until x >= 10""")
    assert synthesize(spec, sketch=parse_policy("??"), minimize="arrival").query.upper == 10


@pytest.mark.slow
def test_minimize_in_a_grid_world_tightens_the_bound_to_the_optimum():
    spec = parse_spec("use karel\nquery arrival: maximum steps until col == 5")
    result = synthesize(spec, minimize="arrival", timeout=120)
    assert (result.query.lower, result.query.upper) == (4, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"minimize": "eror"}, "has no query `eror`"),
        ({"minimize": "low"}, "has no query `low`"),
        ({"minimize": "floor"}, "only `maximize` improves it"),
        ({"maximize": "widest"}, "cannot be optimized"),
        ({"minimize": "error", "maximize": "floor"}, "cannot both be given"),
        ({"minimize": "error", "repair": parse_policy("x")}, "`minimize` and `repair`"),
        ({"minimize": "error", "method": "propel"}, "`minimize` and `method`"),
    ],
)
def test_invalid_objective_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        synthesize(parse_spec(OPEN_LOOP), **arguments)


def create_config(*property_names):
    text = "action u\n" + "".join(f"property {name}: always u <= 1\n" for name in property_names)
    return SynthesisConfig(parse_spec(text), ".ctl", 0, 1, Options())


def test_final_verdicts_retry_a_slow_property_with_the_unused_time(monkeypatch):
    budget, required_seconds = SimpleNamespace(remaining_seconds=15.0), {"a": 7, "b": 1, "c": 1}

    def verify_with_simulated_clock(_spec, _policy, properties, timeout, **_):
        seconds = min(required_seconds[properties[0]], timeout)
        budget.remaining_seconds -= seconds
        return [
            SimpleNamespace(verdict="proved" if seconds < timeout else "unknown", seconds=seconds)
        ]

    monkeypatch.setattr(final_verdicts, "verify", verify_with_simulated_clock)
    with capture_interrupts(include_termination=False) as interrupts:
        results = final_verdicts.verify_by_deadline(create_config(*"abc"), None, budget, interrupts)
    assert [result.verdict for result in results] == ["proved"] * 3


@pytest.mark.parametrize(("proved_return", "expected_seconds"), [(None, 20), (1.0, 0)])
def test_time_is_reserved_for_final_verdicts_until_a_proof(proved_return, expected_seconds):
    deadline, reserved_seconds = time.monotonic() + 1_000, []

    class TwoRoundSearch(Search):
        def iter_rounds(self):
            yield None
            reserved_seconds.append(deadline - self.budget.deadline)

        def verify_best(self):
            pass

        def get_result(self):
            return SearchResult(None)

        def get_best_returns(self):
            return 1.0, proved_return

    budget = SearchBudget(deadline)
    with capture_interrupts(include_termination=False) as interrupts:
        run_search(TwoRoundSearch, create_config(*"ab"), budget, 1_000, lambda _: None, interrupts)
    assert reserved_seconds == [pytest.approx(expected_seconds, abs=1e-3)]
    assert budget.deadline == pytest.approx(deadline, abs=1e-3)
