"""Tight bounds for loops with saturation, by Lagrangian duality on the unrolled loop.

`step_models` makes each step affine in its saturated values, `dual_bounds` is the compiled bound,
`history` adds branch and bound to it, and `unrolling` checks the evidence.
"""
