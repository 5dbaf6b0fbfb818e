"""The `recheck` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

import progverify
from progverify.cli.common import ErrorCollector, JsonOption, compute_exit_status, show_spinner
from progverify.cli.directories import SMTLIB_SCRIPT, OutputDirectory
from progverify.render.json_lines import format_json_line
from progverify.render.text import format_recheck


def recheck(
    files: Annotated[
        list[str], typer.Argument(metavar="CERTIFICATE...", help="From `verify --certificate`.")
    ],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Timeout for each.")] = 60,
    smtlib: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save the solver's queries, for another solver to check."),
    ] = None,
    no_jit: Annotated[
        bool, typer.Option("--no-jit", help="Run the compiled kernels as plain Python (slow).")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Check certificates again, with no search and no other file.

    Exit status: 0 all hold, 1 one is rejected, 2 bad input, 3 timeout.
    """
    errors, verdicts = ErrorCollector(), set()
    directory = None
    if smtlib:
        directory = OutputDirectory(smtlib, ".smt2", SMTLIB_SCRIPT, list(map(Path, files)))
        for file in files:
            directory.require_replaceable(_list_old_scripts(directory, Path(file).stem))
    for file in files:
        with errors.catch_errors():
            with show_spinner("rechecking"):
                result = progverify.recheck(
                    file, timeout=timeout, smtlib=bool(directory), jit=not no_jit
                )
            verdicts.add(result.verdict)
            try:
                typer.echo(format_json_line(result.as_dict()) if json else format_recheck(result))
            finally:
                if directory:
                    _replace_scripts(directory, Path(file).stem, result.scripts)
    raise errors.create_exit(compute_exit_status(verdicts))


def _list_old_scripts(directory: OutputDirectory, stem: str) -> list[Path]:
    """STEM-2-0001 is not listed: it belongs to the certificate STEM-2."""
    pattern = re.escape(stem) + r"-[0-9]{4,}(-[0-9]{1,3})?"
    return [path for path in directory.list_old_paths(stem) if re.fullmatch(pattern, path.stem)]


def _replace_scripts(directory: OutputDirectory, stem: str, scripts: list[str] | None) -> None:
    """`scripts` is None unless the certificate holds. Stale scripts would look like its proof."""
    for number, script in enumerate(scripts or (), 1):
        directory.write_file(f"{stem}-{number:04}", script)
    for path in _list_old_scripts(directory, stem):
        directory.remove_file(path)
    if scripts is not None:
        noun = "script" if len(scripts) == 1 else "scripts"
        message = f"saved {len(scripts):,} {noun} in {directory.path}"
        typer.echo(message if scripts else "this proof relies on no solver's query", err=True)
