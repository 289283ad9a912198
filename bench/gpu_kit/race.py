"""Times autopar and PyTorch on one benchmark. Each has its own process, and they take turns."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

from checking import refuse_fallback
from jobs import Job, Outcome, python
from results import FAILED, OK, Results
from setting import Setting

ROUNDS = 3
# The shares of the step's time in which the systems must be ready, and in which a turn must end.
START_SHARE, TURN_SHARE = 0.55, 0.2
# This limits the relative difference of the first loss, and of the last, in bf16.
LOSS_TOLERANCE = 0.02

# For each title, the system of contestant.py and its environment.
SYSTEMS = {
    "autopar": ("autopar", {}),
    "compiled PyTorch": ("compiled", {}),
    "eager PyTorch": ("eager", {}),
    "compiled PyTorch, padded vocabulary": ("padded", {}),
    "autopar, no epilogues": ("autopar", {"AUTOPAR_EPILOGUES": "0"}),
    "autopar, no graphs": ("autopar", {"AUTOPAR_CUDA_GRAPHS": "0"}),
}


class Contestant:
    def __init__(self, job: Job) -> None:
        self.job = job
        #: What it said when it was ready, and then the figures of each turn.
        self.answers: list[dict[str, Any]] = []
        self.has_failed = False

    def await_answer(self, deadline: float) -> None:
        def read() -> list[str]:
            return [line for line in self.job.lines() if line.startswith('{"')]

        self.job.wait(deadline, until=lambda: len(read()) > len(self.answers))
        if len(lines := read()) > len(self.answers):
            self.answers.append(json.loads(lines[-1]))
        else:
            self.has_failed = True
            self.job.end()

    def end(self) -> Outcome:
        outcome = self.job.end()
        return refuse_fallback(outcome if self.has_failed else outcome._replace(fault=None))


def race(setting: Setting, name: str, entry: dict[str, Any], executable: Path) -> None:
    begin, contestants = time.monotonic(), {}
    seconds = setting.deadline - begin
    try:
        for title, (system, environment) in SYSTEMS.items():
            if system != "padded" or entry["vocabulary"] % 8:
                job = Job(python("contestant.py", name, system, executable), environment)
                contestants[title] = Contestant(job)
        for each in contestants.values():
            each.await_answer(begin + START_SHARE * seconds)
        _take_turns(list(contestants.values()), setting.deadline, TURN_SHARE * seconds)
    finally:
        outcomes = {title: each.end() for title, each in contestants.items()}
    figures = {}
    for title, each in contestants.items():
        if len(each.answers) > 1:
            figures[title] = _summarise(each.answers, entry)
            summary = _describe(figures[title])
            setting.results.add_job(f"{name}, {title}", outcomes[title], summary, **figures[title])
        else:
            setting.results.add_job(
                f"{name}, {title}", outcomes[title] if each.has_failed else None
            )
    # If autopar fails with its defaults, a variant that works takes its place.
    if base := next((title for title in figures if SYSTEMS[title][0] == "autopar"), None):
        own = figures.pop(base)
        for title, other in figures.items():
            _compare(setting.results, f"{name}, {title} over {base}", own, other)


def _take_turns(contestants: list[Contestant], deadline: float, turn_seconds: float) -> None:
    for _ in range(ROUNDS):
        begin = time.monotonic()
        for each in contestants:
            if not each.has_failed and time.monotonic() < deadline:
                each.job.send("turn")
                each.await_answer(min(time.monotonic() + turn_seconds, deadline))
        if deadline - time.monotonic() < 1.2 * (time.monotonic() - begin):
            return


def _summarise(answers: list[dict[str, Any]], entry: dict[str, Any]) -> dict[str, Any]:
    ready, *turns = answers
    figures = ready | turns[0] | {"turns": [turn["seconds"] for turn in turns]}
    del figures["seconds"]
    median = statistics.median(figures["turns"])
    rates = {"tokens_per_second": entry["tokens"] / median, "flops": entry["flops"] / median}
    return figures | {"step_seconds": median} | rates


def _describe(figures: dict[str, Any]) -> str:
    turns = ", ".join(f"{seconds * 1e3:.1f}" for seconds in figures["turns"])
    text = f"{figures['step_seconds'] * 1e3:.1f} ms a step ({turns}), "
    text += f"{figures['tokens_per_second']:,.0f} tokens/s, {figures['flops'] / 1e12:.0f} TFLOP/s, "
    text += f"vocabulary {figures['vocabulary']}"
    if "predicted_seconds" in figures:
        text += f"; predicted for an H100: {figures['predicted_seconds'] * 1e3:.1f} ms"
    return text + ("" if figures["device"] == "cuda" else "; on the CPU")


def _compare(results: Results, name: str, own: dict[str, Any], other: dict[str, Any]) -> None:
    ratio = other["step_seconds"] / own["step_seconds"]
    text, status = f"{ratio:.2f} times the time", OK
    # With another vocabulary it is another model.
    for key in ("first_loss", "last_loss") if own["vocabulary"] == other["vocabulary"] else ():
        text += f"; {key.replace('_', ' ')} {other[key]:.4f} against {own[key]:.4f}"
        if not abs(own[key] - other[key]) <= LOSS_TOLERANCE * other[key]:
            status = FAILED
    results.add(status, name, text, ratio=ratio)
