#!/usr/bin/env python3
"""Checks autopar on this machine's GPUs, times it beside PyTorch, and profiles it.

The status is 1 if anything failed, or was not run for lack of time.
"""

import argparse
import json
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import contents
from checking import refuse_fallback, run_checks, run_tests
from jobs import Task, python, run_all
from race import race
from results import SKIPPED, Results
from setting import Setting


class Step(NamedTuple):
    seconds: int
    #: The limit of each of its checks, tests or profiles.
    job_seconds: int = 0


PROBE_SECONDS = 60
STEPS = {
    "core": Step(150, 60),
    "attention": Step(150, 60),
    "layers": Step(130, 60),
    "tests": Step(150, 40),
    "full-size": Step(150, 120),
    "gpus": Step(330, 60),
    "gpt2-124m": Step(240),
    "llama-1b": Step(360),
    "gpt2-masked": Step(240),
    "profile": Step(180, 90),
}
SPEED = ["gpt2-124m", "llama-1b", "gpt2-masked"]
GROUPS = {
    "checks": ["core", "attention", "layers", "tests", "full-size", "gpus"],
    "speed": SPEED,
    "essential": ["core", "attention", "layers", "gpt2-124m", "llama-1b", "profile"],
}
# A profile prints so many rows of each table. profile.txt has all.
SHOWN_ROWS = 10


def parse_arguments(checks: dict[str, Any]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", metavar="NAME", help="steps, groups of steps or checks; default: all")
    add("--list", action="store_true", help="prints the names and the time limits")
    add("--out", type=Path, metavar="FOLDER", help="also appends the results to files there")
    add("--jobs", type=int, help="how many checks share a GPU; default: half the cores, up to 8")
    add("--tiny", action="store_true", help="times tiny models, and skips the full-size checks")
    add("--patience", type=float, default=1, metavar="X", help="multiplies every time limit")
    add("--under", metavar="COMMAND", default="", help="runs checks and tests under that command")
    options = parser.parse_args()
    if unknown := [x for x in options.only or () if x not in STEPS | GROUPS | checks]:
        parser.error(f"there is no step, group or check '{unknown[0]}'; --list names them")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not 0 < options.patience < float("inf"):
        parser.error("--patience must be a positive number")
    try:
        options.under = shlex.split(options.under)
    except ValueError as error:
        parser.error(f"--under is no command: {error}")
    if options.under and not shutil.which(options.under[0]):
        parser.error(f"--under: there is no program '{options.under[0]}'")
    if options.out:
        try:
            options.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"--out needs a folder: {error}")
    return options


def print_names(checks: dict[str, Any]) -> None:
    for name, step in STEPS.items():
        own = [check for check, entry in checks.items() if entry["step"] == name]
        print(f"{name:12} {step.seconds:4} s  {' '.join(own)}".rstrip())
    for name, steps in (GROUPS | {"(all)": STEPS}).items():
        print(f"{name:12} {sum(STEPS[x].seconds for x in steps):4} s  = {' '.join(steps)}")


def probe(results: Results, seconds: float) -> dict[str, Any] | None:
    [(_, outcome)] = run_all([Task("", python("probe.py"), seconds)], time.monotonic() + seconds)
    if outcome is None or outcome.fault:
        results.add_job("machine", outcome)
        return None
    machine = json.loads(outcome.output.splitlines()[-1])
    first = machine["gpus"][0]
    parts = [f"{len(machine['gpus'])} x {first['name']} (sm_{first['capability']})"]
    parts += [f"{library} {version}" for library, version in machine["versions"].items()]
    results.add_job("machine", outcome, ", ".join(parts), **machine)
    return machine


def profile(setting: Setting, executables: dict[str, Path], seconds: float) -> None:
    results, tasks = setting.results, []
    for name, executable in executables.items():
        file_name = f"trace-{name.removesuffix('-tiny')}.json.gz"
        kept = [results.folder / file_name] if results.folder else []
        command = python("kernel_times.py", name, executable, *kept)
        tasks.append(Task(f"profile of {name}", command, seconds))
    for task, outcome in run_all(tasks, setting.deadline):
        if outcome is None or outcome.fault:
            results.add_job(task.name, outcome)
            continue
        found = json.loads(outcome.output.splitlines()[-1])
        outcome = refuse_fallback(outcome._replace(output=found["summary"] + "\n"))
        results.add_job(task.name, outcome)
        for title, rows in found["tables"].items():
            results.say("\n".join([f"  by {title}", *rows[:SHOWN_ROWS]]))
            results.append("profile.txt", "\n".join([f"{task.name}, by {title}", *rows, ""]))


def run_benchmarks(
    setting: Setting, step: str, kit: dict[str, Any], suffix: str, seconds: float
) -> None:
    executables = {}
    for name in (x + suffix for x in SPEED if step in (x, "profile")):
        if executable := contents.choose_executable(kit["benchmarks"][name], setting.capability):
            executables[name] = executable
        else:
            reason = f"the kit does not have it for sm_{setting.capability}"
            setting.results.add(SKIPPED, name, reason)
    if step == "profile":
        profile(setting, executables, seconds)
    else:
        for name, executable in executables.items():
            race(setting, name, kit["benchmarks"][name], executable)


def main() -> int:
    # Exiting lets the running jobs be ended.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    kit = contents.read()
    options = parse_arguments(kit["checks"])
    if options.list:
        print_names(kit["checks"])
        return 0
    chosen = {x for name in options.only or STEPS for x in GROUPS.get(name, [name])}
    results = Results(options.out)
    machine = probe(results, PROBE_SECONDS * options.patience)
    if machine is None:
        return 1
    gpus, cores = machine["gpus"], machine["cores"]
    capability = min(gpu["capability"] for gpu in gpus)
    jobs = options.jobs or min(max(cores // 2, 1), 8)
    for name, step in STEPS.items():
        checks = {
            check: entry
            for check, entry in kit["checks"].items()
            if entry["step"] == name and chosen & {name, check}
        }
        if not checks and name not in chosen:
            continue
        seconds, job_seconds = (limit * options.patience for limit in step)
        results.step = name
        results.say(f"\n== {name}, at most {seconds:.0f} s")
        deadline = time.monotonic() + seconds
        setting = Setting(results, len(gpus), capability, cores, jobs, options.under, deadline)
        if name == "full-size" and options.tiny:
            results.add(SKIPPED, name, "--tiny leaves it out")
        elif checks:
            run_checks(setting, checks, job_seconds)
        elif name == "tests":
            run_tests(setting, job_seconds)
        else:
            run_benchmarks(setting, name, kit, "-tiny" if options.tiny else "", job_seconds)
    return results.finish()


if __name__ == "__main__":
    sys.exit(main())
