"""The parts of a PRISM file, and the spelling of names and numbers in it."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from flint import fmpq

from progverify.domains.exact import ExactNumber, approximate_float
from progverify.syntax.typed import Property

# PRISM's integers have 32 bits.
MAX_INTEGER = 2**31 - 1
# The reserved words of PRISM and of Storm, the labels that they define, and the module's name.
_RESERVED_WORDS = """
    A C E F G I LRA P Pmax Pmin R Rmax Rmin S T U W X
    and bool ceil clock const ctmc ctmdp deadlock double dtmc endinit endinvariant endmodule
    endobservables endplayer endrewards endsystem false filter floor formula func global init int
    invariant label log lts ma max mdp min mod module multi nondeterministic not observable
    observables of or player pomdp popta pow prob probabilistic pta quantile rate rewards round smg
    stochastic system true xor closed_loop
"""


class ExportedClaim(NamedTuple):
    """A property, a probability or the expected return. `event` is None for the return."""

    name: str
    event: Property | None
    # `P=?`, or `P` with a comparison and a threshold.
    operator: str = "P=?"


@dataclass
class PrismModel:
    """Each field has PRISM text, without the final semicolons."""

    # Comments on how the chain relates to the runs.
    notes: list[str] = field(default_factory=list)
    formulas: dict[str, str] = field(default_factory=dict)
    # Each declaration, and a comment on it or "".
    variables: list[tuple[str, str]] = field(default_factory=list)
    # Each guard, and its (probability, assignments) pairs.
    commands: list[tuple[str, list[tuple[str, str]]]] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    # Each guard, and the reward for leaving a state that meets it.
    rewards: list[tuple[str, str]] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)


class NameTable:
    """Assigns distinct ASCII identifiers that are not reserved."""

    def __init__(self) -> None:
        self._used_names = set(_RESERVED_WORDS.split())

    def create_name(self, preferred_name: str) -> str:
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", preferred_name))
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        suffix = 1
        while name in self._used_names:
            suffix += 1
            name = f"{stem}_{suffix}"
        self._used_names.add(name)
        return name


def format_number(value: ExactNumber) -> str:
    """Format a rational exactly unless it is very long, and any other number as its float64."""
    if not isinstance(value, fmpq) or value.height_bits() > 256:
        return repr(approximate_float(value))
    suffix = ".0" if max(abs(value.p), value.q) > MAX_INTEGER else ""
    return f"{value.p}{suffix}" + ("" if value.q == 1 else f"/{value.q}{suffix}")
