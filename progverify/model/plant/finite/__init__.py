"""A plant whose choices have finitely many alternatives, as a system of explicit variables."""


class NotFiniteError(Exception):
    """Some choice of a plant has infinitely many alternatives that lead to different runs."""
