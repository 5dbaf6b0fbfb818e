"""The result of checking that a sketch has no completion."""

from collections.abc import Mapping
from dataclasses import dataclass

from progverify.check.verdicts import Verdict


@dataclass(frozen=True)
class Unrealizability:
    """No values of a sketch's holes satisfy all the properties together."""

    explanation: str
    # By property name. Empty if there are several: each of them alone may be satisfiable.
    verdicts: Mapping[str, Verdict]
