"""Proof methods that search for evidence, and the portfolios that schedule them.

Nothing here is trusted. A method submits its evidence to a `PlantChecker` or a `GridChecker`, and
reports the `CheckedEvidence` that the checker returns.
"""
