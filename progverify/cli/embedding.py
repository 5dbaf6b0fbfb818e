"""The command that trains an embedding of Karel programs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import progverify
from progverify.cli.common import (
    JobsOption,
    JsonOption,
    MethodOption,
    SeedOption,
    parse_assignments,
)
from progverify.files import is_stream
from progverify.render.json_lines import format_json_line
from progverify.render.text import format_epoch

if TYPE_CHECKING:
    from progverify import Epoch


def embed(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="A .safetensors file.")
    ],
    worlds: Annotated[
        str, typer.Argument(metavar="[SPEC]", help="The worlds that programs are run in.")
    ] = "karel.playground",
    option: MethodOption = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="Such as cuda or mps.")] = "cpu",
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    json: JsonOption = False,
) -> None:
    """Train the embedding of Karel programs that leaps, hprl and pomp search in.

    If it is interrupted, the same command resumes from FILE.checkpoint.
    """

    def print_epoch(epoch: Epoch) -> None:
        if json and epoch.step == epoch.steps:
            typer.echo(format_json_line({"output": str(output)} | epoch.as_dict()))
        else:
            typer.echo(format_epoch(epoch), err=epoch.step < epoch.steps or is_stream(output))

    options = parse_assignments(option, "--option")
    progverify.train_embedding(
        output, worlds, options=options, device=device, seed=seed, jobs=jobs, progress=print_epoch
    )
    typer.echo(f"saved {output}", err=True)
