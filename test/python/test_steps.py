"""`steps` loads the next batch during a step, and is otherwise `step` in a loop."""

import copy
import itertools
import subprocess
import sys
import threading

import numpy
import pytest
import torch

import autopar
import steps_rank
from autopar._native import runtime_api
from gpu_doubles import environment
from local_rank import collate, make
from models import token_batches
from own_loop import SERIAL
from steps_rank import PAD, in_a_loop, reusing, watch_sources
from test_launchers import needs_mpi
from test_mpi import LOOPBACK
from training import assert_equal_states

ADAMW = {"type": "adamw", "lr": 0.01}
BATCHES = [collate([1, n]) for n in (0, 2, 3, 4, 5, 7)]


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def target(request):
    if request.param == "cuda":
        request.getfixturevalue("doubles")
    return request.param


@pytest.fixture(scope="module")
def start(target):
    model = make()[0].float()
    strategy = {"target": target, "mesh": "dp=2" if target == "cpu" else "dp=1", "optimizer": ADAMW}
    compiled = [
        autopar.compile(autopar.from_torch(model, batch), strategy)
        for batch in (BATCHES[0], collate([0, 2]))
    ]
    return lambda: autopar.Trainer(compiled, model.state_dict())


def own_trainer(target, **options):
    model = make()[0].float()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    strategy = SERIAL | {"target": target}
    return model, optimizer, autopar.parallelize(model, optimizer, strategy, **options)


def plain_results(start, batches):
    with start() as trainer:
        return list(in_a_loop(trainer, batches))


@pytest.mark.parametrize("kind", ["plain", "own"])
def test_the_next_batch_is_loaded_and_sent_during_a_step(start, target, kind, monkeypatch):
    events, sent = [], threading.Semaphore(0)
    run, fill = runtime_api.Session.run, runtime_api.BatchBuffer.fill

    def waiting_run(session, request):
        result = run(session, request)
        # The step cannot end unless the loader goes on meanwhile.
        assert sent.acquire(timeout=30)
        events.append(f"ran on {type(request.batch).__name__}")
        return result

    def noted_fill(*arguments, **options):
        fill(*arguments, **options)
        events.append("sent")
        sent.release()

    def loader():
        for batch in BATCHES[:3]:
            events.append(f"loaded in {threading.current_thread().name}")
            yield batch
        sent.release()

    with start() if kind == "plain" else own_trainer(target)[2] as trainer:
        monkeypatch.setattr(runtime_api.Session, "run", waiting_run)
        monkeypatch.setattr(runtime_api.BatchBuffer, "fill", noted_fill)
        events.extend("yielded" for _ in trainer.steps(loader()))
    loaded = f"loaded in {threading.current_thread().name}"
    assert events == [
        *(loaded, loaded, "sent", "ran on NamedTensors", "yielded"),
        *(loaded, "sent", "ran on BatchBuffer", "yielded"),
        *("ran on BatchBuffer", "yielded"),
    ]


@pytest.mark.parametrize("form", [torch.clone, numpy.array, torch.Tensor.tolist])
@pytest.mark.filterwarnings("ignore:__array__")
def test_a_loader_may_reuse_its_memory(start, form):
    with start() as trainer:
        assert list(trainer.steps(reusing(BATCHES, form))) == plain_results(start, BATCHES)


def test_a_value_that_cannot_be_copied_holds_the_loader_back(start):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__ = tensor.__dlpack__

    loader = ({k: Foreign(x) for k, x in batch.items()} for batch in reusing(BATCHES))
    with start() as trainer:
        assert list(trainer.steps(loader)) == plain_results(start, BATCHES)


def test_errors_come_in_their_turn_and_the_loop_can_go_on(start):
    good, short = BATCHES[0], collate([0, 2])
    items = [good, OSError("the disk is gone"), short, None, good, good | {"ids": good["ids"] + 99}]
    items += [collate([6]), good | {"ids": good["ids"] / 2}, {"ids": [[1], []]}, short, good]

    def load(item):
        if isinstance(item, Exception):
            raise item
        return item

    def outcomes(results):
        for _ in range(len(items) + 1):
            try:
                yield next(results)
            except (autopar.Error, OSError, StopIteration) as error:
                yield repr(error)

    with start() as ahead, start() as plain:
        wanted = list(outcomes(in_a_loop(plain, map(load, items))))
        assert list(outcomes(ahead.steps(map(load, items)))) == wanted
        assert sum(isinstance(x, dict) for x in wanted) == 5
        assert_equal_states(ahead.state_dict(), plain.state_dict())


def test_no_step_runs_ahead_and_an_iterator_keeps_its_batch(start):
    with start() as ahead, start() as plain:
        first, second = ahead.steps(BATCHES[:3]), ahead.steps(BATCHES[3:])
        for results, number in zip([first, second] * 3, [0, 3, 1, 4, 2, 5], strict=True):
            assert next(results) == plain.step(BATCHES[number])
            assert ahead.evaluate(BATCHES[0]) == plain.evaluate(BATCHES[0])
            assert_equal_states(ahead.state_dict(), plain.state_dict())
        results = ahead.steps(BATCHES)
        next(results)
    with pytest.raises(autopar.Error, match="the trainer is closed"):
        next(results)


def test_ctrl_c_in_the_loader_says_what_became_of_the_step(start):
    def loader():
        yield from BATCHES[:2]
        raise KeyboardInterrupt

    with start() as ahead, start() as plain:
        with pytest.raises(KeyboardInterrupt) as caught:
            list(ahead.steps(loader()))
        [note] = caught.value.__notes__
        list(in_a_loop(plain, BATCHES[: 1 if "dropped" in note else 2]))
        assert_equal_states(ahead.state_dict(), plain.state_dict())


def test_the_loader_sees_the_weights_of_the_step_before(target):
    def train(steps):
        model, _, trainer = own_trainer(target)
        biases = []

        def loader():
            for batch in BATCHES[:4]:
                biases.append(model.head.bias.tolist())
                yield batch

        with trainer:
            return list(steps(trainer, loader())), biases

    assert train(autopar.Trainer.steps) == train(in_a_loop)


def test_what_the_body_changes_holds_for_the_next_step(target, tmp_path, monkeypatch):
    sources = watch_sources(monkeypatch.setattr)
    batches = [collate(rows) for rows in [[0, 2], [2, 0], [4, 2], [0], [4, 0], *[[2, 4]] * 6]]

    def train(steps):
        model, optimizer, trainer = own_trainer(target, pad=PAD)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        changes = {
            0: lambda: trainer.save(tmp_path / steps.__name__),
            # From here on the length counts as varied, so the next batch gets other padding.
            1: lambda: trainer.evaluate(collate([5])),
            3: lambda: trainer.load(tmp_path / steps.__name__),
            4: lambda: model.head.bias.data.zero_(),
            5: lambda: model.hidden.register_forward_hook(lambda *call: 2 * call[2]),
            7: lambda: model.embed.requires_grad_(False),
        }
        results = []
        with trainer:
            for number, result in enumerate(steps(trainer, reusing(batches))):
                results.append(result)
                scheduler.step()
                changes.get(number, lambda: None)()
        return results, trainer.shapes, copy.deepcopy(model.state_dict())

    *ahead, state = train(autopar.Trainer.steps)
    assert sources[-2:] == ["BatchBuffer"] * 2
    *plain, wanted = train(in_a_loop)
    assert ahead == plain
    assert_equal_states(state, wanted)


def test_steps_on_a_gpu_stop_allocating_and_upload_ahead(doubles, gpt2):
    compiled = gpt2.compile(target="cuda")
    batches = token_batches(masked=True)[:1] * 8
    with autopar.Trainer(compiled, gpt2.model.state_dict()) as trainer:
        results = trainer.steps(batches)
        list(itertools.islice(results, 3))
        allocations, uploads = map(doubles.count, ["allocations", "cuMemcpyHtoDAsync"])
        list(itertools.islice(results, 4))
        # The batch goes in one copy, and the learning rate in another.
        assert doubles.count("cuMemcpyHtoDAsync") == uploads + 2 * 4
        next(results)
        assert doubles.count("cuMemcpyHtoDAsync") == uploads + 2 * 4 + 1
        list(trainer.steps(batches[:3]))
        assert doubles.count("allocations") == allocations


def test_without_memory_for_a_buffer_it_warns_and_trains(start, monkeypatch):
    def refuse(*_):
        raise autopar.Error("not enough memory")

    monkeypatch.setattr(runtime_api.BatchBuffer, "__init__", refuse)
    with start() as trainer, pytest.warns(RuntimeWarning, match="not prefetched: not enough"):
        assert list(trainer.steps(reusing(BATCHES))) == plain_results(start, BATCHES)


@needs_mpi
def test_several_processes_run_ahead(target):
    command = ["mpirun", "--oversubscribe", "-n", "2", sys.executable, steps_rank.__file__, target]
    settings = environment(**LOOPBACK, AUTOPAR_DOUBLE_SEED="3", AUTOPAR_TIMEOUT="120")
    result = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("4 loops agree") == 2
