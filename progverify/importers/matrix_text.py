"""Reads a gain matrix from text: a table, a bracketed literal, or MATLAB's display."""

import re
from decimal import Context, Decimal
from typing import NamedTuple

from progverify.errors import InputError, Position, Source
from progverify.importers.target import ImportTarget, match_name, parse_finite_number
from progverify.tables import Cell, Row, Table, is_name, mask_comments, normalize_number, read_table

_ASSIGNMENT = re.compile(r"\s*(?:>>.*\n\s*)*(?P<name>[A-Za-z_][\w.]*)[ \t]*=(?![,;|\t]\n)")
_SCALE_FACTOR = re.compile(r"\s*(\d+(?:\.\d*)?[eE][-+]?\d{1,3})[ \t]*\*")
_LITERAL_START = re.compile(r"\s*(?P<call>(?:\w+\.)?(?:array|matrix|tensor)\(\s*)?(?=\[)")
_KEYWORD_ARGUMENTS = re.compile(r"(\s*,\s*(dtype=[\w.]+|shape=\([\d, ]*\)))*\s*\)")
_COLUMN_RANGE = re.compile(
    r"(?m)^[ \t]*Columns? (\d{1,9})(?: (?:through|to|and) (\d{1,9}))?:?[ \t]*$"
)
_COMMENT_TOKEN = re.compile(r"""[^][\s,;|()"']+""")
# A list in brackets, but not the arguments of a call.
_BRACKETED_LIST = re.compile(r"(?:[\[{]|(?<!\w)\()([^][(){}]*)[])}]")
# One name with an optional unit, such as `v [m/s]`.
_LIST_ITEM = re.compile(r"[^][\s()=]+\s*(?:[\[(][^][()]*[])])?")
# In `units: V, A`, the symbol `V` is not the sensor `v`.
_UNIT_LIST = re.compile(r"\b(?i:units?)\s*:[\s,]*(?:[A-Z]\b[\s,]*)+")
_BRACKETS_HINT = "write one matrix, as `[1 2; 3 4]` or `[[1, 2], [3, 4]]`"


class LabeledMatrix(NamedTuple):
    values: object
    column_names: list[str] | None = None
    row_names: list[str] | None = None
    # The name of the variable that the file assigns the matrix to.
    variable: str | None = None


def read_matrix(source: Source, target: ImportTarget) -> LabeledMatrix:
    """If the text has two interpretations, only the shapes that `target` accepts select one."""
    text = mask_comments(source.text, inline=True)
    assignment = _ASSIGNMENT.match(text)
    offset = assignment.end() if assignment else 0
    scale = _SCALE_FACTOR.match(text, offset)
    offset = scale.end() if scale else offset
    if opening := _LITERAL_START.match(text, offset):
        table = Table(None, _read_literal(source, text, opening, target), " ")
    elif offset or _COLUMN_RANGE.search(text):
        table = Table(None, _read_display(source, text, offset), " ")
    else:
        table = read_table(source, inline_comments=True)
        _reject_ambiguous_semicolons(table, target)
        table = _drop_note_columns(_separate_range_header(table, target), target)
    if not (table.rows and table.rows[0]):
        raise InputError("there is no gain in this file", Position(source, 0))
    first_column = 1 if _has_index_column(table, target) else 0
    values = [
        [_parse_gain(table, cell, scale[1] if scale else None) for cell in row[first_column:]]
        for row in table.rows
    ]
    row_names = [row[0].text for row in table.rows] if first_column else None
    if table.header:
        names = [cell.text for cell in table.header[first_column:]]
        if not all(map(str.isdecimal, names)):
            return LabeledMatrix(values, names, row_names)
    variable = assignment["name"] if assignment else None
    is_column_vector = len(values[0]) == 1 and len(values) > 1 and not row_names
    gain_count = len(values) if is_column_vector else len(values[0])
    heading = _find_comment_heading(source, gain_count, target)
    sensor_order = heading or target.sensor_names
    has_sensor_rows = len(values[0]) == 1 and row_names and target.has_sensors(row_names)
    if len(sensor_order) == gain_count and not (target.has_explicit_features or has_sensor_rows):
        _reject_contradicting_comments(source, sensor_order, first_column)
    if is_column_vector:
        return LabeledMatrix(values, None, heading, variable)
    return LabeledMatrix(values, heading or (names if table.header else None), row_names, variable)


def _find_comment_heading(
    source: Source, gain_count: int, target: ImportTarget
) -> list[str] | None:
    """numpy writes a header as a comment. A misspelled sensor in one is left to the caller."""
    heading = None
    for comment in re.finditer(r"(?m)^[ \t]*[#%](.*)", source.text):
        text = _UNIT_LIST.sub("", comment[1])
        names = _COMMENT_TOKEN.findall(text.rstrip(": \t").rpartition(":")[2])
        if len(names) != gain_count:
            continue
        unrenamed = [name for name in names if not target.is_renamed(name)]
        is_heading = unrenamed != names or any(target.has_sensors([name]) for name in names)
        if is_heading and all(map(target.resembles_sensor, unrenamed)):
            if heading not in (None, names) and not target.has_ordered_features:
                message = "two comments name the gains' sensors differently"
                raise InputError(message, Position(source, comment.start(1)), "remove one of them")
            heading = names
    return heading


def _find_sensor_indices(text: str, indices: dict[str, int]) -> list[int]:
    """The index of each sensor that `text` names, as `x` or `K_x`, in order of first occurrence."""
    matches = (
        match_name(name, indices)
        for word in re.findall(r"\w+", text)
        for name in (word, re.sub(r"(?i)^k_", "", word))
    )
    return list(dict.fromkeys(index for index in matches if index is not None))


def _contradicts_order(text: str, indices: dict[str, int], first_column: int) -> bool:
    """Whether `text` names sensors out of order, or is a list with a sensor at another index."""
    named_indices = _find_sensor_indices(text, indices)
    if named_indices != sorted(named_indices):
        return True
    items = [item.strip() for item in re.split(r"[,;|\t]", text.strip(" \t,;|"))]
    if len(items) == 1 or not all(map(_LIST_ITEM.fullmatch, items)):
        items = _COMMENT_TOKEN.findall(text)
        # In an equation such as `u = -K x`, the tokens are not column names.
        if "=" in text or len(items) not in (len(indices), len(indices) + first_column):
            return False
    extra_count = len(items) - len(indices)
    offsets = {
        item_index - sensor_index
        for item_index, item in enumerate(items)
        for sensor_index in _find_sensor_indices(item, indices)[:1]
    }
    # Extra items may name the column of row labels, or columns before or after the gains.
    valid_offsets = range(min(first_column, extra_count), extra_count + 1)
    return extra_count >= 0 and (len(offsets) > 1 or not offsets.issubset(valid_offsets))


def _reject_contradicting_comments(
    source: Source, sensor_order: list[str], first_column: int
) -> None:
    """Raise if a comment implies an order of the gains other than `sensor_order`."""
    indices = {name: index for index, name in enumerate(sensor_order)}
    message = "this comment contradicts the order in which the gains would be read: " + ", ".join(
        sensor_order[:12]
    )
    hint = "name a sensor for each gain, in order, with --features or in a header row"
    single_sensor_comments: list[tuple[int, Position]] = []
    for comment in re.finditer(r"[#%]+[ \t]*(.*)", source.text):
        text, position = _UNIT_LIST.sub("", comment[1]), Position(source, comment.start(1))
        segments = [text, *text.split(":"), *_BRACKETED_LIST.findall(text)]
        if re.search(r"[,;|]", right_side := text.rpartition("=")[2]):
            segments.append(right_side)
        if any(_contradicts_order(segment, indices, first_column) for segment in segments):
            raise InputError(message, position, hint)
        if len(named_indices := _find_sensor_indices(text, indices)) == 1:
            single_sensor_comments.append((named_indices[0], position))
    # One comment for each sensor is a list that spans several lines.
    if sorted(index for index, _ in single_sensor_comments) == list(range(len(sensor_order))):
        for expected_index, (index, position) in enumerate(single_sensor_comments):
            if index != expected_index:
                raise InputError(message, position, hint)


def _parse_gain(table: Table, cell: Cell, scale: str | None) -> float:
    if not cell.text:
        raise InputError("a gain is missing here", cell.position)
    text = table.get_value(cell)
    try:
        if not normalize_number(text):
            raise InputError(f"a gain should be a finite number, and is `{text[:40]}`")
        gain = parse_finite_number(text, "a gain")
        if scale is None or gain == 0:
            return gain
        # The product is decimal, so 1.0e+03 * 0.0023 is 2.3 with a single rounding.
        return parse_finite_number(Context().multiply(Decimal(scale), Decimal(text)), "a gain")
    except InputError as error:
        raise InputError(error.message, cell.position) from None


def _split_row(source: Source, text: str, start: int, end: int) -> Row:
    """The cells of `text[start:end]`, separated either by commas or by whitespace."""
    row_text = text[start:end]
    if gap := re.search(r"(^|,)\s*,", row_text):
        raise InputError("a gain is missing here", Position(source, start + gap.end() - 1))
    if "," in row_text.rstrip(", \t\n") and (space := re.search(r"[^\s,]\s+[^\s,]", row_text)):
        message = "this row has commas and spaces as separators, so a comma may be a decimal mark"
        raise InputError(message, Position(source, start + space.start() + 1), "use decimal points")
    words = re.finditer(r"[^\s,]+", row_text)
    return [Cell(word[0], Position(source, start + word.start())) for word in words]


def _split_rows(source: Source, text: str, start: int, end: int, pattern: str) -> list[Row]:
    """A row for each match of `pattern` in `text[start:end]` that is not blank."""
    matches = re.compile(pattern).finditer(text, start, end)
    return [row for match in matches if (row := _split_row(source, text, *match.span()))]


def _require_rectangular(rows: list[Row]) -> list[Row]:
    for row in rows:
        if len(row) != len(rows[0]):
            message = f"this row has {len(row)} gains, and the first row has {len(rows[0])}"
            raise InputError(message, row[0].position)
    return rows


def _read_literal(
    source: Source, text: str, opening: re.Match[str], target: ImportTarget
) -> list[Row]:
    """`[1 2; 3 4]`, `[[1, 2], [3, 4]]`, or numpy's `array(...)` around either."""
    start = opening.end()
    nested = re.compile(r"\[\s*(?:\[[^][;]*\]\s*(?:[,;]\s*)?)+\]").match(text, start)
    if not (literal := nested or re.compile(r"\[[^][]*\]").match(text, start)):
        message = "these brackets are unbalanced, or do not hold a matrix"
        raise InputError(message, Position(source, start), _BRACKETS_HINT)
    end = literal.end()
    call_end = _KEYWORD_ARGUMENTS.match(text, end) if opening["call"] else None
    suffix = re.compile(r"\s*;?\s*(%.*\s*)?").match(text, call_end.end() if call_end else end)
    assert suffix
    if suffix.end() < len(text) or (opening["call"] and not call_end):
        position = Position(source, suffix.end())
        raise InputError(
            "unexpected text after the matrix, or a missing `)`", position, _BRACKETS_HINT
        )
    if nested:
        rows = _split_rows(source, text, start + 1, end, r"(?<=\[)[^][]+(?=\])")
    else:
        rows = _split_rows(source, text, start + 1, end - 1, r"[^;\n]+")
        cells = [cell for row in rows for cell in row]
        # A line break ends a row in MATLAB, and wraps a long vector in numpy.
        if ";" not in literal[0] and (opening["call"] or len(cells) == target.feature_count):
            rows = [cells]
    return _require_rectangular(rows)


def _read_display(source: Source, text: str, start: int) -> list[Row]:
    """Rows separated by line breaks, in one block or in blocks headed `Columns 1 through 7`."""
    if next_assignment := re.compile(r"(?m)^[ \t]*\w+[ \t]*=").search(text, start):
        position = Position(source, next_assignment.start())
        raise InputError(
            "this file holds more than one variable", position, "keep only the gain matrix"
        )
    headings = list(_COLUMN_RANGE.finditer(text, start))
    end_offsets = [*(heading.start() for heading in headings), len(text.rstrip("; \t\n"))]
    rows = _require_rectangular(_split_rows(source, text, start, end_offsets[0], r".+"))
    if rows and headings:
        raise InputError("this row is in no block of columns", rows[0][0].position)
    for heading, end in zip(headings, end_offsets[1:], strict=True):
        block = _require_rectangular(_split_rows(source, text, heading.end(), end, r".+"))
        first_column, last_column = int(heading[1]), int(heading[2] or heading[1])
        rows = rows or [[] for _ in block]
        position = Position(source, heading.start())
        column_count = last_column - first_column + 1
        if not block or len(block) != len(rows) or len(block[0]) != column_count:
            message = f"this block should have {len(rows) or 1} rows of {column_count} gains"
            raise InputError(message, position)
        if first_column != len(rows[0]) + 1:
            raise InputError(f"this block should start at column {len(rows[0]) + 1}", position)
        for row, cells in zip(rows, block, strict=True):
            row += cells
    return rows


def _reject_ambiguous_semicolons(table: Table, target: ImportTarget) -> None:
    """`1,2;3,4` is one row with decimal commas, or two rows in MATLAB's syntax."""
    if table.delimiter != ";" or table.header or len(table.rows) != 1:
        return
    [row] = table.rows
    widths = {cell.text.count(",") + 1 for cell in row}
    if len(widths) == 1 and (width := widths.pop()) > 1 and target.accepts_shape(len(row), width):
        raise InputError(
            "this line is ambiguous: `;` may separate rows, or cells with decimal commas",
            row[0].position,
            "write `[1, 2; 3, 4]` for two rows, or `1.2;3.4` for one",
        )


def _separate_range_header(table: Table, target: ImportTarget) -> Table:
    """pandas names unnamed columns `0,1,2`, after an empty cell if it writes the index."""
    if table.header or len(table.rows) < 2:
        return table
    first_row, *rows = table.rows
    has_index = not first_row[0].text
    label_cells = first_row[1:] if has_index else first_row
    labels = [cell.text for cell in label_cells]
    if labels != [str(index) for index in range(len(labels))]:
        return table
    fits_as_header = target.accepts_shape(len(rows), len(labels))
    fits_as_gains = not has_index and target.accepts_shape(len(table.rows), len(labels))
    # `0` and `0,1` are plausible gains; a longer range is not.
    is_short = len(labels) < 3
    if fits_as_gains and is_short and not fits_as_header:
        return table
    if fits_as_gains and (is_short or not fits_as_header):
        raise InputError(
            f"the row `{','.join(labels[:12])}` may be gains, or the column numbers of pandas",
            first_row[0].position,
            "write `0.0` if it is a gain; otherwise delete the row",
        )
    return Table(first_row, rows, table.delimiter)


def _drop_note_columns(table: Table, target: ImportTarget) -> Table:
    """Drop columns after the first that hold only text, unless the header names a sensor."""
    if not (table.header and table.rows):
        return table
    indices = [
        index
        for index, name in enumerate(table.header)
        if index == 0
        or target.has_sensors([name.text])
        or not all(is_name(row[index].text) or not row[index].text for row in table.rows)
    ]
    header, *rows = [[row[index] for index in indices] for row in (table.header, *table.rows)]
    return Table(header, rows, table.delimiter)


def _has_index_column(table: Table, target: ImportTarget) -> bool:
    """Whether the first column labels the rows, as pandas' index does."""
    if len(table.rows[0]) < 2:
        return False
    corner = table.header[0].text if table.header else None
    if corner in ("", "Unnamed: 0"):
        return True
    if corner and target.has_sensors([corner]):
        return False
    return corner == "index" or all(is_name(row[0].text) for row in table.rows)
