"""The compiled runner. It is fast and untrusted: no verdict depends on it.

An environment is compiled to machine code once, and cached. Policies, properties, params and ranges
are data: bytecode and constants in one array of float64 slots.
"""
