"""Evidence against vacuity does not carry over to a similar property that is vacuous."""

import json

import pytest

import progverify
from progverify import Certificate
from progverify.check.certificates.subject import compute_sha256

TERMINATING = "state x in [0, 1]\nstep { x' = x + 1 }\ndone when x >= 3"
TWO_MOVES = "use karel\npolicy { DEF run m( move move m) }"


@pytest.mark.parametrize("keep_evidence", [True, False])
@pytest.mark.parametrize(
    ("spec", "property_text", "old", "new", "kind"),
    [
        (TWO_MOVES, "always t >= 2 implies col == 3", "t >= 2", "t >= 9", "trigger_reachable"),
        (TWO_MOVES, "always eventually col == 3", "col == 3", "col == 9", "ends_at_goal"),
        (TERMINATING, "always t >= 9 implies x > 1", "x > 1", "x < 1", "holds_without_done"),
    ],
)
def test_recheck_fails_for_certificate_altered_to_a_vacuous_property(
    decide, spec, property_text, old, new, kind, keep_evidence
):
    certificate = decide(spec, property_text).certificate
    record = json.loads(certificate.to_json().replace(old, new))
    assert [item["obligation"] for item in record["evidence"]] == ["property", kind]
    if not keep_evidence:
        record["evidence"].pop()
    altered_spec = progverify.parse_spec(f"{spec}\nproperty p: {property_text.replace(old, new)}")
    record["subject"]["sha256"] = compute_sha256(altered_spec, certificate.subject.policy)
    result = progverify.recheck(Certificate.from_json(json.dumps(record)))
    assert result.verdict == ("rejected" if keep_evidence else "unknown"), result.reason
    assert "is stated as" not in result.reason
