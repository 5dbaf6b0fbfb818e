"""Validates the arguments of `synthesize` when it shields a policy."""

from progverify.api.methods import SynthesisMethod
from progverify.errors import InputError
from progverify.loading import PolicyLike, load_policy
from progverify.syntax import nodes
from progverify.synth.options import Options
from progverify.synth.search import find_first_hole
from progverify.typecheck.loading import Policy, Spec

SHIELD_METHOD = SynthesisMethod("synth.shielding.search:ShieldSearch", Options)


def load_policy_to_shield(spec: Spec, shield: PolicyLike, **other_modes: object) -> Policy:
    """Each of `other_modes` is an argument that excludes a shield if it is truthy."""
    for name, value in other_modes.items():
        if value:
            raise InputError(f"`shield` and `{name}` cannot both be given")
    if spec.is_grid:
        message = f"{spec.name} is a grid world, and a shield needs a plant"
        raise InputError(message, hint="use --repair")
    for line in spec.lines:
        if isinstance(line, nodes.Simulator):
            message = "a shield needs the plant's equations, and this spec uses a simulator"
            raise InputError(message, line.position, "use --repair")
    policy = load_policy(shield)
    if not isinstance(policy.tree, nodes.Controller):
        message = "only a controller can be shielded, and this is not a .ctl policy"
        raise InputError(message, policy.tree.position)
    if hole := find_first_hole(policy.tree):
        raise InputError("a policy to shield has no holes", hole.position, "pass it with --sketch")
    return policy
