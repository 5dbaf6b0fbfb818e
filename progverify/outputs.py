"""The arguments of `files.require_output`: the types of output, and the inputs of a call."""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path

from progverify.errors import InputError
from progverify.files import FileType
from progverify.results import Result
from progverify.syntax.machine_nodes import Machine, Mode
from progverify.syntax.nodes import PolicyFile
from progverify.typecheck.loading import Policy, Spec

CONTROLLER_FILE = FileType("a controller", (".ctl",))
EMBEDDING_FILE = FileType("an embedding", (".safetensors",), rb'.{8}\{.*"progverify\.embedding"')
GIF_FILE = FileType("a GIF image", (".gif",), rb"GIF8[79]a")
HTML_REPORT = FileType("an HTML report", (".html", ".htm"), rb".*<title>progverify report</title>")
JUNIT_REPORT = FileType("a JUnit report", (".xml",), rb"<\?xml[^>]*>\s*<testsuites")
# By the value of `export --to`.
EXPORT_TYPES = {
    "c": FileType("a C file", (".c", ".h"), rb"// A policy in C99, written by progverify"),
    "python": FileType("a Python file", (".py",), rb'"""A policy, written by progverify'),
    "prism": FileType("a PRISM model", (".prism", ".pm"), rb"// A Markov chain, written by progv"),
    "props": FileType("a PRISM properties file", (".props", ".pctl"), rb"// The properties of a M"),
    "dot": FileType("a Graphviz file", (".dot", ".gv"), rb"digraph "),
}


def collect_input_paths(inputs: Iterable[object]) -> list[Path]:
    """The files that `inputs` were read from.

    A `Spec` gives its file and those of its `use` and `policy` lines, a `Policy` its file and
    those of its modes, a `Result` those of its subject, and a path itself. Other values give none.
    """
    names: list[str | PathLike[str]] = []
    for item in inputs:
        match item:
            case Spec():
                names += [item.source.name, *(source.name for _, source in item.uses)]
                names += [line.path for line in item.lines if isinstance(line, PolicyFile)]
                # A policy that does not load is reported by the code that needs it.
                with suppress(InputError):
                    names += collect_input_paths([item.own_policy()])
            case Policy():
                names += [item.name, *_list_mode_files(item)]
            case Result(subject=subject) if subject is not None:
                names += [file.name for file in subject.files]
                names += [subject.policy.name] if subject.policy else []
            case str() | PathLike():
                names.append(item)
    return [Path(name) for name in dict.fromkeys(names)]


def _list_mode_files(policy: Policy) -> list[str]:
    if not isinstance(policy.tree, Machine):
        return []
    blocks = [
        line.block for line in policy.tree.statements if isinstance(line, Mode) and line.block
    ]
    return [line.position.source.name for block in blocks for line in block.statements]
