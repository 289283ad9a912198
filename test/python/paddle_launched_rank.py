"""One process under Paddle's launcher: `paddle_launched_rank.py SCENARIO`."""

import ctypes
import json
import os
import sys
from pathlib import Path

import safetensors.numpy

import autopar

RANK = int(os.environ["PADDLE_TRAINER_ID"])
BATCH = safetensors.numpy.load_file("batch.safetensors")


def start(name="job.apx"):
    return autopar.Trainer(autopar.load_executable(name), "weights.safetensors")


def beside_paddle():
    """Paddle's own group starts between two trainers, and works while the second runs."""
    import paddle

    with start() as trainer:
        outputs = [trainer.step(BATCH)]
    paddle.distributed.init_parallel_env()
    with start() as trainer:
        total = paddle.to_tensor([RANK + 1.0])
        paddle.distributed.all_reduce(total)
        outputs += [trainer.step(BATCH) for _ in range(2)]
    return {"ranks": trainer.ranks, "outputs": outputs, "total": total.item()}


def own_loop():
    import torch

    layer = torch.nn.Linear(4, 3).double()
    layer.load_state_dict({"weight": torch.ones(3, 4), "bias": torch.zeros(3)})
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

    def loss(model, batch):
        return torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])

    batch = {name: torch.tensor(array) for name, array in BATCH.items()}
    with autopar.parallelize(layer, optimizer, "fleet.prototxt", loss=loss) as trainer:
        losses = [trainer.step(batch)["loss"] for _ in range(2)]
        return {"ranks": trainer.ranks, "losses": losses}


def find_used_gpus():
    driver, used = ctypes.CDLL("libcuda.so.1"), []
    for ordinal in range(len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))):
        context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal) == 0
        assert driver.cuCtxSetCurrent(context) == 0
        assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        used += [ordinal] * (free.value < total.value)
        driver.cuDevicePrimaryCtxRelease_v2(ordinal)
    return used


def on_gpus():
    with start("gpus.apx") as trainer:
        return {"outputs": [trainer.step(BATCH) for _ in range(2)], "gpus": find_used_gpus()}


def fail(name, how, rank):
    """The rank leaves after one step."""
    with start(name) as trainer:
        trainer.step(BATCH)
        if str(RANK) == rank and how == "killed":
            os._exit(9)
        if str(RANK) == rank:
            raise ValueError("no more data")
        trainer.step(BATCH)


Path(f"rank-{RANK}.json").write_text(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
