"""The error for an episode that is too long to trace."""

from progverify.errors import InputError


def create_trace_limit_error(max_steps: int) -> InputError:
    message = f"the episode is too long to trace: the limit is {max_steps:,} steps"
    return InputError(message, hint="pass a smaller --horizon")
