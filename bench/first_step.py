"""Times a script from its first batch to the end of its first step, beside torch.compile.

Each measurement is a process of its own, which starts with an empty cache, or with that of the run
before it. Building the model and importing PyTorch are not counted.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import transformers

import machine

MODELS = {
    "gpt2": lambda: transformers.GPT2Config(use_cache=False),
    "smollm2": lambda: transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    ),
}
SHAPE = (4, 64)


def first_step(side, name):
    """Prints the seconds of the first step, and of the second."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(MODELS[name]()).train()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(model.config.vocab_size, SHAPE)
    batch, times = {"input_ids": tokens, "labels": tokens}, [time.perf_counter()]
    if side == "autopar":
        import autopar

        step = autopar.parallelize(model, optimizer).step
    else:
        compiled = torch.compile(model)

        def step(batch):
            compiled(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    for _ in range(2):
        step(batch)
        times.append(time.perf_counter())
    print(times[1] - times[0], times[2] - times[1])


def measure(side, name, cache):
    folders = {"AUTOPAR_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache, "TMPDIR": cache}
    command = [sys.executable, __file__, name, "--side", side]
    done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return tuple(map(float, done.stdout.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return first_step(options.side, options.model)

    print(machine.describe())
    sides, ratios = ["autopar", "torch.compile"], {"cold": [], "cached": []}
    for turn in range(options.turns):
        seconds = {}
        for side in sorted(sides, reverse=turn % 2 == 1):
            with tempfile.TemporaryDirectory() as cache:
                for state in ratios:
                    seconds[side, state], second = measure(side, options.model, cache)
                    print(
                        f"{side:14}{state:7}{seconds[side, state]:6.1f} s, then {second:.2f} s",
                        flush=True,
                    )
        for state, found in ratios.items():
            found.append(seconds[sides[0], state] / seconds[sides[1], state])
    for state, found in ratios.items():
        print(
            f"{state}: {statistics.median(found):.2f} of its time, from {min(found):.2f} to {max(found):.2f}"
        )


if __name__ == "__main__":
    main()
