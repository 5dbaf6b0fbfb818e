"""The exception by which a checker rejects evidence."""

from typing import Any


class EvidenceRejectedError(Exception):
    """The evidence does not establish its obligation.

    `hint` is optional data, such as the solver's state, that a proof method may use to refine it.
    """

    def __init__(self, reason: str, hint: Any = None) -> None:
        super().__init__(reason)
        self.hint = hint
