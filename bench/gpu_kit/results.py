"""Prints results as they come, and keeps them in files, so that a killed run loses none."""

import collections
import json
from pathlib import Path
from typing import Any

from jobs import Outcome

OK, FAILED, SKIPPED, NOT_RUN = "ok", "FAILED", "skipped", "NOT RUN"
# A failed job shows so many lines of each of its outputs. log.txt has all.
SHOWN_LINES = 8


class Results:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.step = ""
        self.names: dict[str, list[str]] = collections.defaultdict(list)

    def append(self, file_name: str, text: str) -> None:
        if self.folder:
            with (self.folder / file_name).open("a") as file:
                file.write(text + "\n")

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.append("report.txt", text)

    def add(self, status: str, name: str, summary: str, **figures: Any) -> None:
        self.names[status].append(name)
        self.say(f"{status:7} {name}: {summary}")
        record = {"step": self.step, "name": name, "status": status, "summary": summary}
        self.append("results.jsonl", json.dumps(record | figures))

    def log(self, name: str, outcome: Outcome) -> None:
        heading = f"==== {self.step}, {name}: {outcome.fault or OK}, {outcome.seconds:.1f} s"
        self.append("log.txt", f"{heading}\n{outcome.output}{outcome.errors}")

    def add_job(
        self, name: str, outcome: Outcome | None, summary: str | None = None, **figures: Any
    ) -> bool:
        """Returns whether the job passed. The summary is by default its last line."""
        if outcome is None:
            self.add(NOT_RUN, name, "the step's time was up")
            return False
        self.log(name, outcome)
        output, errors = outcome.output.splitlines(), outcome.errors.splitlines()
        last = output.pop() if output else ""
        if outcome.fault:
            if errors and (not last or last.startswith("{")):
                last = errors.pop()
            summary = f"{outcome.fault}; {last}" if last else outcome.fault
            wrong = [line for line in output if line.startswith("wrong: ")]
            shown = (wrong[1 : SHOWN_LINES + 1] or output[-SHOWN_LINES:]) + errors[-SHOWN_LINES:]
        else:
            shown = [line for line in errors if line.startswith("autopar:")]
        status = FAILED if outcome.fault else OK
        self.add(status, name, summary or last, seconds=round(outcome.seconds, 1), **figures)
        for line in dict.fromkeys(shown):
            self.say(f"        {line[:300]}")
        return not outcome.fault

    def finish(self) -> int:
        """Sums up, and returns the exit status."""
        counts = ", ".join(f"{len(names)} {status}" for status, names in self.names.items())
        self.say(f"\nin all: {counts}")
        bad = [status for status in (FAILED, NOT_RUN) if status in self.names]
        for status in bad:
            self.say(f"{status}: {'; '.join(self.names[status])}")
        return 1 if bad else 0
