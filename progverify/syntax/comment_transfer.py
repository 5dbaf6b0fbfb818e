"""Prints an edited policy with the comments of the original policy."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from progverify.errors import Position, Source
from progverify.syntax import nodes
from progverify.syntax.comments import (
    Comments,
    Span,
    append_comment,
    find_statement_spans,
    iter_code_spans,
    iter_comments,
    split_gap,
)
from progverify.syntax.formatter import format_tree
from progverify.syntax.karel.comments import attach_comments
from progverify.syntax.karel.nodes import Program
from progverify.syntax.karel.printer import list_lines
from progverify.syntax.machine_nodes import Fuel, Mode
from progverify.syntax.parser import POLICY_PARSERS, PolicyTree, get_policy_suffix
from progverify.syntax.statement_printer import format_statement_lines, get_block

# A comment with the whitespace around it and the comments that directly follow it, or a token.
_COMMENTS_OR_TOKEN = re.compile(r"((?<!\s)\s*+(?:#[^\n]*\s*)+)|\w+|\S")
# The lexer needs a statement's name next to its `=` or `->`, so no comment goes between them.
_STATEMENT_HEAD = re.compile(r"(?s)(?:.*? (?:=|->)(?=\s))?")
_WHITESPACE = re.compile(r"\s+")


@dataclass
class _Entry:
    """A statement, or the head or end of a block, in a flattened policy."""

    # The name of the enclosing mode, or an empty string.
    scope: str
    kind: str
    code: str
    # What it declares or assigns. None for Karel's statements, which have no identity.
    name: str | None = None
    comments: Comments = field(default_factory=Comments)
    # The source text of a statement that has comments between its tokens.
    commented_code: str = ""


def format_with_comments(edited: PolicyTree, original: PolicyTree, indented: bool = False) -> str:
    """The formatted text of `edited`, with each comment of `original` at the matching statement.

    `original` is a tree as it was loaded: its positions refer to its source, which may be a spec's
    `policy` block, and to the files of its modes. `edited` needs no positions. The comments of a
    removed statement go above the next one. `indented` selects the form of Karel programs.
    """
    old_entries, new_entries = _flatten_policy(original, True), _flatten_policy(edited, False)
    matches = _match_entries(old_entries, new_entries)
    next_index = 1
    for old_index, old in enumerate(old_entries):
        if old_index in matches:
            _copy_comments(old, new_entries[matches[old_index]])
            next_index = matches[old_index] + 1
        else:
            inner_comments = _list_comments(old.commented_code)
            comments = [*old.comments.leading, *inner_comments, old.comments.trailing]
            new_entries[next_index].comments.leading += filter(None, comments)
    lines = []
    for entry in new_entries:
        lines += entry.comments.leading
        if entry.code:
            lines.append(append_comment(entry.code, entry.comments.trailing))
    source = Source("<edited>", "\n".join(lines))
    return format_tree(POLICY_PARSERS[get_policy_suffix(edited)](source), source, indented)


def _flatten_policy(tree: PolicyTree, read_comments: bool) -> list[_Entry]:
    """The entries of `tree`, between two without code that hold its header and its footer."""
    statements = (tree,) if isinstance(tree, Program) else tree.statements
    header, footer = _Entry("", "header", ""), _Entry("", "footer", "")
    entries = [header]
    _add_entries(entries, statements, "", footer, read_comments)
    # The comments above the last blank line before the first statement describe the whole file.
    leading = entries[1].comments.leading
    header_length = max((index + 1 for index, line in enumerate(leading) if not line), default=0)
    header.comments.leading = leading[:header_length]
    del leading[:header_length]
    return entries


def _add_entries(
    entries: list[_Entry],
    statements: Sequence[nodes.Node],
    scope: str,
    end_entry: _Entry,
    read_comments: bool,
    span: Span | None = None,
) -> None:
    """Append the entries of `statements`, then `end_entry`. `span` is their source range."""
    source = statements[0].position.source if statements else nodes.NO_POSITION.source
    text = source.text if read_comments else ""
    if text:
        begin, end = span or _find_enclosing_span(statements[0].position)
        spans = find_statement_spans(statements, text, begin, end)
    else:
        begin, end, spans = 0, 0, [(0, 0)] * len(statements)
    starts = [*(start for start, _ in spans), end]
    is_after_brace = span is not None
    trailing, leading = split_gap(("" if is_after_brace else "\n") + text[begin : starts[0]])
    entries[-1].comments.trailing = trailing
    for statement, (start, stop), next_start in zip(statements, spans, starts[1:], strict=True):
        first_index = len(entries)
        if isinstance(statement, Program):
            lines = list_lines(statement)
            *comments, after = attach_comments(lines, source, start, end)
            for line, line_comments in zip(lines, comments, strict=True):
                entries.append(_Entry(scope, line.kind, line.token_text, comments=line_comments))
            next_leading = after.leading
        else:
            _add_statement(entries, statement, scope, text[start:stop])
            entries[-1].comments.trailing, next_leading = split_gap(text[stop:next_start])
        entries[first_index].comments.leading[:0] = leading
        leading = next_leading
    end_entry.comments.leading = leading
    entries.append(end_entry)


def _add_statement(
    entries: list[_Entry], statement: nodes.Node, scope: str, source_code: str
) -> None:
    """`source_code` is the statement's source text, or empty if no comments are to be read."""
    name = statement.name if isinstance(statement, nodes.NamedStatement) else ""
    entry = _Entry(
        scope, type(statement).__name__, "\n".join(format_statement_lines(statement, "")), name
    )
    entries.append(entry)
    block, span = get_block(statement), None
    read_comments = bool(source_code)
    # The block of a mode that was read from its own file has no position.
    if block is not None and read_comments and block.position.source.text:
        span = block.position.offset + 1, block.end.offset
        source_code = source_code[: block.position.offset - statement.position.offset]
    if inner_comments := _list_comments(source_code):
        if isinstance(statement, Mode | Fuel):
            entry.comments.leading = inner_comments
        else:
            entry.commented_code = source_code
    if block is not None:
        entry.code += " {"
        _add_entries(entries, block.statements, name, _Entry(name, "}", "}"), read_comments, span)


def _find_enclosing_span(position: Position) -> Span:
    """The inside of the innermost braces around `position`, or else the entire source."""
    text, open_offsets = position.source.text, []
    for start, stop in iter_code_spans(text, 0, len(text)):
        if text[start] == "{":
            open_offsets.append(stop)
        elif text[start] == "}" and (begin := open_offsets.pop()) <= position.offset < start:
            return begin, start
    return 0, len(text)


def _list_comments(code: str) -> list[str]:
    return [match[0].rstrip() for match in iter_comments(code, 0, len(code))]


def _match_entries(old_entries: list[_Entry], new_entries: list[_Entry]) -> dict[int, int]:
    """Maps the index of each old entry that has a counterpart to the index of that new entry."""
    old_keys, new_keys = (
        [(entry.scope, entry.kind, entry.code) for entry in entries]
        for entries in (old_entries, new_entries)
    )
    opcodes = SequenceMatcher(None, old_keys, new_keys).get_opcodes()
    matches = {0: 0, len(old_entries) - 1: len(new_entries) - 1}
    matched_new = set(matches.values())

    def match_by_key(
        old_indices: range, new_indices: range, get_key: Callable[[_Entry], Hashable]
    ) -> None:
        """Pair unmatched entries that have equal keys, in order. A key of None matches nothing."""
        candidates = defaultdict(list)
        for index in reversed(new_indices):
            if index not in matched_new and (key := get_key(new_entries[index])) is not None:
                candidates[key].append(index)
        for index in old_indices:
            if index not in matches and (remaining := candidates[get_key(old_entries[index])]):
                matches[index] = remaining.pop()
                matched_new.add(matches[index])

    def get_exact_key(entry: _Entry) -> Hashable:
        return entry.scope, entry.code

    def get_name_key(entry: _Entry) -> Hashable:
        return None if entry.name is None else (entry.scope, entry.kind, entry.name)

    ranges = [(tag, range(*bounds[:2]), range(*bounds[2:])) for tag, *bounds in opcodes]
    for tag, old_range, new_range in ranges:
        if tag == "equal":
            matches.update(zip(old_range, new_range, strict=True))
            matched_new.update(new_range)
    # Then statements that moved, those that assign the same name, and those edited in place.
    for get_key in (get_exact_key, get_name_key):
        match_by_key(range(len(old_entries)), range(len(new_entries)), get_key)
    for _, old_range, new_range in ranges:
        match_by_key(old_range, new_range, _get_position_key)
    return matches


def _get_position_key(entry: _Entry) -> Hashable:
    """Karel statements of one kind replace each other. So do `u = ...` and a bare expression."""
    if entry.name is None:
        return entry.scope, entry.kind
    return (entry.scope, "Assignment") if entry.kind in ("Assignment", "BareExpression") else None


def _copy_comments(old: _Entry, new: _Entry) -> None:
    new.comments.leading += old.comments.leading
    new.comments.trailing = old.comments.trailing
    if old.commented_code and old.code == new.code:
        new.code = old.commented_code
    elif old.commented_code and (code := _insert_comments(old.commented_code, new.code)):
        new.code = code
    else:
        new.comments.leading += _list_comments(old.commented_code)


def _insert_comments(old_code: str, new_code: str) -> str | None:
    """`new_code` with the comments of `old_code` between the corresponding tokens.

    Returns None if `new_code` has no whitespace at which a comment can go.
    """
    head = _STATEMENT_HEAD.match(new_code)
    spaces = list(_WHITESPACE.finditer(new_code, head.end() if head else 0))
    if not spaces:
        return None
    old_tokens: list[str] = []
    gaps: dict[int, str] = {}
    for match in _COMMENTS_OR_TOKEN.finditer(old_code):
        if match[1]:
            gaps[len(old_tokens)] = match[1]
        else:
            old_tokens.append(match[0])
    new_tokens = list(_COMMENTS_OR_TOKEN.finditer(new_code))
    matcher = SequenceMatcher(None, old_tokens, [token[0] for token in new_tokens])
    replacements: dict[int, str] = defaultdict(str)
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        for old_index in range(old_start, old_stop):
            if old_index not in gaps:
                continue
            is_aligned = tag == "equal" or old_index == old_start
            new_index = new_start + old_index - old_start if is_aligned else new_stop
            offset = new_tokens[min(new_index, len(new_tokens) - 1)].start()
            space_index = bisect_left(spaces, offset, key=lambda space: space.end())
            replacements[spaces[min(space_index, len(spaces) - 1)].start()] += gaps[old_index]
    return _WHITESPACE.sub(lambda space: replacements.get(space.start(), space[0]), new_code)
