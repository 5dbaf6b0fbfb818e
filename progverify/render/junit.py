"""Writes verdicts as JUnit XML."""

from collections.abc import Iterable
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from progverify.files import require_output, write_atomically
from progverify.outputs import JUNIT_REPORT, collect_input_paths
from progverify.render.text import escape_unprintable, format_plain_text, format_subject_name
from progverify.results import Result


def _add_element(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: Any
) -> ElementTree.Element:
    """Append a child to `parent`. Control characters are escaped, as XML cannot contain them."""
    child = ElementTree.SubElement(
        parent, tag, {name: escape_unprintable(str(value)) for name, value in attributes.items()}
    )
    child.text = "\n".join(map(escape_unprintable, text.split("\n")))
    return child


def _format_seconds(seconds: float) -> str:
    """Jenkins's JUnit schema allows at most three decimals, and no exponent."""
    return f"{seconds:.3f}"


def write_junit(
    results: Iterable[Result], path: str | PathLike[str], errors: Iterable[object] = ()
) -> None:
    """Write verification results as JUnit XML, with one test case for each property or query.

    Both "refuted" and "unknown" are failures. "likely" passes, and its output has the interval.

    - `results`: the results of `verify` or `verify_many`.
    - `errors`: the errors of the inputs that got no verdict. Each becomes a test case in error.
    """
    results = list(results)
    require_output(Path(path), JUNIT_REPORT, collect_input_paths(results))
    root = ElementTree.Element("testsuites", name="progverify")
    for name, group in groupby(results, format_subject_name):
        suite_results = list(group)
        counts: Any = {
            "tests": len(suite_results),
            "failures": sum(not result for result in suite_results),
            "errors": 0,
        }
        suite_time = _format_seconds(sum(result.seconds for result in suite_results))
        suite = _add_element(root, "testsuite", name=name, time=suite_time, **counts)
        for result in suite_results:
            case_time = _format_seconds(result.seconds)
            case = _add_element(
                suite, "testcase", classname=name, name=result.property, time=case_time
            )
            if result:
                _add_element(case, "system-out", format_plain_text(result))
            else:
                _add_element(
                    case,
                    "failure",
                    format_plain_text(result),
                    type=result.verdict,
                    message=result.scope,
                )
    if texts := list(map(str, errors)):
        suite = _add_element(
            root, "testsuite", name="input", tests=len(texts), failures=0, errors=len(texts)
        )
        for text in texts:
            first_line = text.partition("\n")[0]
            _add_element(
                _add_element(suite, "testcase", classname="input", name=first_line),
                "error",
                text,
                message=first_line,
            )
    ElementTree.indent(root)
    write_atomically(Path(path), ElementTree.tostring(root, "utf-8", xml_declaration=True))
