"""Fine-tunes SmolLM2-135M on Python's documentation, in bf16 on two ranks, beside PyTorch.

The model turns on its own gradient checkpointing. PyTorch trains it under autocast.
"""

import argparse
import pydoc_data.topics
import sys

import torch
import transformers

import autopar
from finetuning import pytorch_losses

BATCH_SIZE, LR = 2, 5e-5
# Both sides round to bf16, but not in the same places.
TOLERANCE = 0.02


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--length", type=int, default=512, help="tokens in a sample")
    parser.add_argument("--mesh", default="dp=2", help="for example dp=2 or tp=2")
    parser.add_argument("--reentrant", action="store_true", help="use reentrant checkpoints")
    options = parser.parse_args()
    if options.steps < 1 or options.length < 2:
        parser.error("it takes at least one step, and two tokens in a sample")
    return options


def make_batches(tokenizer, options):
    text = "\n\n".join(topic for _, topic in sorted(pydoc_data.topics.topics.items()))
    tokens, needed = tokenizer(text).input_ids, options.steps * BATCH_SIZE * options.length
    if needed > len(tokens):
        sys.exit(f"the text has {len(tokens)} tokens, and these steps need {needed}")
    samples = torch.tensor(tokens[:needed]).view(options.steps, BATCH_SIZE, options.length)
    return [{"input_ids": each, "labels": each} for each in samples]


def main():
    options = parse_options()
    transformers.logging.set_verbosity_error()
    batches = make_batches(transformers.AutoTokenizer.from_pretrained(options.model), options)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, use_cache=False
    ).train()
    model.gradient_checkpointing_enable({"use_reentrant": options.reentrant})
    serial = list(pytorch_losses(model, batches, LR, autocast=True))

    strategy = {
        "mesh": options.mesh,
        "amp": {"dtype": "bf16"},
        "optimizer": {"type": "adamw", "lr": LR},
    }
    compiled = autopar.compile(autopar.from_torch(model, batches[0]), strategy)
    kept = max(ranks["activation_bytes"] for ranks in compiled.report()["programs"])
    print(f"A rank keeps {kept / 2**20:.0f} MiB of activations.")
    print(f"step{options.mesh:>10}   PyTorch")
    differences = []
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        for step, (batch, expected) in enumerate(zip(batches, serial, strict=True), 1):
            loss = trainer.step(batch)["loss"]
            differences.append(abs(loss - expected) / expected)
            print(f"{step:4}{loss:10.4f}{expected:10.4f}", flush=True)
    print(f"The losses differ by at most {max(differences):.2%}.")
    if not all(difference <= TOLERANCE for difference in differences):
        sys.exit(f"That is more than the {TOLERANCE:.0%} that rounding explains.")


if __name__ == "__main__":
    main()
