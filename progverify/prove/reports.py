"""The reports that a proof method sends to the portfolio scheduler."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from progverify.check.obligations import CheckedEvidence
from progverify.prove.findings import Finding


@dataclass(frozen=True)
class EvidenceReport:
    method: str
    checked: CheckedEvidence[Any]
    # Whether the method continues by minimizing the run. This report is used after a timeout.
    is_provisional: bool = False


@dataclass(frozen=True)
class ProgressReport:
    """A finding, or a note in prose. It replaces the last one of its type from `method`."""

    method: str
    message: Finding | str


ReportStream = Iterator[EvidenceReport | ProgressReport]
