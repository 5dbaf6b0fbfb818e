"""Generic traversal and transformation of syntax trees."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import cache
from typing import Any

from progverify.syntax.nodes import Node


def _list_compared_fields(node_type: Any) -> list[str]:
    return [field.name for field in fields(node_type) if field.compare]


_get_field_names: Callable[[Any], list[str]] = cache(_list_compared_fields)


def walk_nodes(tree: Any, skipped_types: tuple[type, ...] = ()) -> Iterator[Any]:
    """Yield the nodes of `tree` in source order, except the subtrees of `skipped_types`."""
    stack = [tree]
    while stack:
        if isinstance(item := stack.pop(), Node) and not isinstance(item, skipped_types):
            yield item
            stack += [getattr(item, name) for name in reversed(_get_field_names(type(item)))]
        elif isinstance(item, tuple):
            stack += reversed(item)


def transform_tree[Tree](
    tree: Tree,
    before: Callable[[Any], Any] = lambda _: None,
    after: Callable[[Any], Any] = lambda node: node,
) -> Tree:
    """Rebuild `tree`, replacing each node by `before(node)` unless that is None.

    Any other node is rebuilt from its transformed children and replaced by `after(node)`.
    """

    def visit(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple([visit(child) for child in item])
        if not isinstance(item, Node):
            return item
        if (replacement := before(item)) is not None:
            return replacement
        return after(
            replace(
                item, **{name: visit(getattr(item, name)) for name in _get_field_names(type(item))}
            )
        )

    return visit(tree)


def replace_node[Tree](tree: Tree, old: Node, new: Node) -> Tree:
    """Return `tree` with the node `old`, compared by identity, replaced by `new`."""
    return transform_tree(tree, lambda node: new if node is old else None)
