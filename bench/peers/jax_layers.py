"""The layers that the JAX models share."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

IGNORED = -100


@dataclasses.dataclass
class Layers:
    """The layers of one forward pass, which find their weights by PyTorch's names.

    Activations have a row for each token, because XLA's matmuls are fastest on operands of rank 2.
    They are f32, and as under autocast only matmuls and attention run in `dtype`.
    """

    weights: dict
    dtype: jnp.dtype
    key: jax.Array
    #: Constrains an activation to the layout of the batch.
    shard_batch: Callable

    def matmul(self, a, b):
        return (a.astype(self.dtype) @ b.astype(self.dtype)).astype(jnp.float32)

    def linear(self, name, x):
        y, bias = self.matmul(x, self.weights[f"{name}.weight"]), self.weights.get(f"{name}.bias")
        return y if bias is None else y + bias

    def layer_norm(self, name, x, epsilon):
        normal = jax.nn.standardize(x, epsilon=epsilon)
        return normal * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def rms_norm(self, name, x, epsilon):
        scale = jax.lax.rsqrt(jnp.mean(x**2, axis=1, keepdims=True) + epsilon)
        return x * scale * self.weights[f"{name}.weight"]

    def dropout(self, x, rate):
        if not rate:
            return x
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    def attention(self, query, key, value, key_mask=None, is_causal=False, dropout=0):
        """The operands are [sample, position, head, feature], and the mask [sample, position]."""
        query, key, value = (x.astype(self.dtype) for x in (query, key, value))
        mask = None if key_mask is None else key_mask[:, None, None, :] != 0
        if dropout:
            # JAX's attention has no dropout. On CPUs it is these same operations.
            scores = jnp.einsum("bqhf,bkhf->bhqk", query, key).astype(jnp.float32)
            scores /= math.sqrt(query.shape[-1])
            if is_causal:
                scores = jnp.where(jnp.tri(*scores.shape[-2:], dtype=bool), scores, -jnp.inf)
            if mask is not None:
                scores = jnp.where(mask, scores, -jnp.inf)
            shares = self.dropout(jax.nn.softmax(scores), dropout).astype(self.dtype)
            attended = jnp.einsum("bhqk,bkhf->bqhf", shares, value)
        else:
            attended = jax.nn.dot_product_attention(
                query, key, value, mask=mask, is_causal=is_causal
            )
        return attended.reshape(math.prod(query.shape[:2]), -1)


def cross_entropy(logits, labels, vocabulary):
    """The logits may have more columns than the vocabulary, which then only pad its shards."""
    if logits.shape[1] > vocabulary:
        logits = jnp.where(jnp.arange(logits.shape[1]) < vocabulary, logits, -jnp.inf)
    labels = labels.reshape(-1, 1)
    picked = jnp.take_along_axis(logits, jnp.maximum(labels, 0), axis=1)
    losses = jax.nn.logsumexp(logits, axis=1, keepdims=True) - picked
    return jnp.mean(losses, where=labels != IGNORED)
