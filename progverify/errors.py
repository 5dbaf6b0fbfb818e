"""The exception hierarchy (input errors and internal errors), and source positions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

# A generated policy may be one very long line; an excerpt shows this many characters of it.
EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Source:
    """Source text with `\\n` line endings, and its name for error messages."""

    name: str
    text: str = field(repr=False)


class Position(NamedTuple):
    """A character offset in a source."""

    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.source.text.rfind("\n", 0, self.offset)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def format_excerpt(self) -> str:
        """Return the source line, with a caret under this position."""
        before = self.source.text[self.offset - self.column + 1 : self.offset].expandtabs(4)
        after = self.source.text[self.offset : self.offset + EXCERPT_WIDTH].partition("\n")[0]
        if len(before) > EXCERPT_WIDTH:
            before = "..." + before[-EXCERPT_WIDTH // 2 :]
        line = "".join(char if char.isprintable() else " " for char in before + after)
        return f"    {line}\n    {' ' * len(before)}^"


class ProgverifyError(Exception):
    """The base class of every error that progverify raises."""


class InputError(ProgverifyError):
    """A file or an argument is invalid. `str` gives the message, source excerpt and hint."""

    def __init__(self, message: str, at: Position | None = None, hint: str | None = None) -> None:
        super().__init__(message, at, hint)
        self.message = message
        self.at = at
        self.hint = hint

    def __str__(self) -> str:
        lines = [f"error: {self.message}"]
        if self.at is not None:
            lines = [f"{self.at}: {lines[0]}", self.at.format_excerpt()]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class ClosedPipeError(InputError):
    """An output is a pipe whose reader has closed it."""


class InternalError(ProgverifyError):
    """A bug in progverify. It is never converted into a verdict."""


class WorkerExitError(InternalError):
    """A worker process exited before it finished its task."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        cause = f"by signal {-self.status}" if self.status < 0 else f"with status {self.status}"
        return f"a worker process ended {cause}"


def suggest_closest_name(word: str, candidates: Iterable[str]) -> str | None:
    """Return a hint with the closest of `candidates` to `word`, or None if none is close."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in candidates}
    if nearest := get_close_matches(word.lower(), spellings, n=1, cutoff=0.5):
        return f"did you mean `{spellings[nearest[0]]}`?"
    return None


def suggest_name(word: str, candidates: Iterable[str]) -> str | None:
    """Return a hint with the closest of `candidates` to `word`, or else a list of candidates."""
    names = list({name.lower(): name for name in candidates}.values())
    if not names:
        return None
    return suggest_closest_name(word, names) or "valid names: " + ", ".join(names[:12])
