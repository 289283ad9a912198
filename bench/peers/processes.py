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
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

_SAMPLE_SECONDS = 0.002
_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "JAX_PLATFORMS": "cpu",
    "PYTHONPATH": str(Path(__file__).parents[1]),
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

    def step(self, batch):
        """Trains on a global batch of NumPy arrays, and returns the mean of the ranks' losses."""
        for pipe in self.pipes:
            pipe.send(batch)
        return statistics.mean(pipe.recv() for pipe in self.pipes)

    def most_bytes(self, batch):
        """Takes a step, and returns the most anonymous memory that the processes held in it."""
        with ThreadPoolExecutor(1) as pool:
            step = pool.submit(self.step, batch)
            most = peak_bytes(self.workers, step.done)
            step.result()
        return most


@contextlib.contextmanager
def start(peer, model, cores):
    ranks = cores if peer.framework == "torch" and peer.split != "whole" else 1
    threads = cores // ranks
    counts = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    running = Running([], [])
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
                ours.send(Job(peer, rank, ranks, threads, folder, model))
            yield running
        finally:
            for pipe in running.pipes:
                pipe.close()
            for worker in running.workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(timeout=10)
                worker.kill()


def serve(prepare):
    """A process's main function. `prepare(job)` returns a function from a batch to its loss."""
    with Connection(int(sys.argv[1])) as pipe, contextlib.suppress(EOFError):
        step = prepare(pipe.recv())
        while True:
            pipe.send(step(pipe.recv()))
