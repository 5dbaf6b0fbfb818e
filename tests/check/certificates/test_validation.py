"""A certificate is self-contained, and is valid only if its evidence proves its claim."""

import hashlib
import json
import math
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from functools import cache

import cvc5
import numpy as np
import pytest
from flint import fmpq

import progverify
from progverify import Certificate, InputError
from progverify.check import evidence
from progverify.check.certificates.certificate import ObligationEvidence
from progverify.check.certificates.decoder import decode_dataclass
from progverify.check.certificates.encoder import format_json, to_json_value
from progverify.check.certificates.schema import RECORD_SCHEMAS
from progverify.check.certificates.subject import compute_sha256, restore_subject
from progverify.check.evidence import (
    AbstractionProof,
    ExplicitStateProof,
    Facet,
    FlowpipeProof,
    FlowpipeSegment,
    GridChoices,
    InvariantPolytope,
    PlantChoices,
)
from progverify.check.obligations import ObligationKind
from progverify.check.scopes import Span

# From any start, x tends to 2.
PLANT = "state x in [0, 1]\naction u\nstep { x' = x + u }\npolicy { 1 - 0.5*x }\nproperty p: "
OPEN_LOOP = (
    "input x in [0, 1]\nassume abs(x - prev(x)) <= 0.1\naction u\npolicy { 2*x }\nproperty p: "
)
ROOM = "use karel\npolicy { DEF run m( move move m) }\nproperty p: "
SPECS = {
    "plant": PLANT + "always x < 3",
    "bounded": PLANT + "always x < 1.99 for 3 steps",
    "example": PLANT + "reachable 3*x == 1",
    "open": OPEN_LOOP + "always abs(u - prev(u)) <= 0.21",
    "no policy": "state x in [0, 1]\nproperty p: always x <= 1",
    "start": "input x in [0, 1]\nassume sin(x) > 0.5\nproperty p: always x <= 1",
    "faults": "state x in [1, 2]\naction u\nstep { x' = 3 - x }\npolicy { 1 / x }\n"
    "property p: eventually x >= 1.5 within 2 steps",
    "flow": "state x in [0, 1]\nflow 0.1 { der(x) = -x }\nproperty p: always x < 1.2 for 5 steps",
    "room": ROOM + "always not bumped",
    "room bounded": ROOM + "always col < 3 for 1 steps",
    "room example": "use karel\nparam crashes: bool\npolicy { DEF run m( move m) }\n"
    "property p: reachable crashes and col == 2",
}
POLYTOPE = InvariantPolytope(((-0.5, math.inf),), (Facet((1.0,), 2.25),))
RECURRENT_FLOWPIPE = FlowpipeProof(
    FlowpipeSegment(5, ((0, 0),)), ((-0.5, 2.5),), FlowpipeSegment(5)
)


@cache
def build_certificate(name):
    if name == "stair":
        return progverify.verify("examples.stair", properties=["arrives"])[0].certificate
    (result,) = progverify.verify(progverify.parse_spec(SPECS[name]))
    return result.certificate


def build_with_evidence(name, *items):
    return replace_evidence(build_certificate(name), *items)


def replace_evidence(original, *items):
    """The first item is for the property, and others for definedness. Feasibility is kept."""
    kinds = [ObligationKind.PROPERTY, ObligationKind.DEFINEDNESS]
    feasibility_items = [
        item for item in original.evidence if item.kind is ObligationKind.FEASIBILITY
    ]
    return replace(
        original,
        evidence=(*map(ObligationEvidence, kinds, items, strict=False), *feasibility_items),
    )


def recheck_via_json(certificate, **options):
    copy = Certificate.from_json(certificate.to_json())
    assert copy == certificate
    return progverify.recheck(copy, **options)


def edit_certificate(name, *changes):
    """Return the certificate `name` with text replacements applied and its hashes recomputed."""
    text = build_certificate(name).to_json()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    data = json.loads(text)
    if policy := data["subject"]["policy"]:
        policy["sha256"] = hashlib.sha256(policy["text"].encode()).hexdigest()
    changed = Certificate.from_json(json.dumps(data))
    sha256 = compute_sha256(restore_subject(changed.subject)[0], changed.subject.policy)
    return replace(changed, subject=replace(changed.subject, sha256=sha256))


@pytest.mark.parametrize("name", [*SPECS, "stair"])
def test_recheck_accepts_certificate_of_proved_property(name):
    assert recheck_via_json(build_certificate(name)).verdict == "holds"


@pytest.mark.parametrize(
    ("name", "proof"),
    [
        ("no policy", evidence.IntervalBoundsProof()),
        ("open", evidence.SingleStepProof(exact_rounding=True)),
        ("bounded", evidence.BmcProof(3)),
        ("plant", evidence.KInductionProof(1)),
        ("plant", POLYTOPE),
        ("plant", RECURRENT_FLOWPIPE),
        ("plant", evidence.PeakToPeakBound(((-0.5, 2.5),), 50)),
        ("plant", evidence.CellFixpoint((-2,), 100)),
        (
            "plant",
            evidence.PolyhedraProof(
                evidence.PolyhedraTemplate(((-3.0, 3.0),), (((0.5,),),), 0, 1),
                2,
                (evidence.Polyhedron((0,), (0.8, 0.1, 0.4)),),
            ),
        ),
        ("room", ExplicitStateProof()),
        ("room", AbstractionProof(4, concrete_grids=True)),
    ],
    ids=str,
)
def test_recheck_accepts_each_proof_type(name, proof):
    assert recheck_via_json(build_with_evidence(name, proof))


def test_verify_attaches_certificate_only_to_proved_result():
    safe, tight = progverify.verify("examples.satellite")
    assert safe.certificate and not tight.certificate
    assert not {"certificate", "subject"} & safe.as_dict().keys()


def test_json_codec_round_trips_numbers_exactly():
    def round_trip(value):
        return decode_dataclass(
            type(value), json.loads(format_json(to_json_value(value)), parse_constant=pytest.fail)
        )

    floats = (0.1, 5e-324, -0.0, 1.7976931348623157e308, math.inf, -math.inf, 2.0**53 + 2)
    facet = Facet(floats, 1.0, (2**70,))
    assert repr(round_trip(facet)) == repr(facet)
    for value in (
        PlantChoices({"x": fmpq(-1, 3**9000)}, ({},)),
        Facet((np.float64("inf"),), np.float64(0.1), (np.int64(1),)),
        evidence.KInductionProof(np.int64(1), np.bool_(True)),
    ):
        assert round_trip(value) == value


def test_schema_names_every_field_once():
    for record_type, record in RECORD_SCHEMAS.items():
        assert sorted(record.attributes.values()) == sorted(
            field.name for field in fields(record_type)
        )
    tags = [record.tag for record in RECORD_SCHEMAS.values() if record.tag]
    assert len(tags) == len(set(tags))


def test_inline_label_requires_the_policy_in_the_spec():
    spec = progverify.parse_spec(SPECS["plant"].replace("1 - 0.5*x", "1"))
    other_policy = progverify.parse_spec(SPECS["plant"]).own_policy()
    (result,) = progverify.verify(spec, other_policy)
    assert result.policy == result.certificate.subject.policy.name == "<policy>"
    assert progverify.recheck(result.certificate)
    relabelled = Certificate.from_json(result.certificate.to_json().replace("<policy>", "inline"))
    assert "labelled inline" in progverify.recheck(relabelled).reason


def test_subject_hash_depends_on_spec_but_not_formatting():
    def compute_hashes(action_line, **params):
        text = f"param top = 3\n{SPECS['plant']}".replace("action u", action_line)
        spec = progverify.parse_spec(text, name=action_line)
        (result,) = progverify.verify(spec, params=params)
        recheck_result = progverify.recheck(result.certificate)
        for language in ("c", "python"):
            assert recheck_result.subject_sha256 in progverify.export(
                spec, to=language, params=params
            )
        return recheck_result.policy_sha256, recheck_result.subject_sha256

    original = compute_hashes("action u in [-1, 1]")
    assert compute_hashes("action  u in [-1,1]  # A comment.") == original
    for changed in (
        compute_hashes("action u in [-100, 100]"),
        compute_hashes("action u in [-1, 1]", top=4),
    ):
        assert changed[0] == original[0] and changed[1] != original[1]
    tampered = build_certificate("plant").to_json().replace("x in [0, 1]", "x in [0, 0.5]")
    assert "subject's SHA-256" in progverify.recheck(Certificate.from_json(tampered)).reason


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("plant", [("1 - 0.5*x", "2 - 0.5*x")], ""),
        ("plant", [("x < 3", "x < 1.9")], ""),
        ("plant", [("x in [0, 1]", "x in [0, 4]")], ""),
        ("bounded", [("for 3", "for 9"), ('"bound": 3', '"bound": 9')], ""),
        ("plant", [('"claim": "always x < 3', '"claim": "always x < 2')], "claim"),
        ("plant", [('"property": "p"', '"property": "q"')], "no property"),
        ("bounded", [("steps_to_bound", "all_steps")], "scope"),
        ("plant", [("library_functions_4_ulp", "exact_flow")], "assumptions"),
        ("flow", [("= -x", "= x")], ""),
        ("open", [("<= 0.1", "<= -0.1")], "no run can start"),
        (
            "open",
            [("<= 0.1", "<= 0.1 and x <= 1 - prev(x, 2) + 0.5*prev(x) and x >= prev(x)")],
            "no input",
        ),
        ("start", [("> 0.5", "> 0.9")], "no start"),
        ("example", [("3*x == 1", "3*x == 7")], ""),
        ("faults", [("1 / x", "1 / (x - 1.5)")], ""),
        ("room", [("move move", "turnLeft move")], ""),
        (
            "room bounded",
            [
                ("steps_to_bound", "all_steps"),
                ('"obligation": "property"', '"obligation": "unbounded_property"'),
            ],
            "",
        ),
        ("room example", [("m( move m)", "m( turnLeft m)")], ""),
        ("stair", [("move turnRight move", "turnRight")], ""),
    ],
)
def test_recheck_rejects_altered_certificate(name, changes, reason):
    result = progverify.recheck(edit_certificate(name, *changes))
    assert not result
    assert result.verdict == "rejected"
    assert reason in result.reason


def test_recheck_rejects_policy_hash_mismatch():
    text = build_certificate("plant").to_json().replace("1 - 0.5*x", "1 - 0.50001*x")
    assert "SHA-256" in progverify.recheck(Certificate.from_json(text)).reason


@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("plant", ()),
        ("plant", (POLYTOPE, POLYTOPE)),
        ("plant", (replace(POLYTOPE, facets=(Facet((1.0,), 1.5),)),)),
        ("plant", (replace(RECURRENT_FLOWPIPE, box=((0.0, 1.0), (0.0, 1.0))),)),
        ("plant", (FlowpipeProof(FlowpipeSegment(-1)),)),
        ("plant", (evidence.BmcProof(4),)),
        ("plant", (ExplicitStateProof(),)),
        ("plant", (PlantChoices({"x": fmpq(1)}, ({},)),)),
        ("example", (PlantChoices({"x": fmpq(1, 4)}, ({},)),)),
        ("room", ()),
        ("room", (evidence.IntervalBoundsProof(),)),
        ("room", (GridChoices({}, ()),)),
        ("stair", (ExplicitStateProof(),)),
        ("stair", (AbstractionProof(-1),)),
        ("stair", (AbstractionProof(4, concrete_grids=True),)),
    ],
    ids=str,
)
def test_recheck_rejects_invalid_evidence(name, items):
    assert recheck_via_json(build_with_evidence(name, *items)).verdict == "rejected"


@pytest.mark.parametrize(
    "proof",
    [
        evidence.SingleStepProof(),
        evidence.BmcProof(5),
        evidence.KInductionProof(1),
        InvariantPolytope(((0.0, 1.1),), ()),
    ],
    ids=str,
)
def test_recheck_rejects_smt_proof_of_false_flow_property(proof):
    certificate = replace_evidence(edit_certificate("flow", ("= -x", "= x")), proof)
    assert recheck_via_json(certificate).verdict == "rejected"


def test_recheck_rejects_missing_or_invalid_definedness_evidence():
    # The goal is met by step 1, and the division by zero comes much later.
    certificate = edit_certificate("faults", ("3 - x", "x + 1"), ("1 / x", "1 / (x - 52)"))
    main_only = replace_evidence(certificate, evidence.BmcProof(2))
    assert "nothing shows that no run ever divides" in recheck_via_json(main_only).reason
    assert not recheck_via_json(
        replace_evidence(certificate, evidence.BmcProof(2), evidence.BmcProof(2))
    )


def test_recheck_requires_start_witness_when_encoding_is_approximate():
    main, feasibility = build_certificate("start").evidence
    assert feasibility.evidence.start
    no_start = replace(feasibility, evidence=evidence.FeasibleStart())
    assert (
        "no start"
        in recheck_via_json(replace(build_certificate("start"), evidence=(main, no_start))).reason
    )
    assert (
        "nothing shows"
        in recheck_via_json(replace(build_certificate("start"), evidence=(main,))).reason
    )


def test_recheck_accepts_unbounded_proof_of_bounded_invariant():
    certificate = edit_certificate(
        "room",
        ("always not bumped", "always not bumped for 5 steps"),
        ('"obligation": "property"', '"obligation": "unbounded_property"'),
    )
    assert certificate.scope.span is Span.ALL_STEPS
    assert progverify.recheck(certificate).scope.startswith("every step")
    assert progverify.recheck(certificate)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "upgrade"),
        ('"version": 2', '"version": true', "version"),
        ('"format": "progverify certificate"', '"format": 1', "not a certificate"),
        ('"property": "p"', '"property": 1', "at `property`"),
        ('"property": "p"', '"property": "p", "property": "q"', "twice"),
        ('"property": "p"', '"property": "p", "more": 1', "at `more`"),
        ('"property": "p",', "", "at `property`"),
        ('"offset": 2.25', '"offset": "2.25"', "offset"),
        ('"offset": 2.25', '"offset": true', "offset"),
        ('"offset": 2.25', '"offset": NaN', "finite"),
        ('"offset": 2.25', '"offset": 1' + "0" * 400, "offset"),
        ('"support": []', '"support": [0.5]', "support"),
        ('"support": []', '"support": {}', "support"),
        ('[[-0.5, "inf"]]', "[[-0.5]]", "box"),
        ('"invariant_polytope"', '"Polytope"', "evidence"),
        ('"invariant_polytope"', '"plant_run", "start": {"x": "1/0"}', "rational"),
        ('"ending": null', '"ending": ' + "[" * 100_000, "not JSON"),
        ('"ctl"', '"py"', "language"),
        ("state x", "state state", "malformed"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_certificate_raises_input_error(old, new, message):
    text = build_with_evidence("plant", POLYTOPE).to_json()
    assert old in text
    with pytest.raises(InputError, match=message):
        progverify.recheck(Certificate.from_json(text.replace(old, new)))


def test_recheck_opens_no_path_named_in_certificate(tmp_path):
    (tmp_path / "more.spec").write_text("state y = 0")
    (tmp_path / "a.ctl").write_text("1 - 0.5*x")
    certificate = build_certificate("plant")
    subject, (file,) = certificate.subject, certificate.subject.files
    machine = f'mode a "{tmp_path}/a.ctl"\nstart -> a\na -> a'
    for change in (
        {"files": (replace(file, text=f'use "{tmp_path}/more.spec"\n{file.text}'),)},
        {"files": (replace(file, text=f"use karel\n{file.text}"),)},
        {"policy": replace(subject.policy, language="machine", text=machine)},
        {"policy": None},
        {"files": ()},
    ):
        with pytest.raises(InputError, match=r"not given|cannot name a file"):
            progverify.recheck(replace(certificate, subject=replace(subject, **change)))


def test_recheck_succeeds_after_source_files_are_deleted(command, tmp_path):
    (tmp_path / "in").mkdir()
    files = {
        "in/plant.spec": "param top = 0\nstate x in [0, 1]\naction u\nstep { x' = u }",
        "in/a.spec": 'use "plant.spec"\npolicy "m.machine"\nproperty p: always x <= top',
        "in/m.machine": 'mode a "a.ctl"\nstart -> a\na -> a',
        "in/a.ctl": "0.5*x  # Halve it.",
    }
    arguments = "verify", "in/a.spec", "--param", "top=1", "--certificate", "out"
    assert command(*arguments, files=files).returncode == 0
    shutil.rmtree(tmp_path / "in")
    process = command("recheck", "out/a-m-p.json", "--json")
    assert (process.returncode, json.loads(process.stdout)["verdict"]) == (0, "holds")


def test_recheck_exit_status_matches_outcome(command, tmp_path):
    text = build_with_evidence("plant", evidence.KInductionProof(1)).to_json()
    files = {
        "good.json": text,
        "wrong.json": edit_certificate("plant", ("x < 3", "x < 1")).to_json(),
        "cut.json": text[: len(text) // 2],
        "bytes.json": b"\xff\xfe\xfd",
        "slow.json": build_with_evidence("plant", FlowpipeProof(FlowpipeSegment(10**12))).to_json(),
    }
    assert command("recheck", "good.json", "--smtlib", "good", files=files).returncode == 0
    assert (tmp_path / "good" / "good-0001.smt2").is_file()
    assert command("recheck", "good.json", "wrong.json").returncode == 1
    malformed = command("recheck", "cut.json", "bytes.json", "gone.json", "good.json")
    assert (
        malformed.returncode,
        malformed.stderr.count("error:"),
        "holds" in malformed.stdout,
    ) == (2, 3, True)
    assert command("recheck", "slow.json", "--timeout", "0.3").returncode == 3


@pytest.mark.parametrize(
    ("names", "unused_modules"),
    # Only reach sets need the compiler.
    [(["plant", "start"], []), (["example", "stair"], ["numba"])],
)
def test_recheck_imports_no_search_code(tmp_path, names, unused_modules):
    paths = [tmp_path / f"{name}.json" for name in names]
    blocked_modules = ["progverify.prove", "progverify.runner", *unused_modules]
    for path in paths:
        build_certificate(path.stem).save(path)
    # Blocking the imports covers the child process too.
    script = (
        "import sys\n"
        f"sys.modules.update(dict.fromkeys({blocked_modules}))\n"
        "from progverify.cli import main\n"
        "main()"
    )
    subprocess.run([sys.executable, "-c", script, "recheck", *paths], check=True)


def run_cvc5(script):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("strict-parsing", "true")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "script")
    replies = []
    while not (command := parser.nextCommand()).isNull():
        replies.append(command.invoke(solver, parser.getSymbolManager()))
    return "".join(replies).strip()


@pytest.mark.parametrize(
    ("name", "proof"),
    [
        ("open", evidence.SingleStepProof()),
        ("bounded", evidence.BmcProof(3)),
        ("plant", evidence.KInductionProof(1)),
        ("plant", POLYTOPE),
        ("stair", None),
    ],
    ids=str,
)
def test_cvc5_finds_recorded_scripts_unsat(name, proof):
    certificate = build_with_evidence(name, proof) if proof else build_certificate(name)
    scripts = progverify.recheck(certificate, smtlib=True).scripts
    assert {run_cvc5(script) for script in scripts} == {"unsat"}


def test_recorded_script_excludes_popped_assertions():
    for script in recheck_via_json(
        build_with_evidence("bounded", evidence.BmcProof(3)), smtlib=True
    ).scripts:
        *premises, _failure, check = script.splitlines()
        assert run_cvc5("\n".join([*premises, check])) == "sat"


def test_recheck_prints_overrides_and_escapes_control_characters(command):
    spec = progverify.parse_spec(f"param top = 1\n{PLANT}always x < top", "a\n  holds \x1b[8m")
    (result,) = progverify.verify(spec, params={"top": 3})
    process = command("recheck", "a.json", files={"a.json": result.certificate.to_json()})
    assert "with --param top=3" in process.stdout
    assert "a\\n  holds \\x1b[8m" in process.stdout
