"""Rules on which modules may do what, checked on the syntax trees of the package's source."""

import ast
from functools import cache

import pytest

from progverify.check.obligations import CheckedEvidence, Judgement
from progverify.model import monitor
from progverify.syntax.nodes import TemporalOperator
from tests.paths import ROOT_DIRECTORY

PACKAGE_DIRECTORY = ROOT_DIRECTORY / "progverify"
VERDICT_CLASS_NAMES = {Judgement.__name__, CheckedEvidence.__name__}
REPLAY_PATHS = {"check/plant/replay.py", "check/grid/replay.py"}


@cache
def parse_package():
    """The syntax tree of each module, by its path relative to `PACKAGE_DIRECTORY`."""
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): ast.parse(path.read_bytes())
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }


def find_modules(predicate, prefixes=""):
    """The paths that start with one of `prefixes` and have a node that satisfies `predicate`."""
    return {
        path
        for path, tree in parse_package().items()
        if path.startswith(prefixes) and any(map(predicate, ast.walk(tree)))
    }


def get_last_name(node):
    """`name` for each of `name`, `module.name` and `name[T]`; otherwise None."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(value=generic):
            return get_last_name(generic)
    return None


def constructs_verdict(node):
    """Whether `node` calls a verdict class, or subclasses or renames one, which hides a call."""
    match node:
        case ast.Call(func=callee):
            return get_last_name(callee) in VERDICT_CLASS_NAMES
        case ast.ClassDef(bases=bases):
            return any(get_last_name(base) in VERDICT_CLASS_NAMES for base in bases)
        case ast.Assign(value=value):
            return get_last_name(value) in VERDICT_CLASS_NAMES
        case ast.alias(name=name, asname=str()):
            return name in VERDICT_CLASS_NAMES
    return False


def imports_monitor(node):
    match node:
        case ast.Import(names=aliases):
            return monitor.__name__ in {alias.name for alias in aliases}
        case ast.ImportFrom(module=module, names=aliases):
            return monitor.__name__ in {module, *(f"{module}.{alias.name}" for alias in aliases)}
    return False


def branches_on_temporal_operator(node):
    return isinstance(node, ast.Compare | ast.MatchValue | ast.Dict) and any(
        isinstance(child, ast.Attribute) and get_last_name(child.value) == TemporalOperator.__name__
        for child in ast.walk(node)
    )


def test_verdict_classes_are_constructed_only_in_check():
    assert {path.partition("/")[0] for path in find_modules(constructs_verdict)} == {"check"}


@pytest.mark.parametrize(
    "template",
    [
        "{name}(1)",
        "obligations.{name}(1)",
        "{name}[Trace](1)",
        "Alias = {name}[Trace]",
        "class Subclass({name}): pass",
        "from obligations import {name} as Alias",
    ],
)
def test_verdict_scan_detects_each_construction_syntax(template):
    tree = ast.parse(template.format(name=Judgement.__name__))
    assert any(map(constructs_verdict, ast.walk(tree)))


def test_replays_and_oracles_do_not_import_monitor():
    importers = find_modules(imports_monitor)
    assert importers and parse_package().keys() >= REPLAY_PATHS
    assert not {path for path in importers if path.startswith((*REPLAY_PATHS, "fuzz/"))}


def test_verifier_branches_on_temporal_operators_only_in_monitor_and_replays():
    prefixes = ("model/", "check/plant/", "check/grid/", "prove/", "runner/", "synth/grid/")
    expected_paths = {
        "model/monitor.py",
        "model/monitor_circuit.py",
        "model/temporal_triggers.py",
        *REPLAY_PATHS,
    }
    assert find_modules(branches_on_temporal_operator, prefixes) == expected_paths
