"""The trusted core: checks evidence and derives verdicts from it.

A verdict depends only on this package and the layers below it, never on the search that produced
the evidence. `obligations` derives the verdict, `plant` and `grid` check evidence for the two
families of environment, and `certificates` stores and rechecks proofs.
"""
