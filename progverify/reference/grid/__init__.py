"""The reference semantics of grid worlds, Karel programs and machines."""
