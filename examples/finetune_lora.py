"""Fine-tunes a language model with LoRA on paragraphs of text, and saves the adapter.

It is a script for the Trainer of transformers, with autopar's in its place. The default text is
Python's documentation. Under torchrun, start as many processes as the mesh has ranks.
"""

import argparse
import pydoc_data.topics
import random
import re
import sys
from pathlib import Path

import peft
import torch
import transformers

import autopar.hf

FEWEST_WORDS = 12


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder"
    )
    parser.add_argument(
        "--text", type=Path, help="a UTF-8 file with blank lines between paragraphs"
    )
    parser.add_argument("--output", type=Path, default="lora-adapter", help="the adapter's folder")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=4, help="paragraphs in a process's batch")
    parser.add_argument("--length", type=int, default=128, help="the most tokens in a paragraph")
    parser.add_argument("--rank", type=int, default=8, help="the rank of the adapter's matrices")
    parser.add_argument("--mesh", default="dp=2", help="for example dp=2 or tp=2")
    parser.add_argument("--stock", action="store_true", help="use transformers' Trainer instead")
    options = parser.parse_args()
    if min(options.steps, options.batch_size, options.rank, options.length - 1) < 1:
        parser.error("the steps, batch size and rank must be positive, and the length at least 2")
    return options


def read_paragraphs(path):
    if path is None:
        text = "\n\n".join(topic for _, topic in sorted(pydoc_data.topics.topics.items()))
    else:
        try:
            text = path.read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            sys.exit(f"cannot read '{path}': {error}")
    split = (paragraph.split() for paragraph in re.split(r"\n\s*\n", text))
    # A paragraph that occurs twice could be both trained on and held out.
    paragraphs = sorted({" ".join(words) for words in split if len(words) >= FEWEST_WORDS})
    if len(paragraphs) < 2:
        sys.exit(f"'{path}' needs two paragraphs of {FEWEST_WORDS} words, a blank line apart")
    random.Random(0).shuffle(paragraphs)
    return paragraphs


def main():
    options = parse_options()
    paragraphs = read_paragraphs(options.text)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    samples = [tokenizer(x, truncation=True, max_length=options.length) for x in paragraphs]
    held_out = max(1, min(4 * options.batch_size, len(samples) // 5))

    transformers.set_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=options.rank, lora_alpha=2 * options.rank)
    arguments = transformers.TrainingArguments(
        str(options.output),
        max_steps=options.steps,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        learning_rate=2e-3,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=options.steps,
        eval_on_start=True,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    kind = transformers.Trainer if options.stock else autopar.hf.Trainer
    trainer = kind(
        peft.get_peft_model(base, lora),
        arguments,
        train_dataset=samples[held_out:],
        eval_dataset=samples[:held_out],
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        **({} if options.stock else {"strategy": {"mesh": options.mesh}}),
    )
    trainer.train()
    trainer.save_model()
    if trainer.is_world_process_zero():
        losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
        print(f"Held-out loss: {losses[0]:.4f} -> {losses[-1]:.4f}")
        print(f"Load it with peft.AutoPeftModelForCausalLM.from_pretrained('{options.output}')")


if __name__ == "__main__":
    main()
