"""The three-valued verdict on a property."""

from enum import StrEnum


class Verdict(StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"
