"""The `serve` command."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import progverify


def serve(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIRECTORY]", help="The only directory that is read.")
    ] = Path(),
    port: Annotated[int, typer.Option(metavar="N", help="0 selects a free port.")] = 8765,
) -> None:
    """Edit, step through and verify policies in a web page, on this machine only."""
    with suppress(KeyboardInterrupt):
        progverify.serve(
            directory, port, lambda address: typer.echo(f"{address}  (Ctrl-C stops the server)")
        )
    # A thread may be waiting for a proof, and its process ends with this one.
    os._exit(0)
