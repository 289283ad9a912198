"""Child processes that end at a deadline, whatever they do."""

import contextlib
import faulthandler
import os
import signal
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from contents import KIT

Command = Sequence[str | Path]
# How long a job may take to end after each of the two signals.
GRACE_SECONDS = 2


def show_stack_when_ended() -> None:
    """Makes a job that crashes or hangs say where it was."""
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)


def python(script: str, *arguments: str | Path, gpus: int = 1) -> Command:
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", str(gpus)]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, *(torchrun if gpus > 1 else []), KIT / script, *arguments]


def make_environment() -> dict[str, str]:
    """NVIDIA's libraries come from PyTorch's packages if it has them, and else from the toolkit."""
    roots = [*site.getsitepackages(), site.getusersitepackages()]
    folders = [KIT / "lib", os.environ.get("LD_LIBRARY_PATH")]
    folders += [folder for root in roots for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64"))
    return {
        # Every rank is on this node.
        "NCCL_SOCKET_IFNAME": "lo",
        "AUTOPAR_TIMEOUT": "30",
        # Each job has its own temporary folder, but a second run should find these kernels.
        "TORCHINDUCTOR_CACHE_DIR": str(Path(tempfile.gettempdir(), f"gpu-kit-{os.getuid()}")),
        **os.environ,
        "PYTHONUNBUFFERED": "1",
        "AUTOPAR_LIBRARY_DIR": str(KIT / "lib"),
        "LD_LIBRARY_PATH": os.pathsep.join(str(folder) for folder in folders if folder),
    }


class Outcome(NamedTuple):
    #: How the job failed, or None.
    fault: str | None
    output: str
    errors: str
    seconds: float


class Job:
    """Writes to files, since a pipe that a stuck grandchild holds would never close."""

    def __init__(self, command: Command, environment: dict[str, str] | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._output, self._errors = (Path(self._folder.name, name) for name in ("out", "err"))
        self._outcome: Outcome | None = None
        self.start = time.monotonic()
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                command,
                # What a killed job leaves in its temporary folder goes with that folder.
                env=make_environment() | {"TMPDIR": self._folder.name} | (environment or {}),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                bufsize=0,
                start_new_session=True,
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def lines(self) -> list[str]:
        """The complete lines of its output so far."""
        return self._output.read_text(errors="replace").split("\n")[:-1]

    def send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def wait(self, deadline: float, until: Callable[[], bool] = lambda: False) -> None:
        while self.is_running() and not until() and time.monotonic() < deadline:
            time.sleep(0.02)

    def end(self) -> Outcome:
        """Ends it and its children, if they still run."""
        if self._outcome is None:
            seconds, status = time.monotonic() - self.start, self._process.poll()
            # Unlike a kill, the first signal lets torchrun end its ranks.
            for number in signal.SIGTERM, signal.SIGKILL:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, number)
                self.wait(time.monotonic() + GRACE_SECONDS)
            self._process.stdin.close()
            texts = [path.read_text(errors="replace") for path in (self._output, self._errors)]
            self._folder.cleanup()
            self._outcome = Outcome(_describe(status, seconds), *texts, seconds)
        return self._outcome


def _describe(status: int | None, seconds: float) -> str | None:
    if status is None:
        return f"stopped after {seconds:.0f} s"
    if status < 0:
        return f"killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}" if status else None


class Task(NamedTuple):
    name: str
    command: Command
    seconds: float
    environment: dict[str, str] | None = None


def run_all(
    tasks: Sequence[Task], deadline: float, at_once: int = 1
) -> Iterator[tuple[Task, Outcome | None]]:
    """Starts the tasks in order, and yields each as it ends; with None if its turn never came."""
    waiting, running = list(tasks), []
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                task = waiting.pop(0)
                if time.monotonic() < deadline:
                    running.append((task, Job(task.command, task.environment)))
                else:
                    yield task, None
            time.sleep(0.02)
            for task, job in list(running):
                limit = min(job.start + task.seconds, deadline)
                if not job.is_running() or time.monotonic() >= limit:
                    running.remove((task, job))
                    yield task, job.end()
    finally:
        for _, job in running:
            job.end()
