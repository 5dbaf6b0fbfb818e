"""The selection of the sensors that a synthesized controller may read."""

import pytest

from progverify import parse_policy, parse_spec, synthesize
from progverify.synth.plant.sensors import select_sensors
from progverify.typecheck.plant.problems import check_plant_problem

VARIABLES = "state x in [-1, 1]\ninput gust in [-1, 1]\naction u in [-3, 3]\n"
CLOSED_LOOP = VARIABLES + "step { x' = x + 0.1*(u + gust) }\nreward -x'^2\nhorizon 30\n"


@pytest.mark.parametrize(
    ("spec_text", "policy_text", "expected"),
    [
        (CLOSED_LOOP, "u = 0", ["x"]),
        (VARIABLES + "flow 0.1 { der(x) = u + gust }", "u = 0", ["x"]),
        (CLOSED_LOOP + "sensor x\nsensor gust", "u = 0", ["x", "gust"]),
        (CLOSED_LOOP, "u = prev(gust)", ["x", "gust"]),
        (CLOSED_LOOP, "mode m { u = 0 }\nstart -> m\nm -> m when gust > 0", ["x", "gust"]),
        (VARIABLES + "step { x' = gust }", "u = 0", ["x", "gust"]),
        ("input x in [0, 1]\naction u", "u = 0", ["x"]),
    ],
)
def test_select_sensors_omits_only_disturbances(spec_text, policy_text, expected):
    spec = parse_spec(spec_text)
    sensors = select_sensors(spec, check_plant_problem(spec, parse_policy(policy_text)))
    assert [sensor.name for sensor in sensors] == expected


@pytest.mark.parametrize("sensor_lines", ["", "sensor x\nsensor gust"])
def test_search_reads_a_disturbance_only_if_it_is_a_sensor(sensor_lines):
    result = synthesize(parse_spec(CLOSED_LOOP + sensor_lines), candidates=2_000)
    assert "x" in result.text and ("gust" in result.text) == bool(sensor_lines)
