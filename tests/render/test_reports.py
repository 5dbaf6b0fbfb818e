import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import progverify

SPEC = """\
# </pre><script>alert(1)</script> \x1b[0m
input p in [-1, 1]
action u
assume p != 0.25
policy { p }
property small: always u <= 1
property tiny: always u < 0.5
"""
# The property is true, and no method can prove it.
UNDECIDED_SPEC = """
state x in [0, 1]
step { x' = x }
property identity: always sin(x)^2 + cos(x)^2 <= 1 for 1 steps
"""


def test_html_and_junit_reports_list_every_verdict_and_input_error(command, tmp_path):
    files = {"<b>&.spec": SPEC, "bad.spec": "state \x01"}
    names = *files, "examples.shuttle_missing_row"
    process = command("verify", *names, "--report", "r.html", "--junit", "j.xml", files=files)
    page, suites = (tmp_path / "r.html").read_text(), ElementTree.parse(tmp_path / "j.xml")
    assert process.returncode == 2
    assert "<script" not in page and "<b>&" not in page and "&lt;b&gt;&amp;.spec" in page
    assert "The spec assumes `p != 0.25`" in page and "bad.spec:1:7" in page
    links = re.findall(r'(?:src|href)="(.{1,22})', page)
    assert (
        all(link.startswith(("data:image/png", "#")) for link in links) and page.count("<img") >= 3
    )
    cases = {case.get("name"): case[0] for case in suites.iter("testcase")}
    assert cases["small"].tag == "system-out" and cases["tiny"].get("type") == "refuted"
    assert [suite.get("errors") for suite in suites.iter("testsuite")] == ["0", "0", "1"]


def test_junit_names_overridden_params_and_is_rewritten_after_an_error(command, tmp_path):
    files = {"a.spec": "param k = 5\naction u in [0, k]\npolicy { 9 }\nproperty p: always u <= 1"}
    command("verify", "a.spec", "--param", "k=1", "--junit", "j.xml", files=files)
    assert 'classname="a.spec --param k=1"' in (tmp_path / "j.xml").read_text()
    assert command("verify", "a.spec", "--param", "k", "--junit", "j.xml").returncode == 2
    assert [case[0].tag for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")] == [
        "error"
    ]


def test_verify_rejects_an_invalid_report_path_before_verifying(command):
    for option in (("--report", "r.spec"), ("--junit", "nowhere/j.xml")):
        process = command("verify", "examples.servo", *option)
        assert process.returncode == 2 and not process.stdout


def test_assert_proved_shows_the_counterexample_and_fails_on_unknown():
    spec = progverify.parse_spec(SPEC)
    assert len(progverify.assert_proved(spec, properties=["small"])) == 1
    with pytest.raises(AssertionError, match=r"(?s)1 of 2 .*refuted  tiny.* p +u\n"):
        progverify.assert_proved(spec)
    with pytest.raises(AssertionError, match="unknown"):
        progverify.assert_proved(progverify.parse_spec(UNDECIDED_SPEC), timeout=0.001)


def test_repr_html_renders_each_result_type():
    results = progverify.verify(progverify.parse_spec(SPEC, "<i>"))
    assert results._repr_html_().count("<img") == 1 and "<i>" not in results._repr_html_()
    assert "proved" in results[0]._repr_html_()
    assert "holds" in progverify.recheck(results[0].certificate)._repr_html_()
    assert "over 3 episodes" in progverify.run("examples.servo", episodes=3)._repr_html_()


def test_junit_times_have_three_decimals(tmp_path):
    small, tiny = progverify.verify(progverify.parse_spec(SPEC))
    results = replace(small, seconds=1.2346), replace(tiny, seconds=1e-05)
    progverify.write_junit(results, tmp_path / "j.xml")
    elements = ElementTree.parse(tmp_path / "j.xml").iterfind(".//*[@time]")
    assert [element.get("time") for element in elements] == ["1.235", "1.235", "0.000"]
