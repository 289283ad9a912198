"""Signals, forks and copies: the package neither hangs nor crashes, and no step is half done."""

import contextlib
import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from torch import nn

import autopar
from autopar._native.worker import Call
from models import Regression, regression_batches
from training import SGD, assert_equal_states, compile_model

MODEL = Regression()
BATCH = regression_batches()[0]
ADAMW = {"type": "adamw", "lr": 0.01}
DROPPED = "autopar: step was dropped, and has changed nothing"


class Slow(nn.Module):
    """Its forward pass writes running statistics and draws a mask before the long part."""

    def __init__(self, has_norm):
        super().__init__()
        torch.manual_seed(0)
        norm = nn.BatchNorm1d(256) if has_norm else nn.Identity()
        self.first = nn.Sequential(nn.Linear(256, 256), norm, nn.Dropout(0.1))
        self.blocks = nn.ModuleList(nn.Linear(256, 256) for _ in range(2))

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            for _ in range(8):
                x = block(x).tanh()
        return x.square().mean()


@contextlib.contextmanager
def signal_after(seconds, handler=signal.default_int_handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGUSR1))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGUSR1, previous)


@pytest.fixture(scope="module")
def compiled():
    return compile_model(MODEL, BATCH, mesh="dp=2")


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2", "sharding": {"stage": 1}},
        {"mesh": "pp=2", "micro_batches": 2},
        {"mesh": "dp=2", "gradient_merge": {"k_steps": 2}},
        {
            "mesh": "dp=2",
            "sharding": {"stage": 1},
            "amp": {"level": "O2", "resident_weights": True},
        },
    ],
    ids=["zero", "pipeline", "merge", "resident"],
)
def test_an_interrupted_step_is_complete_or_absent_as_its_note_says(strategy):
    model, batch = Slow("micro_batches" not in strategy), {"x": torch.randn(512, 256)}
    compiled = compile_model(model, batch, optimizer=ADAMW, **strategy)
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        trainer.step(batch)
        seconds, steps, notes = trainer.timings()["wall_seconds"], 1, []
        for attempt in range(300):
            # On a busy machine, ten signals in a row may all come too late.
            if attempt >= 10 and DROPPED in notes:
                break

            # The signal raises only while a step is under way, which the count relies on.
            def interrupt(_number, frame):
                if frame.f_code.co_name == "wait" and frame.f_code.co_filename.endswith(
                    "worker.py"
                ):
                    raise KeyboardInterrupt

            try:
                with signal_after(seconds * (attempt % 10 + 1) / 10, interrupt):
                    trainer.step(batch)
                seconds, steps = min(seconds, trainer.timings()["wall_seconds"]), steps + 1
            except KeyboardInterrupt as error:
                notes += error.__notes__
                steps += "dropped" not in notes[-1]
        last, state = trainer.step(batch), trainer.state_dict()
    assert DROPPED in notes
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        assert [trainer.step(batch) for _ in range(steps + 1)][-1] == last
        assert_equal_states(trainer.state_dict(), state)


def _many_matmuls(model, batch):
    x = batch["x"]
    for _ in range(60):
        x = (x @ x).tanh()
    return model(x[:, :4]).mean()


@pytest.mark.parametrize("name", ["step", "evaluate", "verify", "compile", "plan", "explain"])
def test_ctrl_c_ends_long_work(name):
    """Each would take a minute or more. The work itself must end, not only the wait for it."""
    model, batch = nn.Linear(4, 4), {"x": torch.zeros(1, 1).expand(3072, 3072)}
    if name not in ("step", "evaluate"):
        batch = {"x": torch.zeros(1024, 1024)}
    program = autopar.from_torch(model, batch, loss=_many_matmuls)
    threads = threading.active_count()
    with contextlib.ExitStack() as stack:
        if name in ("step", "evaluate"):
            compiled = autopar.compile(program, {"optimizer": SGD})
            trainer = stack.enter_context(autopar.Trainer(compiled, model.state_dict()))
            function, arguments = getattr(trainer, name), (batch,)
        else:
            strategy = {"mesh": "dp=2"} if name == "verify" else {"auto": {"devices": 2**20}}
            function, arguments = getattr(autopar, name), (program, strategy | {"optimizer": SGD})
        with pytest.raises(KeyboardInterrupt), signal_after(0.3):
            function(*arguments)
        deadline = time.monotonic() + 20
        if name in ("step", "evaluate"):
            assert_equal_states(trainer.state_dict(), model.state_dict())
    while threading.active_count() > threads and time.monotonic() < deadline:
        time.sleep(0.01)
    assert time.monotonic() < deadline


def test_a_signal_handler_makes_any_call_between_two_steps(compiled, tmp_path):
    states = []

    def handler(*_):
        trainer.save(tmp_path)
        states.append(trainer.state_dict())
        trainer.evaluate(BATCH)
        trainer.close()

    steps = 0
    trainer = autopar.Trainer(compiled, MODEL.state_dict())
    with signal_after(0.05, handler), contextlib.suppress(autopar.Error):
        while trainer.step(BATCH):
            steps += 1
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        for _ in range(steps):
            trainer.step(BATCH)
        assert_equal_states(states[0], trainer.state_dict())
        trainer.step(BATCH)
        trainer.load(tmp_path)
        assert_equal_states(states[0], trainer.state_dict())


def test_an_interrupted_save_runs_although_it_was_only_queued(compiled, tmp_path, capfd):
    released = threading.Event()

    class Stalled:
        def __fspath__(self):
            if not released.is_set():
                os.kill(os.getpid(), signal.SIGUSR1)
            released.wait()
            return "/dev/null/folder"

    def interrupt_a_wait(_number, frame):
        if frame.f_code is Call.wait.__code__:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    def preempt(*_):
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        trainer.save(tmp_path)

    previous = signal.signal(signal.SIGALRM, interrupt_a_wait)
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        with signal_after(600, preempt), pytest.raises(KeyboardInterrupt) as interruption:
            trainer.save_weights(Stalled())
        signal.signal(signal.SIGALRM, previous)
        released.set()
    assert "save goes on in the background" in interruption.value.__notes__[0]
    assert (tmp_path / "0" / "manifest.json").exists()
    assert "the interrupted save_weights has failed" in capfd.readouterr().err


def test_a_call_from_within_another_works_or_is_refused(compiled, tmp_path):
    class Lazy(dict):
        def items(self):
            trainer.evaluate(BATCH)
            return super().items()

    class Folder:
        def __fspath__(self):
            trainer.state_dict()
            return str(tmp_path)

    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        assert trainer.step(Lazy(BATCH))["loss"] == pytest.approx(MODEL(**BATCH).item())
        with pytest.raises(autopar.Error, match="from within another call"):
            trainer.save(Folder())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_trainer_is_not_copied(compiled, duplicate):
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        with pytest.raises(autopar.Error, match="neither copied nor pickled"):
            duplicate(trainer)
        assert trainer.step(BATCH)["loss"] == pytest.approx(MODEL(**BATCH).item())


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_all_else_is_copied(duplicate):
    program = duplicate(autopar.from_torch(MODEL, BATCH))
    compiled = duplicate(autopar.compile(program, {"optimizer": SGD}))
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        assert trainer.step(BATCH)["loss"] == pytest.approx(MODEL(**BATCH).item())
    assert duplicate(autopar.Topology("dp=2,tp=3")).world_size == 6


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_data_loaders_workers_run_beside_a_trainer_and_cannot_use_it(compiled):
    def collate(_):
        try:
            trainer.step(BATCH)
        except autopar.Error as error:
            trainer.close()
            return str(error)

    context = multiprocessing.get_context("fork")
    loader = torch.utils.data.DataLoader(
        range(2), collate_fn=collate, num_workers=1, multiprocessing_context=context, timeout=60
    )
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        for message in loader:
            assert "forked" in message
            trainer.step(BATCH)


EXITS = """
import atexit, gc, os, signal, sys, threading
import autopar, numpy
program = autopar.load_program("model.mlir")
batch = {"x": numpy.ones((5, 4)), "y": numpy.ones((5, 3))}
strategy = {"mesh": "dp=2", "optimizer": {"type": "sgd"}}
start = lambda: autopar.Trainer(autopar.compile(program, strategy), "weights")
kept, dropped = start(), start()
with start() as trainer:
    trainer.step(batch)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        del dropped
        gc.collect()
        start().step(batch)
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    trainer.step(batch)
atexit.register(kept.save, "at-exit")
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(5))
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
autopar.compile(program, {"auto": {"devices": 2**20}})
"""


def test_a_forked_child_exits_and_so_does_an_interrupted_parent(compiled, tmp_path):
    autopar.from_torch(MODEL, BATCH).save(tmp_path / "model.mlir")
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        trainer.save_weights(tmp_path / "weights")
    done = subprocess.run(
        [sys.executable, "-c", EXITS], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 5, done.stderr
    assert (tmp_path / "at-exit" / "0" / "manifest.json").exists()


DAEMON = """
import atexit, threading
atexit.register(lambda: print(thread.join(60), thread.is_alive(), trainer.save("at-exit")))
import autopar, numpy
trainer = autopar.Trainer(autopar.load_executable("model.apx"), "weights")
stepped = threading.Event()
def train():
    while trainer.step({"x": numpy.ones((2048, 256), "float32")}):
        stepped.set()
thread = threading.Thread(target=train, daemon=True)
thread.start()
stepped.wait()
"""


def test_a_daemon_threads_step_ends_before_the_process_does(tmp_path):
    model = Slow(has_norm=False)
    compiled = compile_model(model, {"x": torch.ones(2048, 256)}, mesh="dp=2")
    compiled.save(tmp_path / "model.apx")
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        trainer.save_weights(tmp_path / "weights")
    done = subprocess.run(
        [sys.executable, "-c", DAEMON], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "None False 0\n", "")
