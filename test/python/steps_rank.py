"""One process of test_steps.py, and what both share."""

import itertools
import sys

import torch

import autopar
from autopar._native import runtime_api
from local_rank import collate, make

PAD = {"ids": 0, "labels": -100}


def in_a_loop(trainer, loader):
    return map(trainer.step, loader)


def reusing(batches, form=torch.clone):
    """Overwrites each batch when it is asked for the next one."""
    for batch in batches:
        yield (own := {name: form(x) for name, x in batch.items()})
        for value in own.values():
            for row in value:
                row[:] = form(torch.zeros(len(row), dtype=torch.int64))
        own.clear()


def watch_sources(patch):
    """Returns a list that gets the type of each call's batch."""
    sources, run = [], runtime_api.Session.run

    def noted(session, request):
        sources.append(type(request.batch).__name__)
        return run(session, request)

    patch(runtime_api.Session, "run", noted)
    return sources


def start(target, kind, batches):
    model, strategy = make()[0].float(), {"target": target, "mesh": "dp=2"}
    if kind == "own":
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        return autopar.parallelize(model, optimizer, strategy, batches=batches, pad=PAD)
    program = autopar.from_torch(model, collate([1, 0, 1, 2]))
    compiled = autopar.compile(program, strategy | {"optimizer": {"type": "sgd", "lr": 0.1}})
    return autopar.Trainer(compiled, model.state_dict(), batches=batches)


def load(rank, kind, is_local):
    for number in range(9):
        # Under `pad`, one process's part may be shorter than the other's.
        longest = 0 if number == 2 and kind == "own" and is_local else 1
        parts = [[1, number % 3], [longest, 4]]
        batch = collate(parts[rank] if is_local else [*parts[0], *parts[1]])
        if rank == 1 and number == 3:
            batch["ids"] = [[1], []]
        if rank == 1 and number == 5:
            batch["ids"] += 99 if is_local else -batch["ids"]
        yield batch


def outcomes(results):
    while True:
        try:
            yield next(results)
        except StopIteration:
            return
        except autopar.Error as error:
            yield str(error)


def main(target):
    sources = watch_sources(setattr)
    cases = list(itertools.product(["plain", "own"], ["global", "local"]))
    for kind, batches in cases:
        runs = []
        for steps in (in_a_loop, autopar.Trainer.steps):
            with start(target, kind, batches) as trainer:
                loader = load(trainer.ranks[0], kind, batches == "local")
                runs.append((list(outcomes(steps(trainer, loader))), trainer.state_dict()))
        assert sources[-2:] == ["BatchBuffer"] * 2, (kind, batches, sources)
        assert runs[0][0] == runs[1][0], runs
        assert [n for n, x in enumerate(runs[1][0]) if isinstance(x, str)] == [3, 5], runs[1][0]
        torch.testing.assert_close(runs[0][1], runs[1][1], rtol=0, atol=0)
    print(len(cases), "loops agree")


if __name__ == "__main__":
    main(sys.argv[1])
