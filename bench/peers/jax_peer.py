"""The benchmarks' GPT in JAX, on one device or on a CPU device for each core."""

import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from safetensors.numpy import load_file

from peers.processes import serve

BETAS, EPSILON = (0.9, 0.999), 1e-8


def compute_loss(weights, tokens, targets, layers, heads, vocabulary, shard_batch):
    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        normal = jax.nn.standardize(x, epsilon=1e-5)
        return normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = shard_batch(weights["embed.weight"][tokens] + weights["positions.weight"])
    # XLA's matmuls are fastest on operands of rank 2.
    x = x.reshape(tokens.size, -1)
    for block in (f"blocks.{number}" for number in range(layers)):
        normal = norm(f"{block}.attention_norm", x)
        parts = (
            linear(f"{block}.{name}", normal).reshape(*tokens.shape, heads, -1)
            for name in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape)
        x = shard_batch(x + linear(f"{block}.out", attended))
        hidden = jax.nn.gelu(linear(f"{block}.up", norm(f"{block}.mlp_norm", x)))
        x = shard_batch(x + linear(f"{block}.down", hidden))
    logits = norm("norm", x) @ weights["embed.weight"].T
    if logits.shape[1] > vocabulary:
        logits = jnp.where(jnp.arange(logits.shape[1]) < vocabulary, logits, -jnp.inf)
    picked = jnp.take_along_axis(logits, targets.reshape(-1, 1), axis=1)[:, 0]
    return jnp.mean(jax.nn.logsumexp(logits, axis=1) - picked)


def choose_layout(name, split):
    module, kind = name.split(".")[-2:]
    if split == "sharded" or (split == "tensor" and module == "embed"):
        return PartitionSpec("x")
    if split == "tensor" and module in ("query", "key", "value", "up"):
        return PartitionSpec(None, "x") if kind == "weight" else PartitionSpec("x")
    if split == "tensor" and module in ("out", "down") and kind == "weight":
        return PartitionSpec("x")
    return PartitionSpec()


def prepare(job):
    split, size = job.peer.split, job.model
    devices = 1 if split == "whole" else job.threads
    jax.config.update("jax_num_cpu_devices", devices)
    mesh = Mesh(jax.devices(), ("x",))
    by_batch = NamedSharding(mesh, PartitionSpec("x" if split in ("data", "sharded") else None))

    def place(name, array):
        if name.startswith("blocks."):
            array = array.T
        elif name == "embed.weight":
            # JAX splits only what divides.
            array = jnp.pad(array, [(0, -len(array) % devices), (0, 0)])
        return jax.device_put(array, NamedSharding(mesh, choose_layout(name, split)))

    weights = {name: place(name, array) for name, array in load_file(size["weights"]).items()}
    state = {name: (w, jnp.zeros_like(w), jnp.zeros_like(w)) for name, w in weights.items()}
    del weights
    objective = functools.partial(
        compute_loss,
        **{key: size[key] for key in ("layers", "heads", "vocabulary")},
        shard_batch=lambda x: jax.lax.with_sharding_constraint(x, by_batch),
    )

    def update(gradient, count, weight, mean, square):
        mean = BETAS[0] * mean + (1 - BETAS[0]) * gradient
        square = BETAS[1] * square + (1 - BETAS[1]) * gradient**2
        corrections = [1 - beta**count for beta in BETAS]
        direction = mean / corrections[0] / (jnp.sqrt(square / corrections[1]) + EPSILON)
        return weight - size["lr"] * (direction + size["weight_decay"] * weight), mean, square

    layouts = jax.tree.map(lambda array: array.sharding, state)

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=(layouts, None))
    def train(state, count, batch):
        loss, gradients = jax.value_and_grad(objective)(
            {k: v[0] for k, v in state.items()}, **batch
        )
        return {name: update(gradients[name], count, *own) for name, own in state.items()}, loss

    count = 0.0

    def step(batch):
        nonlocal state, count
        count += 1
        state, loss = jax.block_until_ready(train(state, count, jax.device_put(batch, by_batch)))
        return float(loss)

    return step


if __name__ == "__main__":
    serve(prepare)
