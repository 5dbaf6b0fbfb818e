"""Finds comments and statement boundaries in source text. The AST stores neither."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from progverify.syntax.nodes import Node

_COMMENT_OR_CODE = re.compile(r'(#[^\n]*)|"[^"\n]*"|[{}]|[^\s#";{}]+')

Span = tuple[int, int]


@dataclass
class Comments:
    """The comments of one line of code."""

    # The comment lines above it, unindented. An empty string is a blank line.
    leading: list[str] = field(default_factory=list)
    # The comment that ends the line, or an empty string.
    trailing: str = ""


def iter_code_spans(text: str, begin: int, end: int) -> Iterator[Span]:
    """The spans of `text[begin:end]` that are not whitespace, separators or comments."""
    return (match.span() for match in _COMMENT_OR_CODE.finditer(text, begin, end) if not match[1])


def iter_comments(text: str, begin: int, end: int) -> Iterator[re.Match[str]]:
    return (match for match in _COMMENT_OR_CODE.finditer(text, begin, end) if match[1])


def has_comment(text: str, begin: int, end: int) -> bool:
    return any(iter_comments(text, begin, end))


def find_statement_spans(statements: Sequence[Node], text: str, begin: int, end: int) -> list[Span]:
    """The span of each of `statements`, which were parsed from `text[begin:end]`."""
    if not statements:
        return []
    # The position of a bare expression is inside its opening parentheses.
    first_start = next(iter_code_spans(text, begin, end))[0]
    starts = [first_start, *(statement.position.offset for statement in statements[1:])]
    return [
        (start, max(stop for _, stop in iter_code_spans(text, start, next_start)))
        for start, next_start in zip(starts, [*starts[1:], end], strict=True)
    ]


def split_gap(gap: str) -> tuple[str, list[str]]:
    """Split the text between two statements into a trailing comment and leading comment lines.

    Consecutive blank lines become one empty string.
    """
    trailing, *rest = ["".join(line.partition("#")[1:]).rstrip() for line in gap.split("\n")]
    if rest and not rest[-1]:
        rest.pop()  # The indentation of the next statement.
    leading: list[str] = []
    for comment in rest:
        if comment or not leading or leading[-1]:
            leading.append(comment)
    return trailing, leading


def append_comment(code: str, comment: str) -> str:
    return f"{code}  {comment}" if comment else code


def indent_lines(lines: Sequence[str], indent: str) -> list[str]:
    return [line and indent + line for line in lines]
