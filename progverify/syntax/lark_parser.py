"""Code shared by the parsers: grammar loading, token positions and error conversion."""

import pickle
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from io import BytesIO
from typing import Any, TypedDict

import lark
from lark import Lark, TextSlice, Token, Transformer, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from progverify.cache_entries import CacheEntry
from progverify.errors import Position, Source
from progverify.files import GRAMMAR_DIRECTORY
from progverify.floating_point import use_default_mode
from progverify.syntax.diagnostics import make_syntax_error

# Parsers are shared between files, so the rule callbacks get the current source from here.
CURRENT_SOURCE: ContextVar[Source] = ContextVar("source")

RuleChildren = list[Any]


class NamePositions(TypedDict):
    """The position keyword arguments of a `NamedStatement`."""

    position: Position
    name_position: Position


def get_token_position(token: Token) -> Position:
    return Position(CURRENT_SOURCE.get(), token.start_pos or 0)


def get_name_positions(keyword: Token, name: Token) -> NamePositions:
    return {"position": get_token_position(keyword), "name_position": get_token_position(name)}


def load_grammar(
    grammar_names: Sequence[str],
    start_rules: list[str],
    builder: Transformer[Token, Any],
    postlex: PostLex,
    lexer: str = "contextual",
) -> Lark:
    grammar = "".join(
        (GRAMMAR_DIRECTORY / f"{name}.lark").read_text("utf-8") for name in grammar_names
    )
    # The saved parser includes `builder` and `postlex`, pickled by class name and state.
    options = start_rules, lexer, pickle.dumps((builder, postlex)), tuple(postlex.always_accept)
    entry = CacheEntry("parsers", (grammar, options, lark.__version__, sys.version))
    if payload := entry.read_payload():
        return Lark.load(BytesIO(payload))
    parser = Lark(
        grammar, parser="lalr", lexer=lexer, start=start_rules, transformer=builder, postlex=postlex
    )
    stream = BytesIO()
    parser.save(stream)
    entry.write_payload(stream.getvalue())
    return parser


@use_default_mode()
def run_parser(parser: Lark, source: Source, start: str, text: str | TextSlice[str]) -> Any:
    """Parse `text`, which is `source.text` or a slice of it, with the start rule `start`."""
    CURRENT_SOURCE.set(source)
    try:
        return parser.parse(text, start)
    except (UnexpectedToken, UnexpectedCharacters) as error:
        raise make_syntax_error(error, source, parser) from None
