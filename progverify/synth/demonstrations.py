"""Reads demonstrations: JSON traces from `run --trace --json`, or CSV tables."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError, Position, Source, suggest_name
from progverify.files import iter_json_values, read_source
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import BOOL, INT, REAL, Type
from progverify.syntax.typed import Symbol
from progverify.tables import Cell, Table, is_error_value, normalize_number, read_table

_BOOLEAN_VALUES = {"false": 0, "true": 1, "0": 0, "1": 1}
_LAST_LEADING_COMMENT = re.compile(r"((?:#.*\n)*)#(?= [A-Za-z_])")


@dataclass(frozen=True)
class DemoStep:
    """One step's values by name. For a table, they are cells keyed by lowercase column name."""

    values: Mapping[str, Any]
    position: Position
    table: Table | None = None

    def has_value(self, name: str) -> bool:
        return name in self.values or name.lower() in self.values

    def get_raw_value(self, name: str) -> Any:
        if not self.has_value(name):
            raise InputError(
                f"there is no value for `{name}` here",
                self.table.header[0].position
                if self.table and self.table.header
                else self.position,
                suggest_name(name, self.values),
            )
        return self.values[name if name in self.values else name.lower()]

    def get_number(self, name: str, value_type: Type) -> float:
        return self.parse_value(self.get_raw_value(name), name, value_type)

    def parse_value(self, value: Any, name: str, value_type: Type) -> float:
        """Parse `value` as a number. Booleans and enum values become zero-based indices."""
        text, position = str(value).strip(), self.position
        if self.table and isinstance(value, Cell):
            text, position = self.table.get_value(value), value.position
        word_indices = {member.lower(): index for index, member in enumerate(value_type.members)}
        if value_type == BOOL:
            word_indices = _BOOLEAN_VALUES
        if not value_type.is_numeric:
            if text in value_type.members:
                return value_type.members.index(text)
            if text.lower() in word_indices:
                return word_indices[text.lower()]
        elif "," not in text and (numeral := normalize_number(text)):
            number = float(numeral)
            if abs(number) <= MAX_INTEGER and (value_type != INT or number == math.floor(number)):
                return number
        if value_type.members:
            expected = " or ".join(value_type.members)
        elif value_type == BOOL:
            expected = "true or false"
        elif value_type == INT:
            expected = "an integer of magnitude at most 2^53"
        else:
            expected = "a number of magnitude at most 2^53"
        raise InputError(f"`{name}` is `{text[:40]}` here, and should be {expected}", position)


@dataclass(frozen=True)
class Demonstration:
    steps: list[DemoStep]
    # The JSON record of the trace, with its other fields.
    record: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DemonstrationSet:
    runs: list[Demonstration]

    def has_column(self, name: str) -> bool:
        return all(run.steps[0].has_value(name) for run in self.runs)

    def to_columns(self, symbols: Sequence[Symbol]) -> list[dict[str, Array]]:
        """Return, for each run, one column of values for each of `symbols`."""
        return [
            {
                symbol.name: np.array(
                    [step.get_number(symbol.name, symbol.type) for step in run.steps], float
                )
                for symbol in symbols
            }
            for run in self.runs
        ]


def read_demos(paths: Sequence[Path]) -> DemonstrationSet:
    readers = {
        ".json": _read_json_runs,
        ".jsonl": _read_json_runs,
        ".csv": _read_csv_runs,
        ".tsv": _read_csv_runs,
    }
    runs = []
    for path in paths:
        if path.suffix.lower() not in readers:
            hint = f"its name should end in {' or '.join(readers)}"
            raise InputError(f"cannot determine the format of {path}", hint=hint)
        source = read_source(path)
        if not (file_runs := list(readers[path.suffix.lower()](source))):
            raise InputError("there is no demonstration in this file", Position(source, 0))
        runs += file_runs
    return DemonstrationSet(runs)


def _read_json_runs(source: Source) -> Iterator[Demonstration]:
    for value, position in iter_json_values(source):
        for record in value if isinstance(value, list) else [value]:
            steps = record.get("steps") if isinstance(record, dict) else None
            if not (
                steps
                and isinstance(steps, list)
                and all(isinstance(record_step, dict) for record_step in steps)
            ):
                raise InputError(
                    "this record has no `steps`", position, "write one with `run --trace --json`"
                )
            params = record["params"] if isinstance(record.get("params"), dict) else {}
            yield Demonstration([DemoStep(params | step, position) for step in steps], record)


def _read_csv_runs(source: Source) -> Iterator[Demonstration]:
    """A run ends where `episode` changes, or where `t` does not increase."""
    table = read_table(source)
    if table.header is None and (comment := _LAST_LEADING_COMMENT.match(source.text)):
        # numpy writes the header as a comment.
        table = read_table(Source(source.name, f"{comment[1]} {source.text[comment.end() :]}"))
    if not table.rows:
        return
    if table.header is None:
        hint = "add a first row that names the sensor or action of each column"
        raise InputError("this table has no heading", table.rows[0][0].position, hint)
    lowercase_counts = Counter(cell.text.lower() for cell in table.header)
    keys = [
        cell.text if lowercase_counts[cell.text.lower()] > 1 else cell.text.lower()
        for cell in table.header
    ]
    for name, count in Counter(keys).items():
        if name and count > 1:
            raise InputError(f"there are two columns called `{name}`", table.header[0].position)
    steps: list[DemoStep] = []
    for row in table.rows:
        step = DemoStep(dict(zip(keys, row, strict=True)), row[0].position, table)
        if steps and _is_run_start(step, steps[-1]):
            yield Demonstration(steps)
            steps = []
        steps.append(step)
    yield Demonstration(steps)


def _get_episode(step: DemoStep) -> str:
    cell: Cell = step.get_raw_value("episode")
    if not cell.text or is_error_value(cell.text):
        message = f"`episode` is `{cell.text[:40]}` here, and should be a name or a number"
        raise InputError(message, cell.position)
    return cell.text


def _is_run_start(step: DemoStep, previous: DemoStep) -> bool:
    if step.has_value("episode"):
        return _get_episode(previous) != _get_episode(step)
    return step.has_value("t") and previous.get_number("t", REAL) >= step.get_number("t", REAL)
