"""Pretrains a small Llama from the meta device, with Muon, on Python's documentation.

No process builds the full model or reads another's rows. A run goes on from the newest checkpoint,
on any mesh, with the losses that it would have had without the stop:

    mpirun -n 2 python pretrain.py --mesh dp=2 --stop 20
    mpirun -n 2 python pretrain.py --mesh tp=2
"""

import argparse
import pydoc_data.topics
from pathlib import Path

import torch
import transformers

import autopar

WARM_UP_STEPS, STEPS_BETWEEN_CHECKPOINTS = 5, 10


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M",
        help="gives the configuration and tokenizer",
    )
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--text", type=Path, help="a file to train on")
    parser.add_argument("--mesh", help="for example dp=2, tp=2 or pp=2")
    parser.add_argument("--steps", type=int, default=40, help="the length of the whole run")
    parser.add_argument("--stop", type=int, help="stop after this step")
    parser.add_argument("--batch-size", type=int, default=8, help="rows of all processes together")
    parser.add_argument("--length", type=int, default=128, help="tokens in a row")
    parser.add_argument("--output", type=Path, default=Path("pretrained"))
    return parser.parse_args()


def read_samples(tokenizer, options):
    topics = (topic for _, topic in sorted(pydoc_data.topics.topics.items()))
    text = options.text.read_text("utf-8-sig") if options.text else "\n\n".join(topics)
    tokens = torch.tensor(tokenizer(text).input_ids)
    if len(tokens) < options.length:
        raise SystemExit(f"the text has {len(tokens)} tokens, which is less than one row")
    samples = tokens.unfold(0, options.length, options.length)
    return samples[torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))]


def make_optimizers(model):
    """Muon is for the matrices inside the layers."""
    matrices = [x for x in model.model.layers.parameters() if x.dim() == 2]
    others = [x for x in model.parameters() if all(x is not matrix for matrix in matrices)]
    return [torch.optim.Muon(matrices, lr=0.02), torch.optim.AdamW(others, lr=3e-3)]


def main():
    options = parse_options()
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    samples = read_samples(tokenizer, options)
    config = transformers.AutoConfig.from_pretrained(
        options.model, num_hidden_layers=options.layers
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    optimizers = make_optimizers(model)
    schedulers = [
        transformers.get_cosine_schedule_with_warmup(x, WARM_UP_STEPS, options.steps)
        for x in optimizers
    ]
    checkpoints, last = (
        options.output / "checkpoints",
        min(options.stop or options.steps, options.steps),
    )

    strategy = {"mesh": options.mesh}
    with autopar.parallelize(model, optimizers, strategy, clip_norm=1, batches="local") as trainer:
        say = print if 0 in trainer.ranks else lambda *_, **__: None
        done = 0
        if resumed := trainer.load(checkpoints, ignore_empty=True):
            done = resumed.status["step"]
            for scheduler, state in zip(schedulers, resumed.status["schedulers"], strict=True):
                scheduler.load_state_dict(state)
            say(f"resumed after step {done}")
        for step in range(done + 1, last + 1):
            rows = torch.arange((step - 1) * options.batch_size, step * options.batch_size)
            own = samples[rows.tensor_split(trainer.data_size)[trainer.data_rank] % len(samples)]
            result = trainer.step({"input_ids": own, "labels": own})
            for scheduler in schedulers:
                scheduler.step()
            say(
                f"step {step}: loss {result['loss']:.4f}, norm {result['grad_norm']:.3f}",
                flush=True,
            )
            if step % STEPS_BETWEEN_CHECKPOINTS == 0 or step == last:
                status = {"step": step, "schedulers": [x.state_dict() for x in schedulers]}
                trainer.save(checkpoints, status, keep_last=2, background=True)
        if last == options.steps:
            trainer.save_pretrained(options.output)
            if 0 in trainer.ranks:
                tokenizer.save_pretrained(options.output)
            say(f"saved the model in {options.output}")


if __name__ == "__main__":
    main()
