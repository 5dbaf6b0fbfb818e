"""Machines whose modes are controllers."""

import pytest

import progverify

ROOM = "state x in [18, 22]\naction u in [-1, 1]\nstep { x' = x + 0.5*u }\n"
THERMOSTAT = (
    ROOM
    + """policy {
  mode heat { memory spent = 0; u = 5; spent' = min(spent + 1, 9) }
  mode cool { -1 }
  start -> heat
  heat -> cool when x > 21
  heat -> heat
  cool -> heat when x < 19
  cool -> cool
}"""
)
PARTIAL = ROOM + "policy { mode heat { 1 }\nstart -> heat\nheat -> heat when x < 25 }"
RANDOM = ROOM + "policy { mode a { 1 }\nmode b { -1 }\nstart -> a: 1e-30, b: 1\na -> a\nb -> b }"


def run_trace(text, **options):
    return progverify.run(progverify.parse_spec(text), episodes=1, trace=True, **options).steps


def test_memory_of_inactive_mode_keeps_its_value():
    steps = run_trace(THERMOSTAT.replace("in [18, 22]", "= 20.75"), horizon=7)
    assert [step["mode"] for step in steps] == ["heat", *["cool"] * 5, "heat", "heat"]
    assert [step["heat.spent"] for step in steps] == [0, *[1] * 6, 2]
    assert {step["u"] for step in steps} == {1, -1}


def test_inactive_mode_advances_history_and_raises_no_fault():
    modes = "mode a { 0 }\nmode b { let d = 2*h; let e = 1 / h; u = prev(d, 2) }"
    table = "start -> a\na -> b when h >= 3\na -> a\nb -> b"
    steps = run_trace(f"sensor h = t\naction u\npolicy {{ {modes}\n{table} }}", horizon=4)
    assert [step["u"] for step in steps] == [0, 0, 0, 2, 4]


@pytest.mark.parametrize(
    ("spec", "valid_property", "invalid_property"),
    [
        (THERMOSTAT, "always 18 <= x <= 22.5", "always x <= 22.4"),
        (THERMOSTAT, "always mode == cool implies u == -1", "always spent < 5"),
        (PARTIAL, "always not stuck for 5 steps", "always not stuck"),
        (PARTIAL, "terminates", "always x < 99"),
        (PARTIAL, "eventually stuck", "eventually u == 0"),
        (PARTIAL, "eventually prev(u) == 1 and (u > 5 or stuck)", "eventually stuck and u < 5"),
        (PARTIAL, "eventually x >= 24", "always eventually true"),
        (RANDOM, "reachable mode == a", "always mode == b"),
    ],
)
def test_verify_proves_valid_and_refutes_invalid_machine_property(
    decide, spec, valid_property, invalid_property
):
    assert decide(spec, valid_property).verdict == "proved"
    assert decide(spec, invalid_property).verdict == "refuted"
