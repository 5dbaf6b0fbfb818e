"""Removes the queries that `synthesize` neither optimizes nor can type-check."""

from dataclasses import replace

from progverify.errors import Source
from progverify.syntax import nodes
from progverify.syntax.parser import parse_spec
from progverify.syntax.statement_printer import unparse_tree
from progverify.syntax.traversal import walk_nodes
from progverify.typecheck.loading import Policy, Spec


def remove_memory_queries(
    spec: Spec, objective: nodes.Query | None, initial_policy: Policy | None
) -> Spec:
    """Remove each query except `objective` that may read a memory of another policy.

    A certificate embeds the sources of its spec, so the queries are removed from those too.
    """
    if spec.is_grid:
        return spec
    declarations = tuple(
        line for line in spec.lines if not isinstance(line, nodes.Query | nodes.PolicyBlock)
    )
    trees = (*declarations, initial_policy.tree) if initial_policy else declarations
    known_names = {"t", "pi", *(getattr(node, "name", None) for node in walk_nodes(trees))}
    queries = [
        line
        for line in spec.lines
        if isinstance(line, nodes.Query)
        and line is not objective
        and any(
            isinstance(node, nodes.Name) and node.name not in known_names
            for node in walk_nodes((line.optional_operand, line.event))
        )
    ]
    query_names = {query.name for query in queries}

    def filter_lines(lines: tuple[nodes.Node, ...]) -> tuple[nodes.Node, ...]:
        return tuple(
            line
            for line in lines
            if not (isinstance(line, nodes.Query) and line.name in query_names)
        )

    def filter_source(source: Source) -> Source:
        if all(query.position.source != source for query in queries):
            return source
        lines = filter_lines(parse_spec(source).statements)
        return Source(source.name, unparse_tree(nodes.Spec(lines)))

    uses = tuple(
        (
            replace(use, position=use.position._replace(source=filter_source(use.position.source))),
            filter_source(used_source),
        )
        for use, used_source in spec.uses
    )
    return replace(
        spec, source=filter_source(spec.source), lines=filter_lines(spec.lines), uses=uses
    )
