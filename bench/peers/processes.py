"""Runs a peer in processes of its own, which sleep between steps."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import NamedTuple

_SAMPLE_SECONDS = 0.002
_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "JAX_PLATFORMS": "cpu",
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    ),
    # Otherwise malloc returns large blocks to the kernel, and every step pays their page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
}


class Peer(NamedTuple):
    framework: str
    #: "whole", "data", "sharded" or "tensor".
    split: str
    compiled: bool = False

    def __str__(self):
        return f"{self.framework}-{self.split}{'-compiled' * self.compiled}"


class Job(NamedTuple):
    """What one of a peer's processes is told."""

    peer: Peer
    rank: int
    ranks: int
    threads: int
    folder: str
    #: Whatever the framework's module needs to build the model.
    model: object
    #: "f32", or "bf16" for mixed precision.
    dtype: str


class StepTimeout(Exception):
    """A peer's step took longer than it was given."""


def anonymous_bytes(pid):
    """Returns a process's memory without mapped files, or 0 if it has just ended."""
    found = re.search(r"^RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return 1024 * int(found[1]) if found else 0


def peak_bytes(processes, is_done):
    """Samples the processes until `is_done()`, and returns the most that they held together."""
    most = 0
    while not is_done():
        most = max(most, sum(anonymous_bytes(process.pid) for process in processes))
        time.sleep(_SAMPLE_SECONDS)
    return most


class Running(NamedTuple):
    workers: list
    pipes: list
    #: The seconds that a step may take, or None for no limit.
    patience: float | None

    def time_step(self, batch):
        """Trains on a global batch of NumPy arrays. Returns the ranks' mean loss, and the seconds.

        The clock starts once every process has loaded the batch, as a data loader would have.
        """
        self._send(batch)
        for pipe in self.pipes:
            pipe.recv()
        start = time.perf_counter()
        self._send("step")
        return statistics.mean(self._receive_losses()), time.perf_counter() - start

    def most_bytes(self, batch):
        """Takes a step, and returns the most anonymous memory that the processes held in it."""
        with ThreadPoolExecutor(1) as pool:
            # Sampling slows the step, which is no reason to abandon it.
            step = pool.submit(self._replace(patience=None).time_step, batch)
            most = peak_bytes(self.workers, step.done)
            step.result()
        return most

    def _send(self, message):
        for pipe in self.pipes:
            pipe.send(message)

    def _receive_losses(self):
        """The patience starts anew after each compilation, and has no end during one."""
        losses, is_compiling, start = [], {}, time.perf_counter()
        while len(losses) < len(self.pipes):
            left = None
            if self.patience and not any(is_compiling.values()):
                left = start + self.patience - time.perf_counter()
            if not (ready := wait(self.pipes, left)):
                for worker in self.workers:
                    worker.kill()
                raise StepTimeout
            for pipe in ready:
                message = pipe.recv()
                if isinstance(message, bool):
                    is_compiling[pipe], start = message, time.perf_counter()
                else:
                    losses.append(message)
        return losses


@contextlib.contextmanager
def start(peer, model, dtype, cores, patience):
    ranks = cores if peer.framework == "torch" and peer.split != "whole" else 1
    threads = cores // ranks
    counts = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    running = Running([], [], patience)
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(ranks):
                ours, theirs = Pipe()
                module = f"peers.{peer.framework}_peer"
                running.workers.append(
                    subprocess.Popen(
                        [sys.executable, "-m", module, str(theirs.fileno())],
                        env=os.environ | _ENVIRONMENT | counts,
                        pass_fds=[theirs.fileno()],
                    )
                )
                theirs.close()
                running.pipes.append(ours)
                ours.send(Job(peer, rank, ranks, threads, folder, model, dtype))
            yield running
        finally:
            for pipe in running.pipes:
                pipe.close()
            for worker in running.workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(timeout=10)
                worker.kill()


def serve(prepare):
    """A process's main function.

    `prepare(job, set_compiling)` returns two functions. The first loads a batch, and the second
    trains on what that gave and returns the loss. It calls `set_compiling` with True before it
    compiles anything, and with False afterwards.
    """
    with Connection(int(sys.argv[1])) as pipe, contextlib.suppress(EOFError):
        load, step = prepare(pipe.recv(), pipe.send)
        while True:
            batch = load(pipe.recv())
            pipe.send("loaded")
            pipe.recv()
            pipe.send(step(batch))
