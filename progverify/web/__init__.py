"""The web debugger. Each request to its server calls a function of the Python API."""
