"""An assertion for test runners that every property is proved."""

from typing import Any

from progverify.api.verification import verify
from progverify.loading import PolicyLike, SpecLike
from progverify.render.text import format_plain_text, format_subject_name
from progverify.results import Results


def assert_proved(spec: SpecLike, policy: PolicyLike | None = None, **settings: Any) -> Results:
    """Verify a spec, and raise `AssertionError` unless every property is proved.

    For use in tests. The error's message shows each refuted or unknown property, with its
    counterexample if it has one. `settings` are the keyword arguments of `verify`, whose results
    are returned. If they include `confidence`, the verdict "likely" passes too.
    """
    __tracebackhide__ = True
    results = verify(spec, policy, **settings)
    if unproved_results := [result for result in results if not result]:
        name = format_subject_name(unproved_results[0])
        heading = f"{name}: {len(unproved_results)} of {len(results)} properties not proved"
        raise AssertionError("\n".join([heading, *map(format_plain_text, unproved_results)]))
    return results
