"""Reads the strategy files of PaddlePaddle's Fleet."""

import json
import operator
import warnings
from typing import Any

from . import files
from ._native import compiler_api
from .errors import Error, StrategyWarning


def load_fleet_strategy(path: files.StrPath, *, devices: int | None = None) -> dict[str, Any]:
    """What `DistributedStrategy.save_to_prototxt` wrote, as a strategy. Add an `optimizer` to it.

    `devices` is the job's number of ranks, from which a `dp_degree` of -1 follows. By default it is
    the launcher's number of processes. A field that cannot be honoured is an error, and one that
    has no effect gives a `StrategyWarning`.
    """
    try:
        count = 0 if devices is None else operator.index(devices)
    except TypeError:
        count = 0
    if devices is not None and not 0 < count < 2**63:
        raise Error(f"devices must be a whole number of at least 1, not {devices!r}")
    text, messages = compiler_api.read_fleet_strategy(bytes(files.as_path(path)), count)
    for message in messages:
        warnings.warn(message, StrategyWarning, stacklevel=2)
    strategy: dict[str, Any] = json.loads(text)
    return strategy
