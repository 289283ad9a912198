"""Trains a model in JAX, on one device or on a CPU device for each core."""

import functools
import types

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from safetensors.numpy import load_file

from peers.jax_layers import Layers
from peers.jax_models import ARCHITECTURES
from peers.processes import serve

BETAS, EPSILON = (0.9, 0.999), 1e-8
TYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16}


def choose_layout(architecture, name, split):
    module, kind = name.rsplit(".", 1)
    if split != "tensor":
        return PartitionSpec("x") if split == "sharded" else PartitionSpec()
    if module.endswith(architecture.by_vocabulary):
        return PartitionSpec("x")
    if module.endswith(architecture.column_parallel):
        return PartitionSpec(None, "x") if kind == "weight" else PartitionSpec("x")
    if module.endswith(architecture.row_parallel) and kind == "weight":
        return PartitionSpec("x")
    return PartitionSpec()


def load_state(path, architecture, mesh, split):
    """Returns, by its name, each weight with Adam's two moments."""
    state = {}
    for name, array in load_file(path).items():
        module = name.rsplit(".", 1)[0]
        if architecture.is_linear(module):
            array = array.T
        elif module.endswith(architecture.by_vocabulary):
            # JAX splits only what divides.
            array = jnp.pad(array, [(0, -len(array) % mesh.size)] + [(0, 0)] * (array.ndim - 1))
        layout = NamedSharding(mesh, choose_layout(architecture, name, split))
        weight = jax.device_put(array, layout)
        state[name] = (weight, jnp.zeros_like(weight), jnp.zeros_like(weight))
    return state


def apply_adamw(state, gradients, count, optimizer):
    scale = 1
    if "clip_norm" in optimizer:
        norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in gradients.values()))
        scale = jnp.minimum(1, optimizer["clip_norm"] / (norm + 1e-6))
    corrections = [1 - beta**count for beta in BETAS]

    def update(gradient, weight, mean, square):
        mean = BETAS[0] * mean + (1 - BETAS[0]) * gradient
        square = BETAS[1] * square + (1 - BETAS[1]) * gradient**2
        direction = mean / corrections[0] / (jnp.sqrt(square / corrections[1]) + EPSILON)
        change = optimizer["lr"] * (direction + optimizer["weight_decay"] * weight)
        return weight - change, mean, square

    return {name: update(scale * gradients[name], *own) for name, own in state.items()}


def prepare(job, set_compiling):
    split, model = job.peer.split, job.model
    architecture = ARCHITECTURES[model["architecture"]]
    jax.config.update("jax_num_cpu_devices", 1 if split == "whole" else job.threads)
    mesh = Mesh(jax.devices(), ("x",))
    by_batch = NamedSharding(mesh, PartitionSpec("x" if split in ("data", "sharded") else None))
    shard_batch = functools.partial(jax.lax.with_sharding_constraint, shardings=by_batch)
    state = load_state(model["weights"], architecture, mesh, split)
    layouts = jax.tree.map(lambda array: array.sharding, state)

    def compute_loss(weights, count, batch):
        layers = Layers(weights, TYPES[job.dtype], jax.random.key(count), shard_batch)
        return architecture.compute_loss(layers, types.SimpleNamespace(**model["sizes"]), **batch)

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=(layouts, None))
    def train(state, count, batch):
        weights = {name: own[0] for name, own in state.items()}
        loss, gradients = jax.value_and_grad(compute_loss)(weights, count, batch)
        return apply_adamw(state, gradients, count, model["optimizer"]), loss

    count, executable = 0, None

    def load(batch):
        return jax.block_until_ready(jax.device_put(batch, by_batch))

    def step(batch):
        nonlocal state, count, executable
        count += 1
        if executable is None:
            set_compiling(True)
            executable = train.lower(state, count, batch).compile()
            set_compiling(False)
        state, loss = jax.block_until_ready(executable(state, count, batch))
        return float(loss)

    return load, step


if __name__ == "__main__":
    serve(prepare)
