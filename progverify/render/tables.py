"""Formats rows of values as aligned columns. Cells are never truncated."""

from collections.abc import Sequence

from progverify.results import Step, Value

# An abbreviated trace keeps this many of its first and of its last steps.
_HEAD_STEP_COUNT, _TAIL_STEP_COUNT = 4, 8


def format_cell(value: Value, use_full_precision: bool = False) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0") if use_full_precision else f"{value:.6g}"
    if value is None:
        return "-"
    return str(value).lower() if isinstance(value, bool) else str(value)


def align_columns(rows: Sequence[Sequence[str]], left_column_count: int = 0) -> list[str]:
    """The first `left_column_count` columns are left-aligned, and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text.ljust(width) if index < left_column_count else text.rjust(width)
            for index, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def format_trace_table(
    params: Step, steps: Sequence[Step], show_all_steps: bool, use_full_precision: bool = False
) -> list[str]:
    """One line per step. The middle of a long trace is omitted unless `show_all_steps`."""
    assignments = [
        f"{name} = {format_cell(value, use_full_precision)}" for name, value in params.items()
    ]
    lines = [", ".join(assignments)] if params else []
    if not steps:
        return lines
    step_indices: Sequence[int | None] = range(len(steps))
    if not show_all_steps and len(steps) > 2 * (_HEAD_STEP_COUNT + _TAIL_STEP_COUNT):
        step_indices = [*step_indices[:_HEAD_STEP_COUNT], None, *step_indices[-_TAIL_STEP_COUNT:]]
    rows = [["t", *steps[0]]]
    for t in step_indices:
        cells = (
            ["..."] * len(rows[0])
            if t is None
            else [str(t), *(format_cell(value, use_full_precision) for value in steps[t].values())]
        )
        rows.append(cells)
    return lines + align_columns(rows)
