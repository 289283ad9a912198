"""Fine-tunes ResNet-50 on two ranks to tell the direction of noisy stripes."""

import math

import torch
import transformers

from finetuning import finetune, parse_options

MODEL = "microsoft/resnet-50"
BATCH_SIZE, SIZE, DIRECTIONS = 16, 64, 4


def make_batch():
    labels = torch.arange(BATCH_SIZE) % DIRECTIONS
    angle = (labels * math.pi / DIRECTIONS).view(BATCH_SIZE, 1, 1, 1)
    along = torch.arange(SIZE) * angle.cos() + torch.arange(SIZE)[:, None] * angle.sin()
    frequency, phase = (
        0.3 + 0.5 * torch.rand(BATCH_SIZE, 1, 1, 1),
        math.tau * torch.rand(BATCH_SIZE, 3, 1, 1),
    )
    stripes = (along * frequency + phase).sin()
    return {"pixel_values": stripes + 0.3 * torch.randn_like(stripes), "labels": labels}


def main():
    options = parse_options(__doc__)
    model = transformers.AutoModelForImageClassification.from_pretrained(
        MODEL, num_labels=DIRECTIONS, ignore_mismatched_sizes=True
    )
    finetune(model.train(), make_batch, 1e-3, options)


if __name__ == "__main__":
    main()
