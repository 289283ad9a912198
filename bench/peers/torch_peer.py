"""One of PyTorch's processes: alone, or a rank of DDP, FSDP2 or tensor parallelism."""

import atexit
import contextlib

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor import parallel as tp

from peers.processes import serve
from workloads import ADAMW


def split_tensors(model, mesh):
    """Megatron's layouts, with the vocabulary split too. Returns the loss function."""
    plan = {name: tp.ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: tp.RowwiseParallel() for name in ("out", "down")}
    for block in model.blocks:
        block.heads //= mesh.size()
        tp.parallelize_module(block, mesh, plan)
    tp.parallelize_module(model.embed, mesh, tp.RowwiseParallel(input_layouts=Replicate()))

    def compute_loss(tokens, targets):
        hidden = DTensor.from_local(model.encode(tokens).flatten(0, 1), mesh, [Replicate()])
        return F.cross_entropy(F.linear(hidden, model.embed.weight), targets.flatten())

    return compute_loss


def parallelize(model, job):
    if job.ranks > 1:
        store = dist.FileStore(f"{job.folder}/store", job.ranks)
        dist.init_process_group("gloo", store=store, rank=job.rank, world_size=job.ranks)
        atexit.register(dist.destroy_process_group)
    if job.peer.split in ("whole", "data"):
        if job.ranks > 1:
            model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        return torch.compile(model) if job.peer.compiled else model
    mesh = init_device_mesh("cpu", (job.ranks,))
    compute_loss = split_tensors(model, mesh) if job.peer.split == "tensor" else model
    # The hooks of FSDP and tensor parallelism run between the blocks, so each is compiled alone.
    for block in model.blocks:
        if job.peer.compiled:
            block.compile()
        if job.peer.split == "sharded":
            fully_shard(block, mesh=mesh)
    if job.peer.split == "sharded":
        fully_shard(model, mesh=mesh)
    return compute_loss


def prepare(job, set_compiling):
    torch.set_num_threads(job.threads)
    torch._dynamo.on_compile_start(lambda *_: set_compiling(True))
    torch._dynamo.on_compile_end(lambda *_: set_compiling(False))
    workload = job.model
    model = workload.model().to(memory_format=torch.channels_last)
    forward = parallelize(model, job)
    # The fused optimizer takes either kind of tensor, but not both in one group.
    groups = {}
    for parameter in model.parameters():
        groups.setdefault(isinstance(parameter, DTensor), []).append(parameter)
    optimizer = torch.optim.AdamW([{"params": own} for own in groups.values()], **ADAMW, fused=True)
    is_tensor_parallel = job.peer.split == "tensor"

    def own_part(tensor):
        tensor = tensor if is_tensor_parallel else tensor.chunk(job.ranks)[job.rank]
        return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

    def load(arrays):
        """Returns this rank's samples, and the factor on their loss."""
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        part = {name: own_part(tensor) for name, tensor in batch.items()}
        # Gradients are averaged over the ranks, to which padding gives unequal numbers of labels.
        parts = 1 if is_tensor_parallel else job.ranks
        return part, parts * workload.count_labels(part) / workload.count_labels(batch)

    def step(loaded):
        part, factor = loaded
        with tp.loss_parallel() if is_tensor_parallel else contextlib.nullcontext():
            with torch.autocast("cpu", torch.bfloat16, enabled=job.dtype == "bf16"):
                output = forward(**part)
            loss = factor * getattr(output, "loss", output)
            # The output of a model from `transformers` would keep its logits alive.
            del output
            loss.backward()
        if workload.clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), workload.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return load, step


if __name__ == "__main__":
    serve(prepare)
