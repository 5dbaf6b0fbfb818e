"""Exports a policy as one C or Python file with no dependencies."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence

from progverify.check.certificates.subject import PolicyText, Subject
from progverify.codegen.dialects import DIALECTS
from progverify.codegen.reference_vectors import PolicyStatus, ReferenceVector
from progverify.codegen.routines import build_interface, build_routine
from progverify.errors import InputError
from progverify.model.grid import control_flow
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem
from progverify.templates import get_template_environment
from progverify.version import __version__

# A program that executes this many control-flow nodes with no action is reported as idle.
_MAX_IDLE_NODES = 100_000


def _mangle_c_name(name: str) -> str:
    """Escape `name` as a C identifier. The mapping is injective."""
    return re.sub(
        r"[^A-Za-z0-9_]|U(?=[0-9A-F]{8})", lambda match: f"\\U{ord(match[0]):08X}"[1:], name
    )


def _assign_c_names(names: Sequence[str]) -> dict[str, str]:
    """`x[0]` is `x_0` and `front(lava)` is `front_lava`, unless two of `names` would collide."""
    short_names = {name: re.sub(r"[\[(](\w+)[\])]$", r"_\1", name) for name in names}
    counts = Counter(short_names.values())
    return {
        name: _mangle_c_name(short_name if counts[short_name] == 1 else name)
        for name, short_name in short_names.items()
    }


def _format_c_number(value: float) -> str:
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY"
    return repr(value)


def generate_source(
    problem: PlantProblem | GridProblem,
    subject: Subject | None,
    language: str,
    vectors: Sequence[ReferenceVector],
    name: str = "policy",
) -> str:
    """`subject` is described in the header comment. `name` prefixes each public C identifier."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"`{name}` is not a valid C identifier", hint="use letters, digits and _")
    dialect = DIALECTS[language]
    interface = build_interface(problem)
    symbols = [*interface.readings, *(action.symbol for action in interface.actions)]
    templates = get_template_environment(__package__)
    templates.filters |= {
        "c_number": _format_c_number,
        "quoted": json.dumps,
        "literal": ascii,
    }
    return templates.get_template(f"policy{dialect.suffix}.jinja").render(
        **vars(interface),
        c_names=_assign_c_names([symbol.name for symbol in symbols]),
        **vars(build_routine(problem, dialect)),
        name=name,
        subject=subject,
        policy=(subject and subject.policy) or PolicyText("", "", "", ""),
        version=__version__,
        vectors=vectors,
        statuses=list(PolicyStatus),
        control=control_flow,
        max_idle_nodes=_MAX_IDLE_NODES,
    )
