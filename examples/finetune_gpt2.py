"""Fine-tunes GPT-2 on Python's documentation: serially in PyTorch, then on two meshes."""

import argparse
import copy
import pydoc_data.topics
import statistics
import sys
import time
from dataclasses import dataclass, field

import huggingface_hub
import torch
import transformers
from tqdm import tqdm

import autopar

MODEL = "distilbert/distilgpt2"
BATCH_SIZE, LENGTH = 4, 64
CLIP_NORM = 1.0
HELD_OUT_BATCHES = 4
# PyTorch draws other dropout masks, so the curves could not be compared with it on.
NO_DROPOUT = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}

# The model knows nothing of parallelism: this is all that differs between the runs.
STRATEGIES = [
    {"mesh": "dp=2"},
    {
        "mesh": "tp=2",
        "layouts": {
            "*.c_attn.weight": "_,tp",
            "*.c_fc.weight": "_,tp",
            "*.c_proj.weight": "tp,_",
            "*.wte.weight": "tp,_",
        },
    },
]


@dataclass
class Run:
    name: str
    mark: str
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    held_out_losses: list[float] = field(default_factory=list)
    bytes_per_rank: int | None = None

    def train(self, step, batches):
        with tqdm(batches, desc=f"{self.name:8}", unit="step", ncols=88) as progress:
            for batch in progress:
                start = time.perf_counter()
                self.losses.append(step(batch))
                self.seconds.append(time.perf_counter() - start)
                progress.set_postfix(loss=f"{self.losses[-1]:.4f}", refresh=False)

    def evaluate(self, trainer, batches):
        losses = [trainer.evaluate(batch)["loss"] for batch in batches]
        self.held_out_losses.append(statistics.mean(losses))


def train_in_autopar(program, weights, batches, held_out, strategy, lr):
    run = Run(strategy["mesh"], strategy["mesh"][0])
    optimizer = {"type": "adamw", "lr": lr, "clip_norm": CLIP_NORM}
    start = time.perf_counter()
    compiled = autopar.compile(program, {**strategy, "optimizer": optimizer})
    print(f"Compiled for {run.name} in {time.perf_counter() - start:.1f} s", flush=True)
    run.bytes_per_rank = max(ranks["peak_bytes"] for ranks in compiled.report()["programs"])
    with autopar.Trainer(compiled, weights) as trainer:
        run.evaluate(trainer, held_out)
        run.train(lambda batch: trainer.step(batch)["loss"], batches)
        run.evaluate(trainer, held_out)
    return run


def train_in_pytorch(model, batches, lr):
    model = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, fused=True)

    def step(batch):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    run = Run("PyTorch", "p")
    run.train(step, batches)
    return run


def load_pretrained(**options):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, **NO_DROPOUT, **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, **options)
    return model, lambda text: tokenizer(text).input_ids, 5e-5


def load_model():
    """Returns a model, its tokenizer, and a learning rate that suits it."""
    try:
        # One short request, because the download would retry for minutes.
        url = huggingface_hub.hf_hub_url(MODEL, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=5)
        return load_pretrained()
    except Exception as error:
        print(f"The model hub cannot be reached ({type(error).__name__}).")
    try:
        return load_pretrained(local_files_only=True)
    except OSError:
        print(f"There is no copy of {MODEL} here, so a small fresh GPT-2 trains on bytes.")
    config = transformers.GPT2Config(
        vocab_size=256, n_positions=LENGTH, n_embd=128, n_layer=4, n_head=4, **NO_DROPOUT
    )
    return transformers.GPT2LMHeadModel(config), lambda text: list(text.encode()), 1e-3


def read_texts():
    """Returns the text to train on, and a tenth that is held out."""
    # Topics repeat each other's paragraphs, which would then be on both sides.
    paragraphs = "\n\n".join(pydoc_data.topics.topics.values()).split("\n\n")
    text = " ".join(dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs))
    return text[: -len(text) // 10], text[-len(text) // 10 :]


def make_batches(tokens, steps):
    tokens = torch.tensor(tokens)
    starts = torch.randint(len(tokens) - LENGTH, (steps, BATCH_SIZE, 1))
    return [{"input_ids": ids, "labels": ids} for ids in tokens[starts + torch.arange(LENGTH)]]


def print_losses(runs):
    serial, *parallel = runs
    print("\nLoss\nstep" + "".join(f"{run.name:>10}" for run in runs) + "  largest difference")
    for step, expected in enumerate(serial.losses):
        losses = "".join(f"{run.losses[step]:10.5f}" for run in runs)
        difference = max(abs(run.losses[step] - expected) for run in parallel)
        print(f"{step + 1:4}{losses}  {difference:.1e}")


def print_plot(runs, height=12, width=72):
    """Each step has one column for each run, so curves that agree stand side by side."""
    steps = max(len(run.losses) for run in runs)
    shown = range(0, steps, -(-steps * len(runs) // width))
    low, high = (pick(loss for run in runs for loss in run.losses) for pick in (min, max))
    row_height = (high - low) / (height - 1) or 1
    rows = [[" "] * (len(shown) * len(runs)) for _ in range(height)]
    for offset, run in enumerate(runs):
        for column, loss in enumerate(run.losses[:: shown.step]):
            rows[round((high - loss) / row_height)][column * len(runs) + offset] = run.mark
    print()
    for number, row in enumerate(rows):
        print(f"{high - number * row_height:5.2f} |{''.join(row).rstrip()}")
    print(f"      +{'-' * len(rows[0])}")
    print(f"       steps 1 to {steps}; " + ", ".join(f"{run.mark}: {run.name}" for run in runs))


def print_summary(runs):
    print(f"\n{'':8}{'tokens/s':>10}{'memory per rank':>18}{'held-out loss':>18}")
    for run in runs:
        memory = f"{run.bytes_per_rank / 2**20:,.0f} MiB" if run.bytes_per_rank else "-"
        speed = BATCH_SIZE * LENGTH / statistics.median(run.seconds)
        held_out = " -> ".join(f"{loss:.3f}" for loss in run.held_out_losses) or "-"
        print(f"{run.name:8}{speed:10,.0f}{memory:>18}{held_out:>18}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="steps on each mesh")
    parser.add_argument("--serial-steps", type=int, default=8, help="steps to compare with PyTorch")
    options = parser.parse_args()
    if min(options.steps, options.serial_steps) < 1:
        parser.error("the numbers of steps must be positive")
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)

    print(f"Loading {MODEL}", flush=True)
    model, tokenize, lr = load_model()
    text, held_out_text = read_texts()
    batches = make_batches(tokenize(text), options.steps)
    held_out = make_batches(tokenize(held_out_text), HELD_OUT_BATCHES)
    print(f"{model.num_parameters() / 1e6:.1f}M parameters, {BATCH_SIZE} x {LENGTH} tokens a step")
    runs = [train_in_pytorch(model.train(), batches[: options.serial_steps], lr)]
    program = autopar.from_torch(model, batches[0])
    for strategy in STRATEGIES:
        runs.append(train_in_autopar(program, model.state_dict(), batches, held_out, strategy, lr))
    print_losses(runs)
    print_plot(runs)
    print_summary(runs)


if __name__ == "__main__":
    try:
        main()
    except autopar.Error as error:
        sys.exit(f"error: {error}")
