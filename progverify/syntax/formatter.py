"""Formats a parsed file in the printer's layout, preserving comments and blank lines."""

from collections.abc import Sequence
from dataclasses import dataclass

from progverify.errors import Source
from progverify.syntax import nodes
from progverify.syntax.comments import (
    append_comment,
    find_statement_spans,
    has_comment,
    indent_lines,
    split_gap,
)
from progverify.syntax.expression_printer import INDENT
from progverify.syntax.karel.comments import attach_comments, format_commented_lines
from progverify.syntax.karel.nodes import Program
from progverify.syntax.karel.printer import format_token_form, list_lines
from progverify.syntax.statement_printer import (
    FileTree,
    format_block_lines,
    format_statement_lines,
    get_block,
)


def format_tree(tree: FileTree, source: Source, indented: bool = False) -> str:
    """The text of `tree`, which was parsed from `source`. `indented` selects Karel's form."""
    statements = (tree,) if isinstance(tree, Program) else tree.statements
    _, lines = _Formatter(source, indented).format_sequence(statements, 0, len(source.text), "")
    return "".join(line + "\n" for line in lines)


@dataclass(frozen=True)
class _Formatter:
    source: Source
    indented: bool

    def format_sequence(
        self, statements: Sequence[nodes.Node], begin: int, end: int, indent: str
    ) -> tuple[str, list[str]]:
        """The comment on the opening brace's line, and the lines for `text[begin:end]`."""
        text = self.source.text
        spans = find_statement_spans(statements, text, begin, end)
        starts = [*(start for start, _ in spans), end]
        brace_comment, leading = split_gap(("" if begin else "\n") + text[begin : starts[0]])
        lines = indent_lines(leading, indent)
        for statement, (start, stop), next_start in zip(statements, spans, starts[1:], strict=True):
            if isinstance(statement, Program):
                lines += self._format_program(statement, start, end, indent)
                continue
            lines += self._format_statement(statement, start, stop, indent)
            trailing, leading = split_gap(text[stop:next_start])
            lines[-1] = append_comment(lines[-1], trailing)
            lines += indent_lines(leading, indent)
        while lines and not lines[-1]:
            lines.pop()
        return brace_comment, lines[1:] if lines and not lines[0] else lines

    def _format_statement(
        self, statement: nodes.Node, start: int, stop: int, indent: str
    ) -> list[str]:
        text, block = self.source.text, get_block(statement)
        if has_comment(text, start, block.position.offset if block else stop):
            # A comment inside a statement refers to adjacent tokens, so keep the source layout.
            return [line.rstrip() for line in (indent + text[start:stop]).split("\n")]
        head = format_statement_lines(statement, indent)
        if block is None:
            return head
        block_span = block.position.offset + 1, block.end.offset
        brace_comment, body = self.format_sequence(block.statements, *block_span, indent + INDENT)
        lines = format_block_lines(head, body, compact=not has_comment(text, *block_span))
        lines[len(head) - 1] = append_comment(lines[len(head) - 1], brace_comment)
        return lines

    def _format_program(self, program: Program, start: int, end: int, indent: str) -> list[str]:
        """The token form is split into one statement per line only if comments need that."""
        lines = list_lines(program)
        comments = attach_comments(lines, self.source, start, end)
        first, *inner, last, after = comments
        has_inner_comment = (
            any(line_comments.leading or line_comments.trailing for line_comments in inner)
            or last.leading
        )
        if self.indented or has_inner_comment or (first.trailing and last.trailing):
            return indent_lines(format_commented_lines(lines, comments, self.indented), indent)
        # Only a program in braces is wrapped: other tools read a `.karel` file as one line.
        output = format_statement_lines(program, indent) if indent else [format_token_form(program)]
        output[-1] = append_comment(output[-1], first.trailing or last.trailing)
        return output + indent_lines(after.leading, indent)
