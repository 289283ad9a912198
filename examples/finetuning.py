"""What the fine-tuning examples share: training on two ranks, and PyTorch's losses beside ours."""

import argparse
import copy
import statistics

import torch
import transformers

import autopar


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--mesh", default="dp=2", help="for example dp=2 or tp=2")
    parser.add_argument("--compare", action="store_true", help="also train in PyTorch")
    parser.add_argument("--f64", action="store_true", help="train in f64, where rounding is slight")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("the number of steps must be positive")
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    if options.f64:
        torch.set_default_dtype(torch.float64)
    return options


def pytorch_losses(model, batches, lr, *, autocast=False):
    model = copy.deepcopy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    for batch in batches:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def finetune(model, make_batch, lr, options):
    """Leaves the trained weights in `model`."""
    model.to(torch.get_default_dtype())
    batches = [make_batch() for _ in range(options.steps)]
    held_out = [make_batch() for _ in range(2)]
    serial = list(pytorch_losses(model, batches, lr)) if options.compare else []

    program = autopar.from_torch(model, batches[0])
    strategy = {"mesh": options.mesh, "optimizer": {"type": "adamw", "lr": lr}}
    with autopar.Trainer(autopar.compile(program, strategy), model.state_dict()) as trainer:

        def held_out_loss():
            return statistics.mean(trainer.evaluate(batch)["loss"] for batch in held_out)

        before = held_out_loss()
        print(f"step{options.mesh:>10}" + ("   PyTorch" if serial else ""))
        for step, batch in enumerate(batches):
            losses = [trainer.step(batch)["loss"], *serial[step : step + 1]]
            print(f"{step + 1:4}" + "".join(f"{loss:10.5f}" for loss in losses), flush=True)
        print(f"Held-out loss: {before:.3f} -> {held_out_loss():.3f}")
        model.load_state_dict(trainer.state_dict())
