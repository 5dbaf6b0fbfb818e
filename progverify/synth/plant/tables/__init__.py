"""Lookup tables over discrete sensors, planned on a model that is estimated from sampled steps."""
