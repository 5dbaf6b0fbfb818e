"""Generates C and Python from a policy."""
