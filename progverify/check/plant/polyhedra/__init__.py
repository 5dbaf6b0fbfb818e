"""Reachability with template polyhedra, for loops that switch at almost every step.

`pieces` abstracts a step by piecewise affine maps, `simplex` bounds linear programs, `images` maps
polyhedra through the pieces, and `proofs` checks the evidence.
"""
