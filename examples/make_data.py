"""Writes random initial weights and learnable batches for mlp.mlir or gpt.mlir."""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def normal(random, *shape, scale=1.0):
    return (scale * random.standard_normal(shape)).astype(np.float32)


def linear(random, name, inputs, outputs):
    weight = normal(random, outputs, inputs, scale=inputs**-0.5)
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros(outputs, np.float32)}


def norm(name, width):
    return {
        f"{name}.weight": np.ones(width, np.float32),
        f"{name}.bias": np.zeros(width, np.float32),
    }


def mlp(random, steps):
    """A sample's class is the largest of four fixed projections of its features."""
    weights = linear(random, "hidden", 16, 64) | linear(random, "head", 64, 4)
    projections = normal(random, 16, 4)
    features = normal(random, steps, 32, 16)
    return weights, {"features": features, "labels": (features @ projections).argmax(-1)}


def gpt(random, steps):
    """A sequence repeats its first three tokens, so the next one is found only by looking back."""
    weights = {
        "tokens.weight": normal(random, 61, 32, scale=0.1),
        "positions.weight": normal(random, 16, 32, scale=0.1),
        **norm("attention.norm", 32),
        **linear(random, "attention.qkv", 32, 96),
        **linear(random, "attention.out", 32, 32),
        **norm("mlp.norm", 32),
        **linear(random, "mlp.up", 32, 128),
        **linear(random, "mlp.down", 128, 32),
        **norm("norm", 32),
    }
    text = np.tile(random.integers(61, size=(steps, 8, 3)), 6)
    return weights, {"ids": text[..., :16].copy(), "labels": text[..., 1:17].copy()}


def main():
    models = {"mlp": mlp, "gpt": gpt}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("folder", type=Path, help="gets {weights,batches}.safetensors")
    parser.add_argument("--steps", type=int, default=200, help="the number of batches")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")

    weights, batches = models[arguments.model](np.random.default_rng(0), arguments.steps)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, arguments.folder / "weights.safetensors")
    save_file(batches, arguments.folder / "batches.safetensors")


if __name__ == "__main__":
    main()
