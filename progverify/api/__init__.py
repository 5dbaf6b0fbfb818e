"""The public functions. Each command of the command line wraps one of them."""
