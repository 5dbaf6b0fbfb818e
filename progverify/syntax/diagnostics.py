"""Converts Lark's parse errors into messages for the author of the file."""

import re
import unicodedata

from lark import Lark, UnexpectedCharacters, UnexpectedToken

from progverify.errors import InputError, Position, Source, suggest_closest_name

# Other keywords may be used as names, since they never occur where a name is valid.
RESERVED_WORDS = {"if", "then", "else", "implies", "or", "and", "not", "true", "false"}
RESERVED_WORDS |= {"always", "eventually", "reachable", "terminates", "def", "let", "memory"}

# Terminals that are described as a group whenever the group's first terminal is accepted.
_TERMINAL_GROUPS = {
    "a value": (
        "INTEGER REAL NAME PRIMED HOLE LPAR TRUE FALSE IF NOT MINUS PLUS LSQB NUMERIC_ROW INITIALLY"
        " PROBABILITY_CALL"
    ),
    "an operator": (
        "TIMES DIVIDE MATMUL PLUS MINUS RELATION CIRCUMFLEX AND OR IMPLIES LPAR LSQB SEMICOLON"
    ),
}
_TERMINAL_DESCRIPTIONS = {
    "NAME": "a name",
    "TARGET": "`action = ...`",
    "PRIMED": "`name' = ...`",
    "STRING": 'a "quoted path"',
    "$END": "the end of the file",
    "INTEGER": "an integer",
    "PROGRAM": "`DEF run`",
    "RELATION": "a comparison",
    "CONST": "`const`",
    "QUERY": "`query`",
    "LEMMA": "`lemma`",
    "LAYER": "`layer`",
    "_STEPS_BEFORE_UNTIL": "`steps until`",
    "FUEL": "`fuel`",
    "MODE": "`mode`",
    "ORIGIN": "`mode -> ...`",
    "_ARROW": "`->`",
    "COUNT": "`R=n`",
    "_INDENT": "an indented block",
    "_DEDENT": "the end of the block",
}
_TERMINAL_DESCRIPTIONS |= {f"_{letter.upper()}_OPEN": f"`{letter}(`" for letter in "mwierc"}
_TERMINAL_DESCRIPTIONS |= {f"_{letter.upper()}_CLOSE": f"`{letter})`" for letter in "mwierc"}
# Hints for syntax from other languages and for encoding errors, tried in this order.
_COMMON_MISTAKE_HINTS = {
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`",
    "**": "write `^` for a power",
    "//": "a comment starts with `#`",
    "%": "write `mod(a, b)`",
    "–": "write `-` for minus",
    "—": "write `-` for minus",
    "×": "write `*`",
    "’": "write the plain apostrophe `'`",
    "′": "write the plain apostrophe `'`",
    "“": 'write the plain quote `"`',
    '"': "close the quote on the same line",
    "\ufffd": "a character was lost here, perhaps a minus sign; type it again",
    "\0": "save the file with the UTF-8 encoding",
}
# Hints for a step bound that starts with the wrong keyword.
_BOUND_HINTS = {
    "for": "after `eventually` or `until`, write `within N steps`; `for` goes with `always`",
    "within": "after `always` or a query, write `for N steps`; `within` goes with `eventually`",
}
_EXPECTED_IN_PROPERTY = re.compile(r"(?i)\b(property|lemma)\s+\w+\s*:\s*+.*\bexpected\s+\Z")


def make_syntax_error(
    error: UnexpectedToken | UnexpectedCharacters, source: Source, parser: Lark
) -> InputError:
    """Build an error with the position, the unexpected token and the expected terminals."""
    # After the start rule has been reduced, the parser reports no accepted terminals.
    accepted = set(error.interactive_parser.accepts()) or {"$END"}
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        offset, word, actual = error.token.end_pos or 0, "", "end of the file"
    else:
        offset = error.pos_in_stream or 0
        word = error.token.value if isinstance(error, UnexpectedToken) else error.char
        actual = f"`{word[:40].partition(chr(10))[0]}`"
        if isinstance(error, UnexpectedToken) and not word:
            actual = "indent" if error.token.type == "_INDENT" else "end of the block"
        if len(word) == 1 and not (word.isascii() and word.isprintable()):
            actual = f"character U+{ord(word):04X} {unicodedata.name(word, '')}".strip()
    if word.lower() == "return" and _EXPECTED_IN_PROPERTY.search(source.text, 0, offset):
        return InputError(
            "`expected return` is a query, and cannot be part of a property",
            Position(source, offset),
            "write `query name: expected return`, with no comparison",
        )
    expected = _describe_terminals(accepted, parser)
    expected_text = (
        ", ".join(expected[:-1]) + " or " + expected[-1] if len(expected) > 1 else expected[0]
    )
    hint = _find_hint(source.text, offset, word, accepted, expected)
    return InputError(
        f"unexpected {actual}; expected {expected_text}", Position(source, offset), hint
    )


def _describe_terminals(accepted: set[str], parser: Lark) -> list[str]:
    group_descriptions = []
    # The grammar allows temporal operators in any expression, but only a property may have them.
    if "REACHABLE" not in accepted:
        accepted = accepted - {"ALWAYS", "EVENTUALLY"}
    if "RPAR" in accepted:
        accepted = accepted - {"UNTIL"}
    for description, group in _TERMINAL_GROUPS.items():
        if group.split()[0] in accepted:
            group_descriptions.append(description)
            accepted = accepted - set(group.split())
    terminal_descriptions = [
        _TERMINAL_DESCRIPTIONS.get(name) or f"`{parser.get_terminal(name).pattern.value}`"
        for name in accepted
    ]
    return group_descriptions + sorted(terminal_descriptions)


def _find_hint(
    text: str, offset: int, word: str, accepted: set[str], expected: list[str]
) -> str | None:
    """`accepted` has the names of the accepted terminals, and `expected` their descriptions."""
    accepts_value = "INTEGER" in accepted
    accepts_operator = "TIMES" in accepted
    accepts_name = "NAME" in accepted and not accepts_value
    accepts_update = "PRIMED" in accepted and not accepts_value
    if word == "." and text[offset - 1 : offset].isdigit():
        return "a real number has a digit after its point, as in `5.0`"
    if word.lower() == "const" and "CONST" in accepted:
        return "write `const name = value`"
    if word.lower() == "layer" and "LAYER" in accepted:
        return "write `layer name[r, c] = ...`"
    if word.lower() in ("query", "lemma") and word.upper() in accepted:
        return f"write `{word} name: ...`"
    if word.lower() in _BOUND_HINTS and re.search(r"(?i)\bsteps?\b", text[offset:].split("\n")[0]):
        return _BOUND_HINTS[word.lower()]
    if word == "=" and accepts_operator:
        return "write `==` to compare"
    if word.lower() in ("if", "not") and accepts_value:
        return f"put this `{word}` and its operands in parentheses"
    if word.lower() in RESERVED_WORDS and accepts_name:
        return f"`{word}` is a reserved word"
    if word.isidentifier() and accepts_update and "TARGET" not in accepted:
        return f"write `{word}' = ...` for a next value, or `let {word} = ...` for a new name"
    if word == '"' or not word.startswith('"'):
        for mistake, mistake_hint in _COMMON_MISTAKE_HINTS.items():
            if text.startswith(mistake, offset) or (
                len(mistake) == 2 and text.startswith(mistake, offset - 1)
            ):
                return mistake_hint
    if word.isidentifier():
        keywords = [
            description.strip("`") for description in expected if description.strip("`").isalpha()
        ]
        return suggest_closest_name(word, keywords)
    return None
