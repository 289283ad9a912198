"""Measures how long a plain save and a background save hold training up."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch

import autopar


class Layers(torch.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(count)))

    def forward(self, x):
        return self.layers(x).square().mean()


def measure(call, *arguments, **options):
    begin = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - begin


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=10, help="each adds 48 MiB of state")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="on the disk to measure (default: a temporary one)")
    arguments = parser.parse_args()

    model, batch = Layers(arguments.layers), {"x": torch.randn(4, 2048)}
    strategy = {"mesh": "dp=2", "sharding": {"stage": 3}, "optimizer": {"type": "adamw"}}
    compiled = autopar.compile(autopar.from_torch(model, batch), strategy)
    plain, blocked, rest = [], [], []
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
        autopar.Trainer(compiled, model.state_dict()) as trainer,
    ):
        trainer.step(batch)
        trainer.save(folder)
        size = sum(path.stat().st_size for path in Path(folder, "0").iterdir())
        for _ in range(arguments.repeats):
            plain.append(measure(trainer.save, folder, keep_last=1))
            blocked.append(measure(trainer.save, folder, keep_last=1, background=True))
            rest.append(measure(trainer.wait_for_save))
    print(f"a checkpoint of {size >> 20} MiB")
    for name, seconds in {
        "plain save": plain,
        "background save": blocked,
        "its wait": rest,
    }.items():
        median = statistics.median(seconds)
        print(f"{name}: median {median:.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")


if __name__ == "__main__":
    main()
