"""One process of a job that test_launchers.py starts: `launched_rank.py SCENARIO`."""

import contextlib
import json
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

import safetensors.numpy

import autopar
from autopar._native import worker
from rank_support import refusal

BATCH = safetensors.numpy.load_file("batch.safetensors")


def start(name="job.apx", **options):
    return autopar.Trainer(autopar.load_executable(name), "weights.safetensors", **options)


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


def signal_within_a_call(handler):
    """Runs the handler once the main thread waits for a call of the trainer."""

    def send():
        frame = None
        while not (frame and frame.f_code is worker.Call.wait.__code__):
            time.sleep(0.05)
            frame = sys._current_frames()[threading.main_thread().ident]
        os.kill(os.getpid(), signal.SIGUSR2)

    signal.signal(signal.SIGUSR2, handler)
    threading.Thread(target=send).start()


def save_from_handlers(trainer, rank, call):
    """Rank 0 saves before it comes to the call, and rank 1 while it is waiting in it."""
    if rank == 0:
        trainer.save("saved")
    else:
        signal_within_a_call(lambda *_: trainer.save("saved"))
    return call()


def give_up_a_lone_save():
    """Rank 1 comes to no save, and lives until rank 0 has closed its trainer."""
    worker._EXIT_SECONDS = 0.1
    with contextlib.suppress(KeyboardInterrupt), start(timeout=math.inf) as trainer:
        if trainer.ranks == [1]:
            return wait_for("closed")
        signal_within_a_call(signal.default_int_handler)
        trainer.save("lone")
    Path("closed").touch()


def train():
    """Runs every check on a healthy job of two processes, since starting one takes seconds."""
    report = {"other_size": refusal(start, "three.apx")}
    with start("three.apx", transport="threads") as alone:
        report["alone"] = alone.ranks
    program = autopar.load_program("model.mlir")
    report["verified"] = bool(autopar.verify(program, {"mesh": "dp=3"}))
    with start() as trainer:
        [rank] = trainer.ranks
        own = BATCH | {"y": BATCH["y"] + rank}
        report["own_batch"] = [refusal(trainer.step, own), refusal(trainer.evaluate, own)]
        report["other_call"] = refusal(trainer.load if rank else trainer.save, "unused")
        report["outputs"] = [trainer.step(BATCH) for _ in range(3)]
        trainer.save_weights("after.safetensors")

        save_from_handlers(trainer, rank, lambda: trainer.save_weights("again.safetensors"))
        report["outputs"].append(save_from_handlers(trainer, rank, lambda: trainer.step(BATCH)))

        # Rank 0 is interrupted while it waits for rank 1, and its step then finishes all the same.
        if rank == 0:
            signal_within_a_call(signal.default_int_handler)
        else:
            wait_for("interrupted")
        try:
            trainer.step(BATCH)
        except KeyboardInterrupt as error:
            report["notes"] = error.__notes__
            Path("interrupted").touch()
        report["outputs"].append(trainer.step(BATCH))
        if (child := os.fork()) == 0:
            sys.exit(7)
        report["child"] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        trainer.evaluate(BATCH)
    # After a failure MPI is not finalised, which mpirun reports.
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        with start() as trainer:
            assert rank == 1 or "rank 1 has left the job" in refusal(trainer.step, BATCH)
        give_up_a_lone_save()
    Path(f"rank-{rank}.json").write_text(json.dumps(report))


def restart():
    """The first time, rank 1 fails after a step, and rank 0's launcher counts no restart."""
    with start(timeout=60) as trainer:
        [rank] = trainer.ranks
        resumed = trainer.load("restarted", ignore_empty=True)
        outputs = trainer.step(BATCH)
        if not resumed:
            trainer.save("restarted")
            time.sleep(120 * (1 - rank))
            os._exit(1)
    Path(f"restarted-{rank}.json").write_text(json.dumps(outputs))


{"train": train, "restart": restart}[sys.argv[1]]()
