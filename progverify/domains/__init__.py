"""The semantics of each operator, defined once for each value domain.

Each domain implements the operators of `operators.OPERATORS` that apply to its values.
"""
