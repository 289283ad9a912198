"""Saves a model with PaddlePaddle, trains it on a hybrid mesh, and loads the result back into
Paddle, beside Paddle's own serial training.

Paddle and PyTorch do not share a process well, so Paddle's two parts run as programs of their own.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

WORDS, WIDTH, LENGTH, BATCH = 32, 32, 12, 16
LEARNING_RATE, WEIGHT_DECAY = 0.003, 0.01


def make_batch(number):
    """Each row counts upwards from a random word, so the next word can be learnt."""
    starts = np.random.default_rng(number).integers(0, WORDS, (BATCH, 1))
    return (starts + np.arange(LENGTH + 1)) % WORDS


def make_model():
    import paddle
    from paddle import nn

    class LanguageModel(nn.Layer):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
            layer = nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0.0, "gelu", normalize_before=True
            )
            self.body = nn.TransformerEncoder(layer, 4, nn.LayerNorm(WIDTH))
            self.head = nn.Linear(WIDTH, WORDS)

        def forward(self, ids):
            x = self.words(ids[:, :-1]) + self.places(paddle.arange(LENGTH))
            causal = paddle.tril(paddle.ones([LENGTH, LENGTH], "bool"))
            return nn.functional.cross_entropy(self.head(self.body(x, causal)), ids[:, 1:])

    paddle.seed(0)
    return LanguageModel()


def save_and_train_serially(folder, steps):
    import paddle

    model = make_model()
    spec = paddle.static.InputSpec([None, LENGTH + 1], "int64", "ids")
    paddle.jit.save(model, str(folder / "model"), [spec])
    # With this file beside the program, the trained weights come back under the layer's own keys.
    paddle.save(model.state_dict(), str(folder / "model.pdparams"))

    model = make_model()
    model.set_state_dict(paddle.load(str(folder / "model.pdparams")))
    optimizer = paddle.optimizer.AdamW(
        LEARNING_RATE, parameters=model.parameters(), weight_decay=WEIGHT_DECAY
    )
    losses = []
    for number in range(steps):
        loss = model(paddle.to_tensor(make_batch(number)))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    return [*losses, float(model(paddle.to_tensor(make_batch(steps))))]


def train_in_parallel(folder, steps, mesh):
    import autopar

    program = autopar.from_paddle(folder / "model", dims={"ids:0": BATCH})
    optimizer = {"type": "adamw", "lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}
    compiled = autopar.compile(program, {"mesh": mesh, "micro_batches": 2, "optimizer": optimizer})
    with autopar.Trainer(compiled, program.weights()) as trainer:
        losses = [trainer.step({"ids": make_batch(number)})["loss"] for number in range(steps)]
        program.save_paddle(folder / "tuned.pdparams", trainer.state_dict())
    return losses


def load_back(folder, steps):
    import paddle

    model = make_model()
    model.set_state_dict(paddle.load(str(folder / "tuned.pdparams")))
    return float(model(paddle.to_tensor(make_batch(steps))))


def main():
    parts = {part.__name__: part for part in (save_and_train_serially, load_back)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--mesh", default="dp=2,pp=2,mp=2")
    parser.add_argument("--folder", type=Path, default=Path("from_paddle"))
    parser.add_argument("--part", choices=parts, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        print(json.dumps(parts[options.part](options.folder, options.steps)))
        return

    def run_apart(part):
        command = [sys.executable, *sys.argv, f"--part={part.__name__}"]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])

    theirs = run_apart(save_and_train_serially)
    ours = train_in_parallel(options.folder, options.steps, options.mesh)
    print(f"step   autopar    Paddle   (on {options.mesh}, and serially)")
    for number, loss in enumerate(ours):
        print(f"{number:4} {loss:9.5f} {theirs[number]:9.5f}")
    print("In Paddle, on a new batch, with each one's trained weights:")
    print(f"     {run_apart(load_back):9.5f} {theirs[-1]:9.5f}")


if __name__ == "__main__":
    main()
