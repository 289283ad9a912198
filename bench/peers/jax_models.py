"""The benchmarks' GPT, Llama and BERT in JAX, on the weights of the PyTorch models."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from peers.jax_layers import IGNORED, cross_entropy


def gpt_loss(layers, size, tokens, targets):
    def norm(name, x):
        return layers.layer_norm(name, x, epsilon=1e-5)

    table = layers.weights["embed.weight"]
    x = layers.shard_batch(table[tokens] + layers.weights["positions.weight"])
    x = x.reshape(tokens.size, -1)
    for block in (f"blocks.{number}" for number in range(size.layers)):
        normal = norm(f"{block}.attention_norm", x)
        parts = (
            layers.linear(f"{block}.{name}", normal).reshape(*tokens.shape, size.heads, -1)
            for name in ("query", "key", "value")
        )
        attended = layers.attention(*parts, is_causal=True)
        x = layers.shard_batch(x + layers.linear(f"{block}.out", attended))
        hidden = jax.nn.gelu(layers.linear(f"{block}.up", norm(f"{block}.mlp_norm", x)))
        x = layers.shard_batch(x + layers.linear(f"{block}.down", hidden))
    return cross_entropy(layers.matmul(norm("norm", x), table.T), targets, size.vocabulary)


def rotate(x):
    """Applies rotary position embeddings to [sample, position, head, feature]."""
    _, length, _, features = x.shape
    frequencies = 1e4 ** -(jnp.arange(0, features, 2) / features)
    angles = jnp.outer(jnp.arange(length), frequencies)[:, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def llama_loss(layers, size, input_ids, labels, attention_mask=None):
    def norm(name, x):
        return layers.rms_norm(name, x, epsilon=1e-6)

    by_head = (*input_ids.shape, -1, size.width // size.heads)
    x = layers.shard_batch(layers.weights["model.embed_tokens.weight"][input_ids.reshape(-1)])
    for block in (f"model.layers.{number}" for number in range(size.layers)):
        normal = norm(f"{block}.input_layernorm", x)
        query, key, value = (
            layers.linear(f"{block}.self_attn.{name}_proj", normal).reshape(by_head)
            for name in "qkv"
        )
        attended = layers.attention(
            rotate(query), rotate(key), value, attention_mask, is_causal=True
        )
        x = layers.shard_batch(x + layers.linear(f"{block}.self_attn.o_proj", attended))
        normal = norm(f"{block}.post_attention_layernorm", x)
        gate, up = (layers.linear(f"{block}.mlp.{name}_proj", normal) for name in ("gate", "up"))
        x = layers.shard_batch(x + layers.linear(f"{block}.mlp.down_proj", jax.nn.silu(gate) * up))
    logits = layers.matmul(norm("model.norm", x), layers.weights["lm_head.weight"].T)
    following = jnp.pad(labels[:, 1:], [(0, 0), (0, 1)], constant_values=IGNORED)
    return cross_entropy(logits, following, size.vocabulary)


def bert_loss(layers, size, input_ids, labels, attention_mask=None):
    def norm(module, x):
        return layers.layer_norm(f"{module}.LayerNorm", x, epsilon=1e-12)

    def activate(module, x):
        return jax.nn.gelu(layers.linear(f"{module}.dense", x), approximate=False)

    def add_to_stream(module, x, hidden):
        branch = layers.dropout(layers.linear(f"{module}.dense", hidden), size.dropout)
        return layers.shard_batch(norm(module, x + branch))

    table, positions, token_types = (
        layers.weights[f"bert.embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    x = layers.shard_batch(table[input_ids] + positions[: size.length] + token_types[0])
    x = layers.dropout(norm("bert.embeddings", x.reshape(input_ids.size, -1)), size.dropout)
    by_head = (*input_ids.shape, size.heads, -1)
    for block in (f"bert.encoder.layer.{number}" for number in range(size.layers)):
        parts = (
            layers.linear(f"{block}.attention.self.{name}", x).reshape(by_head)
            for name in ("query", "key", "value")
        )
        attended = layers.attention(*parts, attention_mask, dropout=size.dropout)
        x = add_to_stream(f"{block}.attention.output", x, attended)
        x = add_to_stream(f"{block}.output", x, activate(f"{block}.intermediate", x))
    x = norm("cls.predictions.transform", activate("cls.predictions.transform", x))
    logits = layers.matmul(x, table.T) + layers.weights["cls.predictions.bias"]
    return cross_entropy(logits, labels, size.vocabulary)


class Architecture(NamedTuple):
    """A model's loss, and its modules by the ends of their names."""

    compute_loss: Callable
    #: The modules whose weights have a row for each token id.
    by_vocabulary: tuple[str, ...]
    #: The linear layers that Megatron splits by their outputs, by their inputs, and not at all.
    column_parallel: tuple[str, ...]
    row_parallel: tuple[str, ...]
    replicated: tuple[str, ...] = ()

    def is_linear(self, module):
        return module.endswith(self.column_parallel + self.row_parallel + self.replicated)


ARCHITECTURES = {
    "gpt": Architecture(gpt_loss, ("embed",), ("query", "key", "value", "up"), ("out", "down")),
    "llama": Architecture(
        llama_loss,
        ("embed_tokens", "lm_head"),
        ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"),
        ("o_proj", "down_proj"),
    ),
    "bert": Architecture(
        bert_loss,
        ("word_embeddings", "cls.predictions"),
        ("query", "key", "value", "intermediate.dense"),
        ("output.dense",),
        ("transform.dense",),
    ),
}
