"""CEGIS over controllers and state machines for a plant."""
