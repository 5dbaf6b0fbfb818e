"""Prints a Karel program in the token form of LEAPS, or in the indented form."""

from typing import Literal, NamedTuple

from progverify.syntax.expression_printer import INDENT
from progverify.syntax.karel import nodes


class Line(NamedTuple):
    """An action, the head of a block or the end of a block, in both forms."""

    kind: Literal["action", "head", "end"]
    depth: int
    token_text: str
    # Includes the indentation. It is empty for the end of a block that has statements.
    indented_text: str
    # None for `DEF`, `ELSE` and the end of a block, which have no node of their own.
    statement: nodes.Statement | None = None


def list_lines(program: nodes.Program) -> list[Line]:
    """The lines of `program` in source order, with one statement on each."""
    lines: list[Line] = []

    def add_block(
        token_head: str,
        indented_head: str,
        letter: str,
        body: nodes.Body,
        depth: int,
        statement: nodes.Statement | None = None,
    ) -> None:
        indent = INDENT * depth
        token_text = f"{token_head} {letter}("
        lines.append(Line("head", depth, token_text, indent + indented_head, statement))
        for child in body:
            add_statement(child, depth + 1)
        lines.append(Line("end", depth, f"{letter})", "" if body else f"{indent}{INDENT}PASS"))

    def add_statement(statement: nodes.Statement, depth: int) -> None:
        match statement:
            case nodes.ActionCall(name):
                lines.append(Line("action", depth, name, INDENT * depth + name, statement))
            case nodes.Repeat(times, body):
                add_block(f"REPEAT R={times}", f"REPEAT({times})", "r", body, depth, statement)
            case nodes.While(condition, body):
                token_condition, indented_condition = _format_condition(condition)
                add_block(
                    f"WHILE {token_condition}",
                    f"WHILE {indented_condition}",
                    "w",
                    body,
                    depth,
                    statement,
                )
            case nodes.If(condition, body, otherwise):
                token_condition, indented_condition = _format_condition(condition)
                keyword = "IF" if otherwise is None else "IFELSE"
                add_block(
                    f"{keyword} {token_condition}",
                    f"IF {indented_condition}",
                    "i",
                    body,
                    depth,
                    statement,
                )
                if otherwise is not None:
                    add_block("ELSE", "ELSE", "e", otherwise, depth)

    add_block("DEF run", "DEF run()", "m", program.body, 0)
    return lines


def _format_condition(condition: nodes.Condition) -> tuple[str, str]:
    """The token form and the indented form of `condition`."""
    name, argument = nodes.split_perception_name(condition.name)
    tokens = f"c( {name} h( {argument} h) c)" if argument else f"c( {name} c)"
    if condition.negated:
        return f"c( not {tokens} c)", f"NOT {condition.name}"
    return tokens, condition.name


def format_token_form(program: nodes.Program) -> str:
    """One line, with one space between tokens, as other Karel tools read it."""
    return " ".join([line.token_text for line in list_lines(program)])


def format_indented_form(program: nodes.Program) -> str:
    return "\n".join([line.indented_text for line in list_lines(program) if line.indented_text])
