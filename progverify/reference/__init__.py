"""The reference semantics: a deliberately simple interpreter of the typed AST.

It is the oracle for every other implementation, so it shares no stepping code with the transition
system.
"""
