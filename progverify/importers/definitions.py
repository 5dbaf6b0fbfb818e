"""Collects the `const` and `let` statements of an imported controller, under unused names."""

import re
from collections import Counter

from progverify.importers.target import ImportTarget
from progverify.syntax import nodes
from progverify.syntax.diagnostics import RESERVED_WORDS
from progverify.syntax.nodes import Expr

_PREDEFINED_NAMES = ("t", "pi", "const")
_MAX_NAME_LENGTH = 60


class Definitions:
    """The statements that precede the assignments of a controller for `target`."""

    def __init__(self, target: ImportTarget) -> None:
        self._constants: list[nodes.ControllerStatement] = []
        self._lets: list[nodes.ControllerStatement] = []
        self._used_names = {*target.declared_names, *_PREDEFINED_NAMES}
        self._suffix_counts: Counter[str] = Counter()

    def _reserve_name(self, preferred_name: str) -> str:
        base = re.sub(r"[^A-Za-z0-9_]", "_", preferred_name)[:_MAX_NAME_LENGTH]
        name = base
        while name in self._used_names or name.lower() in RESERVED_WORDS:
            self._suffix_counts[base] += 1
            name = f"{base}_{self._suffix_counts[base] + 1}"
        self._used_names.add(name)
        return name

    def add_constant(self, preferred_name: str, value: Expr) -> nodes.Name:
        self._constants.append(nodes.Constant(name := self._reserve_name(preferred_name), value))
        return nodes.Name(name)

    def add_let(self, preferred_name: str, value: Expr) -> nodes.Name:
        self._lets.append(nodes.Let(name := self._reserve_name(preferred_name), value))
        return nodes.Name(name)

    def list_statements(self) -> list[nodes.ControllerStatement]:
        return self._constants + self._lets
