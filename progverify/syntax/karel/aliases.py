"""Alternative spellings of Karel's perceptions that published papers use."""

from collections.abc import Iterable
from dataclasses import replace

from progverify.syntax.karel.nodes import Condition
from progverify.syntax.nodes import Node
from progverify.syntax.traversal import transform_tree, walk_nodes

# The parser leaves these as they are, because a spec may declare a perception of that name.
_ALIASES = {"markerpresent": "markersPresent", "nomarkerpresent": "noMarkersPresent"}


def select_aliases(perceptions: Iterable[str]) -> dict[str, str]:
    """Return the aliases that apply in a world with `perceptions`, keyed by lowercase name."""
    declared = {name.lower() for name in perceptions}
    return {
        alias: name
        for alias, name in _ALIASES.items()
        if alias not in declared and name.lower() in declared
    }


def resolve_aliases[Tree: Node](tree: Tree, perceptions: Iterable[str]) -> Tree:
    """Return the program or machine `tree` with each alias replaced by its canonical name."""
    aliases = select_aliases(perceptions)

    def resolve(node: Node) -> Condition | None:
        if isinstance(node, Condition) and node.name.lower() in aliases:
            return replace(node, name=aliases[node.name.lower()])
        return None

    return transform_tree(tree, resolve) if any(map(resolve, walk_nodes(tree))) else tree
