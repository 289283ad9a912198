"""PyTorch's DistributedDataParallel, in worker processes that sleep between steps."""

import contextlib
import multiprocessing
import os
import statistics
import tempfile
from unittest import mock

import torch
import torch.distributed as dist

from workloads import ADAMW

_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Otherwise malloc returns large blocks to the kernel, and every step pays their page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
}


def _work(workload, rank, ranks, store_path, pipe):
    torch.set_num_threads(1)
    store = dist.FileStore(store_path, ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    model = torch.nn.parallel.DistributedDataParallel(
        workload.model(), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)
    with contextlib.suppress(EOFError):
        while True:
            batch = workload.batch(pipe.recv())
            loss = model(**{name: tensor.chunk(ranks)[rank] for name, tensor in batch.items()})
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            pipe.send(loss.item())
    dist.destroy_process_group()


@contextlib.contextmanager
def start(workload, ranks):
    """Yields a function that trains on the batch with a given number and returns its loss."""
    context = multiprocessing.get_context("spawn")
    workers, pipes = [], []

    def step(number):
        for pipe in pipes:
            pipe.send(number)
        return statistics.mean(pipe.recv() for pipe in pipes)

    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(ranks):
                ours, theirs = context.Pipe()
                arguments = (workload, rank, ranks, f"{folder}/store", theirs)
                worker = context.Process(target=_work, args=arguments, daemon=True)
                with mock.patch.dict(os.environ, _ENVIRONMENT):
                    worker.start()
                theirs.close()
                workers.append(worker)
                pipes.append(ours)
            yield step
        finally:
            for pipe in pipes:
                pipe.close()
            for worker in workers:
                worker.join(timeout=10)
                worker.kill()
