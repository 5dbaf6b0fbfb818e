"""The law that exported code agrees with the reference semantics bit for bit."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from progverify.check.value_conversion import to_number
from progverify.codegen.export import generate_source
from progverify.codegen.reference_vectors import (
    PolicyStatus,
    ReferenceVector,
    generate_reference_vectors,
)
from progverify.domains.floats import FLOAT64
from progverify.fuzz.oracle import Case, Disagreement, compute_reference_trace
from progverify.syntax.typed import PlantProblem
from progverify.syntax.typed_world import GridProblem

COMPILER_COMMAND = shlex.split(os.environ.get("CC") or "cc")
# The second lets the compiler use fused multiply-add, where the processor has it.
COMPILER_FLAG_SETS = (("-std=c99", "-O0"), ("-O2", "-march=native"))


def has_compiler() -> bool:
    return shutil.which(COMPILER_COMMAND[0]) is not None


def _run_command(*command: str | Path) -> None:
    process = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if process.returncode:
        command_text = " ".join(Path(argument).name for argument in command)
        raise Disagreement(f"`{command_text}` failed: {(process.stdout + process.stderr)[:1_000]}")


def check_exports(
    problem: PlantProblem | GridProblem, extra_vectors: Sequence[ReferenceVector] = ()
) -> None:
    """Each export passes its test vectors exactly. C is skipped if there is no compiler."""
    vectors = [*extra_vectors, *generate_reference_vectors(problem)]
    module: dict[str, Any] = {}
    exec(generate_source(problem, None, "python", vectors), module)
    try:
        module["self_test"](tolerance=0)
    except AssertionError as error:
        raise Disagreement(f"in the exported Python, {error}") from None
    with tempfile.TemporaryDirectory() as build_directory:
        source = Path(build_directory, "policy.c")
        source.write_text(generate_source(problem, None, "c", vectors), encoding="utf-8")
        for flags in COMPILER_FLAG_SETS if has_compiler() else ():
            executable = source.with_name("policy" + "".join(flags))
            defines = "-DPOLICY_TEST", "-DPOLICY_TOLERANCE=0"
            _run_command(*COMPILER_COMMAND, *flags, *defines, source, "-o", executable, "-lm")
            _run_command(executable)


def check_controller_exports(case: Case) -> None:
    """The closed-loop reference trace of `case` is prepended to the generated test vectors."""
    problem, actions = case.problem, [action.symbol for action in case.problem.actions]
    vectors = []
    for step, frame in enumerate(
        compute_reference_trace(case, FLOAT64, monitor_property=False).frames
    ):
        readings, action_values = (
            [float(to_number(frame[symbol], symbol.type)) for symbol in symbols]
            for symbols in (problem.observed_symbols, actions)
        )
        vectors.append(ReferenceVector(step == 0, readings, PolicyStatus.OK, action_values))
    check_exports(problem, vectors)
