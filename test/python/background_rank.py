"""A process for test_background_saves.py: `background_rank.py FOLDER TRANSPORT [fail]`."""

import contextlib
import json
import resource
import sys
from pathlib import Path

import safetensors.numpy

import autopar
from rank_support import refusal

FOLDER, TRANSPORT = Path(sys.argv[1]), sys.argv[2]
BATCH = safetensors.numpy.load_file(FOLDER / "batch.safetensors")
COMPILED = autopar.load_executable(FOLDER / "model.apx")
RUN = FOLDER / "run"


@contextlib.contextmanager
def full_disk(is_full, room=0):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    if is_full:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def save(trainer, status, folder=RUN):
    return trainer.save(folder, status, keep_last=2, background=True)


trainer = autopar.Trainer(COMPILED, FOLDER, transport=TRANSPORT)
rank, report = trainer.ranks[0], {"numbers": [], "failures": []}
for step in range(1, 6):
    trainer.step(BATCH)
    report["numbers"].append(save(trainer, step))
trainer.step(BATCH)
report["waited"] = [trainer.wait_for_save(), trainer.wait_for_save()]

# The last rank has room for its error, and then process 0 for nothing at all.
is_last = 2 in trainer.ranks
for is_full, room, call in [
    (is_last, 400, trainer.wait_for_save),
    (is_last, 0, lambda: trainer.save(RUN)),
    (rank == 0, 0, lambda: trainer.load(RUN)),
]:
    with full_disk(is_full, room):
        save(trainer, "lost")
        trainer.step(BATCH)
        report["failures"].append(refusal(call))
report["left"] = sorted(path.name for path in RUN.iterdir())
report["loaded"] = trainer.load(RUN)
if TRANSPORT == "mpi":
    report["mixed"] = refusal(trainer.save, RUN, background=rank == 1)
    report["unshared"] = refusal(save, trainer, None, FOLDER / f"private-{rank}")
with full_disk(is_last, 400):
    save(trainer, "lost")
    report["failures"].append(refusal(trainer.close))
trainer.close()
(FOLDER / f"rank-{rank}.json").write_text(json.dumps(report))

# The exit waits for these two.
trainers = [autopar.Trainer(COMPILED, FOLDER, transport=TRANSPORT) for _ in range(2)]
save(trainers[0], "at exit", FOLDER / "exit")
if sys.argv[3:] == ["fail"]:
    trainers[0].wait_for_save()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    save(trainers[1], "lost", FOLDER / "exit")
