"""Tells, on standard error, what a trainer is doing while the user waits for it."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, Self

_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "PADDLE_TRAINER_ID")


class Progress:
    """One line for each stage. On a terminal, the line of a long one counts the seconds."""

    def __init__(self) -> None:
        # Paddle's launcher is the innermost one, as in autopar/Support/Launcher.h.
        names = _RANKS[-1:] if os.environ.get("PADDLE_RANK_IN_NODE") else _RANKS
        rank = next(filter(None, map(os.environ.get, names)), "0")
        self._is_shown = rank == "0" and os.environ.get("AUTOPAR_PROGRESS") != "0"
        self._start, self._has_compiled = time.monotonic(), False
        self._done = threading.Event()
        self._ticker: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_ticker()

    def say(self, text: str, end: str = "\n") -> None:
        if self._is_shown and sys.stderr:
            with contextlib.suppress(OSError, ValueError):
                print(f"autopar: {text}", end=end, file=sys.stderr, flush=True)

    def compiling(self) -> None:
        self._has_compiled = True
        if not (self._is_shown and sys.stderr and sys.stderr.isatty()):
            return self.say("planning and compiling")

        def tick() -> None:
            while not self._done.wait(0.5):
                self.say(f"planning and compiling, {time.monotonic() - self._start:.0f} s", "\r")

        self._stop_ticker()
        self._done.clear()
        self._ticker = threading.Thread(target=tick, daemon=True)
        self._ticker.start()

    def _stop_ticker(self) -> None:
        self._done.set()
        if self._ticker:
            self._ticker.join()

    def ready(self, report: Mapping[str, Any]) -> None:
        self._stop_ticker()
        strategy = report["strategy"]
        parts = [strategy["mesh"] or "one rank"]
        parts += [f"ZeRO-{strategy['sharding']['stage']}"] if "sharding" in strategy else []
        parts += [f"{n} micro-batches" for n in [strategy["micro_batches"]] if n > 1]
        parts += ["recomputing"] * ("recompute" in strategy)
        parts += [strategy["amp"]["dtype"]] if "amp" in strategy else []
        peak = max(program["peak_bytes"] for program in report["programs"]) / 2**20
        source = "" if self._has_compiled else " from the cache"
        seconds = time.monotonic() - self._start
        self.say(f"ready in {seconds:.1f} s{source}: {', '.join(parts)}; {peak:,.0f} MiB a rank")
