"""Formats a grid-world trace as a spec that `run` replays."""

from progverify.check.grid.replay import GridTrace
from progverify.syntax import nodes, world_nodes
from progverify.syntax.karel.nodes import Program
from progverify.syntax.statement_printer import unparse_tree
from progverify.syntax.typed_world import GridWorld
from progverify.typecheck.loading import Policy, Spec, find_bundled_specs


def format_replay_spec(spec: Spec, policy: Policy, world: GridWorld, trace: GridTrace) -> str:
    """Return a self-contained spec: it uses only bundled specs, and embeds `policy`."""
    bundled_names = {str(path): name for name, path in find_bundled_specs().items()}
    lines: list[nodes.Node] = []
    for line in spec.lines:
        if name := bundled_names.get(line.position.source.name):
            use = nodes.Use(name, True)
            if use not in lines:
                lines.append(use)
        elif not isinstance(
            line, nodes.PolicyFile | nodes.PolicyBlock | world_nodes.Draws
        ) and not (isinstance(line, nodes.Clause) and line.keyword == "horizon"):
            lines.append(line)
    values = {name: trace.params[name] for name in trace.choices.params} | {
        "budget": trace.call_count
    }
    for name, value in values.items():
        literal = nodes.Name(str(value).lower() if isinstance(value, bool) else str(value))
        lines.append(nodes.Variable(name, "param", None, literal))
    if world.horizon is not None:
        lines.append(nodes.Clause("horizon", nodes.Integer(len(trace.steps))))
    body = (policy.tree,) if isinstance(policy.tree, Program) else policy.tree.statements
    lines += [world_nodes.Draws(trace.choices.outcomes), nodes.PolicyBlock(nodes.Block(body))]
    return f"# In this run {trace.reason}.\n{unparse_tree(nodes.Spec(tuple(lines)))}"
