"""What every step of the GPU kit is given."""

from typing import NamedTuple

from results import Results


class Setting(NamedTuple):
    results: Results
    gpus: int
    #: The compute capability of the oldest GPU, such as 90.
    capability: int
    cores: int
    #: How many checks may share a GPU.
    jobs: int
    #: The command, such as compute-sanitizer, under which checks and tests run.
    under: list[str]
    #: When the step must end, by `time.monotonic`.
    deadline: float
