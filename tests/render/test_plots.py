"""The lines, labels and data of the figures that `verify` results are plotted as."""

from math import nan

import numpy as np
import pytest

import progverify
from progverify.check.certificates.subject import restore_problem
from progverify.render.chart_data import build_chart
from progverify.render.plots import build_results_figure
from tests.render.svg import read_svg_labels

PLANT_SPEC = "state x in [0, 1]\naction u\nstep { x' = x + u }\npolicy { 1 - 0.5*x }"


def get_chart(result):
    return build_chart(restore_problem(result.subject)[0], result)


def get_axes(result):
    (axes,) = build_results_figure([result]).subfigs[0].axes
    return axes


def get_legend_labels(axes):
    legend = axes.get_legend()
    return [text.get_text() for text in legend.get_texts()] if legend else []


def test_plot_draws_a_counterexample_and_its_thresholds(decide):
    result = decide(PLANT_SPEC, "always abs(2*x) < 3.9")
    (series,) = get_chart(result).series
    assert (series.name, series.thresholds) == ("2*x", [-3.9, 3.9])
    assert series.bounds[:, 0].tolist() == [2 * step["x"] for step in result.counterexample.steps]

    axes = get_axes(result)
    trace, *thresholds = axes.lines
    assert trace.get_xydata().tolist() == [
        [t, 2 * step["x"]] for t, step in enumerate(result.counterexample.steps)
    ]
    assert [list(line.get_ydata()) for line in thresholds] == [[-3.9, -3.9], [3.9, 3.9]]
    assert axes.get_title("left") == "refuted p: always abs(2*x) < 3.9"
    assert axes.get_xlabel() == "step (bounds are dashed)\na counterexample"
    assert get_legend_labels(axes) == ["2*x"]


def test_chart_bounds_contain_simulated_episodes():
    (result,) = progverify.verify("examples.servo", properties=["settles"])
    chart = get_chart(result)
    assert (chart.caption, chart.marked_steps) == ("the proof's enclosure of every run", [100, 300])
    low, high = chart.series[0].bounds.T
    assert np.abs(chart.series[0].bounds[100:]).max() <= 0.1
    for seed in range(5):
        run = progverify.run("examples.servo", episodes=1, horizon=300, trace=True, seed=seed)
        x = np.array([step["x"] for step in run.steps])
        assert ((low <= x) & (x <= high)).all()

    axes = get_axes(result)
    upper_line, lower_line = axes.lines[:2]
    assert np.array_equal(upper_line.get_ydata(), high)
    assert np.array_equal(lower_line.get_ydata(), low)
    assert [line.get_xdata()[0] for line in axes.lines if line.get_linestyle() == ":"] == [100, 300]
    assert axes.get_xlabel().endswith(chart.caption)


@pytest.mark.parametrize(
    ("claim", "caption", "expected_bounds"),
    [
        ("always abs(x - prev(x)) <= 0.1", "cut to the proved bounds", [-0.1, 0.1]),
        ("always x <= 0.25 or x > 0.125", "not a proof", [0, 1]),
        ("always 0.5 > x implies x < 0.75", "not a proof", [0, 1]),
    ],
)
def test_chart_is_clipped_only_to_unconditional_bounds(decide, claim, caption, expected_bounds):
    chart = get_chart(decide("input x in [0, 1]\nassume abs(x - prev(x)) <= 0.1", claim))
    assert caption in chart.caption
    assert chart.series[0].bounds[-1].tolist() == pytest.approx(expected_bounds, abs=1e-12)


@pytest.mark.parametrize(
    ("spec", "claim", "expected_labels", "expected_thresholds", "expected_values"),
    [
        (PLANT_SPEC, "always true", ["true"], [], [1, 1, 1]),
        (PLANT_SPEC, "reachable x > 5", ["x"], [5], [1, 1.5, 1.75]),
        (PLANT_SPEC, "reachable x > u + 1", ["x", "u + 1"], [], None),
        (PLANT_SPEC + "\ndone when x > 1.5", "terminates", ["x"], [1.5], [1, 1.5, 1.75]),
        ("state on = false\nstep { on' = not on }", "always eventually on", ["on"], [], [0, 1, 0]),
        ("state x = 0\naction u\npolicy { 1 / x }", "always u < 1", ["u"], [1], [nan]),
        ("state x in [1, 2]\nstep { x' = x*1e200 }", "always x < 1.7e308", ["x"], [], None),
        (
            "state x in [0, 1]\nflow 0.1 { der(x) = -x }",
            "always x < 2",
            ["x"],
            [2],
            [1, 0.905, 0.819],
        ),
        ("param n in 1..\nstate x = n", "always x > 0", ["x"], [0], []),
    ],
)
def test_write_plot_draws_edge_case_properties(
    decide,
    tmp_path,
    saved_figures,
    spec,
    claim,
    expected_labels,
    expected_thresholds,
    expected_values,
):
    """`expected_values` start the first line. They are None if the line is a witness's `x`."""
    result = decide(spec, claim)
    progverify.write_plot([result], tmp_path / "a.svg")
    assert "<svg" in (tmp_path / "a.svg").read_text()
    (axes,) = saved_figures[0].axes
    assert axes.get_title("left") == f"{result.verdict} p: {claim}"
    assert get_legend_labels(axes) == expected_labels
    thresholds = [line.get_ydata()[0] for line in axes.lines if line.get_linestyle() == "--"]
    assert thresholds == expected_thresholds
    if expected_values is None:
        values = [step["x"] for step in (result.counterexample or result.example).steps[:3]]
        # A value that overflows leaves a gap.
        expected_values = [value if abs(value) < 1e300 else nan for value in values]
    assert list(axes.lines[0].get_ydata()[:3]) == pytest.approx(
        expected_values, abs=1e-3, nan_ok=True
    )


def test_figure_has_a_row_per_spec_and_draws_the_grid_path():
    results = progverify.verify("examples.satellite") + progverify.verify("examples.top_off")
    plant, world = build_results_figure(results).subfigs
    assert (len(plant.axes), len(world.axes)) == (2, 3)
    assert "nothing to draw" in world.axes[0].texts[0].get_text()
    path = [[step["col"], step["row"]] for step in results[-1].counterexample.steps]
    assert path in [line.get_xydata().tolist() for line in world.axes[2].lines]


def test_verify_plot_selects_the_format_by_suffix(command, tmp_path):
    files = {"$a_$.spec": PLANT_SPEC + "\nproperty p: always x < 3"}
    for name, start in (("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")):
        assert command("verify", *files, "--plot", name, files=files).returncode == 0
        assert (tmp_path / name).read_bytes().startswith(start)
    assert command("verify", *files, "--plot", "a.svg").returncode == 0
    assert {"$a_$.spec", "proved p: always x < 3", "x"} <= read_svg_labels(tmp_path / "a.svg")
    rejected = command("verify", *files, "--plot", "a.txt")
    assert (rejected.returncode, rejected.stdout) == (2, "")
    assert command("verify", *files, "--plot", "gone/a.svg").returncode == 2
