"""Reads delimited text as spreadsheets, pandas and numpy write it: gains and demonstrations."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from progverify.errors import InputError, Position, Source

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# The separator in `1,234` or `1.234` may be a decimal mark or a thousands separator.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A spreadsheet's error value in any locale: `#DIV/0!`, `#NAME?`, `#N/A`, `#NV`, or the `###` of
# a column that is too narrow. An unknown upper-case word counts if numeric cells follow it.
_ERROR_VALUE = re.compile(
    r"""
    \#(?:[^\W\d]|[¡¿])[^\s,;|]*[!?](?![^\s,;|])
    | \#(?:[^\W\d]/[^\W\d]|NV)\b
    | \#[A-Z_.\#]+[ ]*[,;|\t].*[\d\#]
    | \#\#+[ ]+[-+]?[\d.]
    """,
    re.VERBOSE,
)
_MISSING_VALUES = {"", "na", "n/a", "nan", "inf", "infinity", "null", "none"}
# In order of precedence: a file with any other delimiter may also have decimal commas.
_DELIMITERS = {
    ";": re.compile(r";\s*\S"),
    "\t": re.compile(r"[^,;\s] *\t\s*[^,;\s]"),
    "|": re.compile(r"\|"),
    ",": re.compile(","),
}


class Cell(NamedTuple):
    """`text` has no quotes or surrounding whitespace."""

    text: str
    position: Position


type Row = list[Cell]


@dataclass(frozen=True)
class Table:
    """Every row has as many cells as `header`, or without a header as the first row.

    `delimiter` is a space if any run of whitespace separates cells.
    """

    header: Row | None
    rows: list[Row]
    delimiter: str

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks of the numbers in which they cannot be thousands separators."""
        texts = (normalize_number(cell.text) or "" for row in self.rows for cell in row)
        return {
            mark
            for text in texts
            if not _THOUSANDS.fullmatch(text)
            for mark in ".,"
            if mark in text
        }

    def get_value(self, cell: Cell) -> str:
        """The text of `cell`, in Python's spelling if it is a number."""
        if (text := normalize_number(cell.text)) is None:
            return cell.text
        if _THOUSANDS.fullmatch(text):
            mark = "," if "," in text else "."
            default_marks = {".", ","} if self.delimiter == ";" else {"."}
            if mark not in (self._decimal_marks or default_marks):
                raise InputError(
                    f"the `{mark}` in `{cell.text}` may be a decimal mark or a thousands separator",
                    cell.position,
                    "use one decimal mark throughout the file, and no thousands separators",
                )
        return text.replace(",", ".")


def normalize_number(text: str) -> str | None:
    """`text` with ASCII minus signs, or None if it is not a decimal number."""
    text = text.replace("−", "-")
    return text if _NUMBER.fullmatch(text) else None


def is_error_value(text: str) -> bool:
    """Whether `text` starts with a spreadsheet's error value."""
    return bool(_ERROR_VALUE.match(text))


def is_name(text: str) -> bool:
    """Whether `text` can name a row or a column: it is not a number, error or missing value."""
    return text.lower() not in _MISSING_VALUES and (text[0].isalpha() or text[0] == "_")


def mask_comments(text: str, inline: bool) -> str:
    """`text` with comments replaced by spaces, which preserves offsets.

    A comment is a line that starts with `#`. If `inline`, a `#` starts one in any column, and so
    does MATLAB's `%` at the start of a line.
    """

    def mask_comment(match: re.Match[str]) -> str:
        return match[0] if is_error_value(match[0].lstrip()) else " " * len(match[0])

    pattern = r"(?m)^[ \t]*#.*" + (r"|^[ \t]*%.*|(?<![,;|\t])#.*|# .*" if inline else "")
    return re.sub(pattern, mask_comment, text)


def _detect_delimiter(text: str) -> str:
    """The delimiter that occurs, outside quotes, in the most lines."""
    lines = [line for line in re.sub(r'"[^"]*"', "q", text).split("\n") if line.strip(" \t,;|")]
    line_counts = {
        candidate: sum(bool(pattern.search(line)) for line in lines)
        for candidate, pattern in _DELIMITERS.items()
    }
    delimiter = max(line_counts, key=line_counts.__getitem__)
    if not line_counts[delimiter]:
        return " "
    if delimiter == "\t":
        # Hand-aligned numbers mix tabs and spaces.
        cell_words = (cell.split() for line in lines for cell in line.split("\t"))
        if any(len(words) > 1 and all(map(normalize_number, words)) for words in cell_words):
            return " " if all(map(normalize_number, lines[-1].split())) else delimiter
    return delimiter


def _split_rows(source: Source, text: str, delimiter: str) -> Iterator[Row]:
    """The rows of `text` that are not blank. Its offsets are those of `source`."""
    if delimiter == " ":
        text = re.sub(r"[^\S\n]", " ", text)
    else:
        # csv rejects spaces after a closing quote, so they are moved behind the delimiter.
        text = re.sub(rf'"( +)([{delimiter}])', r'"\2\1', text)
    lines = text.split("\n")
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    start = line_count = 0
    try:
        for fields in reader:
            end = start + sum(len(line) + 1 for line in lines[line_count : reader.line_num])
            row, offset = [], start
            for field in fields:
                offset = max(offset, text.find(field.strip(), offset, end))
                row.append(Cell(field.strip().strip("'"), Position(source, min(offset, end - 1))))
                offset += len(field.strip()) + 1
            if any(cell.text for cell in row):
                yield row
            start, line_count = end, reader.line_num
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}", Position(source, start)) from None


def _count_cells(row: Row) -> int:
    """The length of `row` without its trailing empty cells."""
    return max(index + 1 for index, cell in enumerate(row) if cell.text)


def _find_header(rows: Sequence[Row]) -> int | None:
    """The index of the header. Shorter rows that start with text, above it, are titles."""
    widths = Counter(map(_count_cells, reversed(rows)))
    [(width, _)] = widths.most_common(1)
    candidate = None
    for index, row in enumerate(rows):
        texts = [cell.text for cell in row if cell.text]
        if normalize_number(texts[0]) or is_error_value(texts[0]):
            break
        is_header = sum(map(is_name, texts)) > sum(bool(normalize_number(text)) for text in texts)
        if _count_cells(row) >= width:
            if is_header:
                return index
            if candidate is not None or index + 1 == len(rows):
                break
        if is_header and (candidate is None or _count_cells(row) > _count_cells(rows[candidate])):
            candidate = index
    # This header has unnamed last columns, or too few, which `_align_rows` reports.
    return candidate


def _is_padded_title(rows: Sequence[Row]) -> bool:
    """Whether the first row is one cell that a spreadsheet padded to the width of the next."""
    return len(rows) > 1 and _count_cells(rows[0]) == 1 < _count_cells(rows[1]) <= len(rows[0])


def _align_rows(header: Row | None, rows: Sequence[Row]) -> list[Row]:
    """`rows` with one width, which drops or adds only trailing empty cells."""
    width = _count_cells(header or rows[0])
    first_row_name = "heading" if header else "first row"
    named_width = width
    if header:
        width = min(len(header), max(map(_count_cells, rows)))
    for row in rows:
        if len(row) < named_width or _count_cells(row) > width:
            message = (
                f"this row has {_count_cells(row)} cells, and the {first_row_name} has {width}"
            )
            raise InputError(message, row[0].position)
    return [row[:width] + [Cell("", row[-1].position)] * (width - len(row)) for row in rows]


def read_table(source: Source, inline_comments: bool = False) -> Table:
    """Comments, blank rows, titles above the header and empty margin columns are dropped."""
    text = mask_comments(source.text, inline_comments)
    if directive := re.match(r"(?i)sep=([,;|\t])$", text.partition("\n")[0]):
        text, delimiter = " " * directive.end() + text[directive.end() :], directive[1]
    else:
        delimiter = _detect_delimiter(text)
    rows = list(_split_rows(source, text, delimiter))
    if not rows:
        return Table(None, [], delimiter)
    header_index = _find_header(rows)
    rows = rows[header_index or 0 :]
    if header_index is not None and _is_padded_title(rows):
        header_index, rows = None, rows[1:]
    # Without a header, an empty first column of a CSV file may be a missing value.
    while (header_index is not None or delimiter == "\t") and not any(row[0].text for row in rows):
        rows = [row[1:] for row in rows]
    if header_index is None:
        return Table(None, _align_rows(None, rows), delimiter)
    header, *rows = _align_rows(rows[0], rows)
    return Table(header, rows, delimiter)
