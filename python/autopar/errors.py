"""The one exception that the package raises."""


class Error(Exception):
    """A refusal. Its message names the cause and the place."""


def describe_type(value: object) -> str:
    """What a message calls a value of the wrong kind."""
    return "None" if value is None else f"a value of type {type(value).__name__}"
