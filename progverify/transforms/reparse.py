"""Prints and reparses a policy, so that the text that is verified is the text that is written."""

from progverify.files import make_source
from progverify.syntax.parser import PolicyTree, parse_policy
from progverify.syntax.statement_printer import unparse_tree
from progverify.typecheck.loading import Policy, build_policy


def reparse_policy(tree: PolicyTree, name: str = "<synthesized>") -> Policy:
    return build_policy(name, parse_policy(make_source(unparse_tree(tree), name)), None)
