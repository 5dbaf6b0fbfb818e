"""The failure of a search for a shield."""


class NoShieldError(Exception):
    """No shield was found. The message gives the reason, for `Synthesis.shield`."""
