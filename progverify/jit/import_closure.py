"""Hashes a module's source with that of every module of this package that it transitively imports.

Imports are found with a regular expression, because `ast.parse` of a closure would take longer
than loading its machine code. A match inside a string only makes the closure larger.
"""

import os
import re
from functools import cache
from hashlib import sha256
from pathlib import Path

_PACKAGE = __name__.partition(".")[0]
_SOURCE_ROOT = Path(__file__).parents[__name__.count(".")]
_IMPORT = re.compile(rf" ({_PACKAGE}(?:\.\w+)*)(?: import (\([^)]*\)|.*))?")


def find_imports(source: str) -> set[str]:
    """Return the dotted names in this package that `source` imports. Not all are modules."""
    imports = set()
    for match in _IMPORT.finditer(source):
        if source.endswith(("from", "import"), 0, match.start()):
            module, members = match.groups("")
            imports |= {module, *(f"{module}.{name}" for name in re.findall(r"\w+", members))}
    return imports


@cache
def _list_directory(package: str) -> frozenset[str]:
    """Return the file names in the directory of `package`; none if it is not a package."""
    try:
        return frozenset(os.listdir(os.path.join(_SOURCE_ROOT, *package.split("."))))
    except FileNotFoundError, NotADirectoryError:
        return frozenset()


@cache
def _scan_module(module: str) -> tuple[bytes, set[str]] | None:
    """Return the digest and the imports of `module`, or None if it has no source file."""
    package, _, name = module.rpartition(".")
    if f"{name}.py" in _list_directory(package):
        relative_path = f"{module.replace('.', '/')}.py"
    elif not package or name in _list_directory(package):
        relative_path = f"{module.replace('.', '/')}/__init__.py"
    else:
        return None
    try:
        source = (_SOURCE_ROOT / relative_path).read_text("utf-8")
    except FileNotFoundError:  # A directory of data files.
        return None
    return sha256(f"{module}\n{source}".encode()).digest(), find_imports(source)


@cache
def _hash_closure(modules: frozenset[str]) -> str:
    digests, visited, pending = [], set(modules), list(modules)
    while pending:
        if scanned := _scan_module(pending.pop()):
            digest, imports = scanned
            digests.append(digest)
            pending += imports - visited
            visited |= imports
    return sha256(b"".join(sorted(digests))).hexdigest()


def hash_module_closure(module: str) -> str:
    """Return a digest of the import closure of `module`, a dotted name in this package."""
    return _hash_closure(frozenset({module}))


def hash_source_closure(source: str) -> str:
    """Return a digest of generated `source` and of its import closure."""
    return sha256((_hash_closure(frozenset(find_imports(source))) + source).encode()).hexdigest()
