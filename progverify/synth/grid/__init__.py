"""CEGIS over Karel programs and state machines in a grid world."""
