"""Runs the checks and the C++ tests, each in a process of its own."""

from collections.abc import Sequence
from typing import Any

from contents import KIT, choose_executable
from jobs import Outcome, Task, python, run_all
from results import SKIPPED
from setting import Setting

# A failed check runs again without each of these parts, to show which one is at fault.
SWITCHES = ("AUTOPAR_CUDA_GRAPHS", "AUTOPAR_EPILOGUES", "AUTOPAR_CUDNN", "AUTOPAR_GROUPED_MATMUL")
MOST_RETRIED = 2


def run_checks(setting: Setting, checks: dict[str, dict[str, Any]], seconds: float) -> None:
    """`seconds` is the limit of each."""
    results, tasks = setting.results, []
    at_once = 1 if any(check["gpus"] > 1 for check in checks.values()) else setting.jobs
    threads = max(setting.cores // min(at_once, len(checks)), 1)
    # Poison makes a read of memory that nothing wrote give NaN.
    common = {"AUTOPAR_POISON": "1", "OMP_NUM_THREADS": str(threads)}
    for name, check in checks.items():
        executable = choose_executable(check, setting.capability)
        if check["gpus"] > setting.gpus:
            results.add(SKIPPED, name, f"it needs {check['gpus']} GPUs")
        elif executable is None:
            results.add(SKIPPED, name, f"the kit does not have it for sm_{setting.capability}")
        else:
            command = [*setting.under, *python("check.py", name, executable, gpus=check["gpus"])]
            tasks.append(Task(name, command, seconds, common | check["environment"]))
    failed = [
        task
        for task, outcome in run_all(tasks, setting.deadline, at_once)
        if not results.add_job(task.name, outcome and refuse_fallback(outcome)) and outcome
    ]
    _narrow_down(setting, sorted(failed, key=tasks.index)[:MOST_RETRIED], at_once)


def refuse_fallback(outcome: Outcome) -> Outcome:
    """The right result says nothing of cuDNN if the runtime had to do without it."""
    if not outcome.fault and "runs blockwise" in outcome.errors:
        return outcome._replace(fault="attention left cuDNN")
    return outcome


def _narrow_down(setting: Setting, failed: Sequence[Task], at_once: int) -> None:
    retries = [
        task._replace(name=f"{task.name} with {name}=0", environment=task.environment | {name: "0"})
        for task in failed
        for name in SWITCHES
        if name not in task.environment
    ]
    for task, outcome in run_all(retries, setting.deadline, at_once):
        if outcome:
            setting.results.log(task.name, outcome)
            verdict = "fails too" if refuse_fallback(outcome).fault else "passes"
            setting.results.say(f"        {task.name} {verdict}")


def run_tests(setting: Setting, seconds: float) -> None:
    tool, results = KIT / "bin/gpu-tests", setting.results
    [(_, listing)] = run_all([Task("", [tool, "--gtest_list_tests"], seconds)], setting.deadline)
    if listing is None or listing.fault:
        results.add_job("gpu-tests", listing)
        return
    tasks, suite = [], ""
    for line in filter(str.strip, listing.output.splitlines()):
        if line.startswith(" "):
            name = suite + line.split()[0]
            tasks.append(Task(name, [*setting.under, tool, f"--gtest_filter={name}"], seconds))
        else:
            suite = line.split()[0]
    # Collectives of two jobs on the same GPUs could wait for each other.
    at_once = setting.jobs if setting.gpus == 1 else 1
    for task, outcome in run_all(tasks, setting.deadline, at_once):
        if outcome and not outcome.fault and "[  SKIPPED ]" in outcome.output:
            results.add(SKIPPED, task.name, "it needs more GPUs")
        else:
            results.add_job(task.name, outcome, "passed")
