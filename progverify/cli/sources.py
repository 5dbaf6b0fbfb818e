"""The `fmt` and `list` commands."""

from pathlib import Path
from typing import Annotated

import typer

import progverify
from progverify.cli.common import ErrorCollector, JsonOption
from progverify.cli.exit_status import ExitStatus
from progverify.files import read_source, write_atomically
from progverify.render.json_lines import format_json_line
from progverify.render.tables import align_columns


def fmt(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Specs and policies.")],
    write: Annotated[
        bool, typer.Option("--write", help="Replace each file, and print nothing.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="List the files that would change, with status 1.")
    ] = False,
    indented: Annotated[
        bool, typer.Option("--indented", help="Print Karel programs in the indented form.")
    ] = False,
) -> None:
    """Print files in the standard layout, keeping their comments."""
    errors, status = ErrorCollector(), ExitStatus.SUCCESS
    for path in map(Path, files):
        with errors.catch_errors():
            text = progverify.format_file(path, indented)
            if not (write or check):
                typer.echo(text, nl=False)
            elif text != read_source(path).text and check:
                typer.echo(f"{path} would change")
                status = ExitStatus.REFUTED
            elif text != read_source(path).text:
                write_atomically(path, text)
    raise errors.create_exit(status)


def list_specs(json: JsonOption = False) -> None:
    """List the bundled specs."""
    specs = list(progverify.list_specs().items())
    lines = [
        format_json_line({"name": name, "description": description}) for name, description in specs
    ]
    typer.echo("\n".join(lines if json else align_columns(specs, left_column_count=2)))
