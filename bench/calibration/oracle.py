"""Asks the compiler's own cost model for times, under any constants."""

import hashlib
import json
import subprocess
from pathlib import Path
from typing import Any

from . import jobs
from .jobs import Json
from .published import Attention, Collective, Run

TOOL = Path(__file__).parents[2] / "build/bin/predict-times"
Constants = dict[str, float]


class RefusedError(Exception):
    """The compiler's error."""


class Oracle:
    def __init__(self, programs: Path, executables: Path) -> None:
        self._programs, self._executables = programs, executables
        self._tool = subprocess.Popen(
            [TOOL], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def close(self) -> None:
        self._tool.communicate()

    def built_in_constants(self) -> Constants:
        return self._ask({})

    def time_step(self, run: Run, constants: Constants) -> float:
        cluster = jobs.describe_cluster(run.gpu, run.gpus)
        return self._time({"step": str(self._compile(run))}, cluster, run.gpus, constants)

    def time_collective(self, row: Collective, constants: Constants) -> float:
        cluster = jobs.describe_cluster(row.gpu, row.gpus)
        if row.ring_only:
            # A switch that is this slow is never used.
            constants = constants | {"switchShare": 1e-9}
        question = {"collective": row.kind, "bytes": row.bytes}
        return self._time(question, cluster, row.gpus, constants)

    def time_attention(self, row: Attention, constants: Constants) -> float:
        question = {
            "attention": row.direction,
            "heads": row.heads,
            "seq": row.seq,
            "head_width": row.head_width,
        }
        # A benchmark of one kernel is too short to meet the power limit.
        burst = constants | {"throttling": 1}
        return self._time(question, jobs.describe_cluster("h100", 1), 1, burst)

    def _compile(self, run: Run) -> Path:
        program, strategy = jobs.import_program(run, self._programs), jobs.describe_strategy(run)
        digest = hashlib.sha256(json.dumps([program.name, strategy]).encode()).hexdigest()
        path = self._executables / f"{digest[:16]}.step"
        if not path.exists():
            self._ask({"compile": str(program), "strategy": strategy, "to": str(path)})
        return path

    def _time(self, question: Json, cluster: Json, gpus: int, constants: Constants) -> float:
        return self._ask(question | {"cluster": cluster, "gpus": gpus, "constants": constants})

    def _ask(self, question: Json) -> Any:
        print(json.dumps(question), file=self._tool.stdin, flush=True)
        answer = json.loads(self._tool.stdout.readline())
        if isinstance(answer, str):
            raise RefusedError(answer)
        return answer
