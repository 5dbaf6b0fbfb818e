"""A controller and its plant as a transition system, and its proof obligations."""
