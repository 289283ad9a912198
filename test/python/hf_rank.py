"""One of several processes, which trains under DDP and with autopar, and compares the two."""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
import transformers

import autopar.hf
from autopar.loop.trainer import ModelTrainer
from hf_cases import assert_same_run, bert, llama, make, samples

EVALUATES = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
# The first two losses let the processes' batches be joined. The third is a mean over each one's.
CASES = {
    "tokens": (llama, "tp=2", EVALUATES | {"gradient_accumulation_steps": 2}),
    "class": (bert, "dp=2", {}),
    "tags": (lambda: bert(transformers.BertForTokenClassification), "dp=2", {}),
}


def run(kind, labels, **options):
    make_model, _, settings = CASES[labels]
    settings = settings | {"num_train_epochs": 1}
    data = {"train_dataset": samples(14, labels), "eval_dataset": samples(7, labels)}
    trainer = make(kind, make_model(), f"{labels}-{len(options)}", settings, **data, **options)
    with torch.no_grad():
        next(trainer.model.parameters()).add_(trainer.args.process_index)
    trainer.train()
    return trainer


calls = {}
for labels in sys.argv[1:]:
    wanted = run(transformers.Trainer, labels)
    with mock.patch.object(
        ModelTrainer, "step", autospec=True, side_effect=ModelTrainer.step
    ) as step:
        got = run(autopar.hf.Trainer, labels, strategy={"mesh": CASES[labels][1]})
    assert_same_run(got, wanted)
    calls[labels] = step.call_count
Path(f"calls-{got.args.process_index}.json").write_text(json.dumps(calls))
