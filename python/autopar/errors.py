"""The one exception that the package raises, and its warnings."""


class Error(Exception):
    """A refusal. Its message names the cause and the place."""


class StrategyWarning(UserWarning):
    """An option cannot apply as it was given, or ranks repeat work. The message says why."""


class OnnxWarning(UserWarning):
    """An ONNX file will not train as the model that it came from. The message says why."""


class PaddleWarning(UserWarning):
    """A Paddle program may not train as it would in Paddle. The message says why."""


class OutputWarning(UserWarning):
    """A scalar that the model returns beside its loss cannot be imported. The message says why."""


class CompileWarning(UserWarning):
    """A trainer compiles again and again. The message says why, and how to avoid it."""


class WeightsWarning(UserWarning):
    """A weights file holds tensors that the program does not use. The message names them."""


def describe_type(value: object) -> str:
    """What a message calls a value of the wrong kind."""
    return "None" if value is None else f"a value of type {type(value).__name__}"
