"""Writes docs/api.md from the signatures and docstrings of the public names.

It reads the source instead of importing it, so it needs none of the optional dependencies.
"""

import ast
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT_DIRECTORY = Path(__file__).parent.parent
OUTPUT_PATH = ROOT_DIRECTORY / "docs" / "api.md"
PACKAGES = ("progverify", "progverify.fuzz", "progverify.fuzz.karel")
HEADER = """\
# API reference

This page is generated from the source. [Commands](commands.md#python) introduces the functions.
`SpecLike` is a `Spec`, a path or a bundled name. `PolicyLike` is a `Policy` or a path.
`Params` maps a param's name to a value, a pair of bounds, or a range as text.
"""
_LINE_WIDTH = 100

Definition = ast.FunctionDef | ast.ClassDef


def parse_module(name: str) -> ast.Module:
    path = ROOT_DIRECTORY / name.replace(".", "/")
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(
            encoding="utf-8"
        )
    )


def iter_public_definitions(package: str) -> Iterator[Definition]:
    """The functions and classes in `__all__`, in its order."""
    modules, public_names = {}, []
    for statement in ast.walk(parse_module(package)):
        match statement:
            case ast.ImportFrom(module=str(module), names=aliases):
                modules |= {alias.name: module for alias in aliases}
            case ast.Assign(targets=[ast.Name("__all__")], value=value):
                public_names = ast.literal_eval(value)
    for name in public_names:
        for statement in parse_module(modules[name]).body:
            if isinstance(statement, Definition) and statement.name == name:
                yield statement


def format_signature(function: ast.FunctionDef) -> str:
    parameters = function.args
    # The first parameter of a method, or of a composite strategy, is not the caller's to pass.
    if parameters.args and parameters.args[0].arg in ("self", "draw"):
        parameters.args.pop(0)
    signature = f"{function.name}({ast.unparse(parameters)})"
    if function.returns:
        signature += f" -> {ast.unparse(function.returns)}"
    # Lines break only after commas, so the other spaces are hidden from textwrap.
    protected = signature.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(protected, _LINE_WIDTH, subsequent_indent="    ", break_long_words=False)
    return "\n".join(lines).replace("\0", " ")


def iter_members(definition: ast.ClassDef) -> Iterator[str]:
    for member in definition.body:
        match member:
            case ast.AnnAssign(target=ast.Name(name)) if not name.startswith("_"):
                yield f"{name}: {ast.unparse(member.annotation)}"
            case ast.FunctionDef(name=name, returns=returns) if not name.startswith("_"):
                decorators = [ast.unparse(decorator) for decorator in member.decorator_list]
                if returns and "property" in decorators:
                    yield f"{name}: {ast.unparse(returns)}"
                else:
                    yield format_signature(member)


def format_definition(definition: Definition) -> str:
    if isinstance(definition, ast.ClassDef):
        code = "\n".join(iter_members(definition))
    else:
        code = format_signature(definition)
    parts = [
        f"### `{definition.name}`",
        code and f"```text\n{code}\n```",
        ast.get_docstring(definition),
    ]
    return "\n\n".join(filter(None, parts))


def build_reference() -> str:
    sections = [HEADER.rstrip()]
    for package in PACKAGES:
        sections.append(f"## `{package}`")
        sections += map(format_definition, iter_public_definitions(package))
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8")
