"""The formal model of a policy in its environment, and the proof obligations about it."""
