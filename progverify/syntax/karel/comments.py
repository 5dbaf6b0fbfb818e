"""Attaches the comments in a Karel program's source to its lines, and prints them again."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from progverify.errors import Position, Source
from progverify.syntax.comments import Comments, append_comment, indent_lines, iter_comments
from progverify.syntax.expression_printer import INDENT
from progverify.syntax.karel.parser import lex_program
from progverify.syntax.karel.printer import Line

_BLOCK_ENDS = ("_W_CLOSE", "_I_CLOSE", "_E_CLOSE", "_R_CLOSE", "_DEDENT")
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")


def attach_comments(lines: list[Line], source: Source, begin: int, end: int) -> list[Comments]:
    """The comments of each of `lines`, then those after the program, in `source.text[begin:end]`.

    The comments stay in source order.
    """
    text = source.text
    comments = [Comments() for _ in range(len(lines) + 1)]
    if not (matches := list(iter_comments(text, begin, end))):
        return comments
    head_indices = _find_head_indices(lines)
    offsets = _find_offsets(lines, head_indices, source, begin, end)
    for match in matches:
        index = bisect_right(offsets, match.start())
        line_start = text.rfind("\n", 0, match.start()) + 1
        if index and line_start <= offsets[index - 1] < match.start():
            # A comment after a statement that is written on one line belongs to its head.
            owner = index - 1
            while owner in head_indices and offsets[head_indices[owner]] >= line_start:
                owner = head_indices[owner]
                is_else = owner > 0 and lines[owner].statement is None
                if is_else and offsets[head_indices[owner - 1]] >= line_start:
                    owner -= 1
            comments[owner].trailing = match[0].rstrip()
            continue
        comments[index].leading.append(match[0].rstrip())
        if _BLANK_LINE.match(text, match.end(), end):
            comments[index].leading.append("")
    return comments


def _find_head_indices(lines: list[Line]) -> dict[int, int]:
    """Maps the index of each block's end to the index of its head."""
    head_indices, stack = {}, []
    for index, line in enumerate(lines):
        if line.kind == "head":
            stack.append(index)
        elif line.kind == "end":
            head_indices[index] = stack.pop()
    return head_indices


def _find_offsets(
    lines: list[Line], head_indices: dict[int, int], source: Source, begin: int, end: int
) -> list[int]:
    """The source offset of each of `lines`, in ascending order."""
    boundaries = _iter_boundaries(source, begin, end)
    offsets: list[int] = []
    for index, line in enumerate(lines):
        if line.statement is not None:
            offsets.append(line.statement.position.offset)
            continue
        gap_start, offset = next(boundaries)
        if gap_start < offset:
            # An indented block includes the comments that are indented further than its head.
            head_column = Position(source, offsets[head_indices[index]]).column
            for match in iter_comments(source.text, gap_start, offset):
                position = Position(source, match.start())
                if (
                    position.column <= head_column
                    and position.offset - position.column >= gap_start
                ):
                    offset = position.offset
                    break
        offsets.append(max([offset, *offsets[-1:]]))
    return offsets


def _iter_boundaries(source: Source, begin: int, end: int) -> Iterator[tuple[int, int]]:
    """The minimum and maximum offset of the first `DEF`, of each `ELSE` and of each block's end.

    The two differ for the end of an indented block, which has no token.
    """
    tokens = lex_program(source, begin, end)
    last_type, last_start, last_stop = tokens[0]
    yield last_start, last_start
    for token_type, start, stop in tokens:
        if token_type == "_DEDENT":
            # The lexer gives a dedent the position of the next token, or else no width.
            next_start = start if start < stop else end
            yield (last_start, last_start) if last_type == "PASS" else (last_stop, next_start)
            last_type = token_type
        elif token_type != "_INDENT":
            if token_type == "ELSE" or token_type in _BLOCK_ENDS:
                yield start, start
            last_type, last_start, last_stop = token_type, start, stop
    yield (last_start, last_start) if last_type in ("PASS", "_M_CLOSE") else (last_stop, end)


def format_commented_lines(
    lines: list[Line], comments: list[Comments], indented: bool
) -> list[str]:
    """One statement on each line, with `comments` as `attach_comments` returns them."""
    output: list[str] = []
    for line, line_comments in zip(lines, comments, strict=False):
        comment_indent = INDENT * (line.depth + 1 if line.kind == "end" else line.depth)
        output += indent_lines(line_comments.leading, comment_indent)
        code = line.indented_text if indented else INDENT * line.depth + line.token_text
        if code:
            output.append(append_comment(code, line_comments.trailing))
        elif line_comments.trailing:
            output.append(comment_indent + line_comments.trailing)
    return output + comments[-1].leading
