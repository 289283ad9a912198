"""ResNet-18 as `transformers` builds it."""

import dataclasses
import math
from typing import ClassVar

import torch

from workloads.base import Workload

STAGE_WIDTHS = (64, 128, 256, 512)


@dataclasses.dataclass(frozen=True)
class ResNetWorkload(Workload):
    side: int
    classes: int

    architecture = "resnet"
    blocks = "resnet.encoder.stages.*.layers.*"
    splits: ClassVar = {"torch": ("whole", "data")}

    def model(self):
        # The GPU kit imports this file, and runs without `transformers`.
        import transformers

        torch.manual_seed(0)
        config = transformers.ResNetConfig(
            layer_type="basic",
            depths=[2] * len(STAGE_WIDTHS),
            hidden_sizes=list(STAGE_WIDTHS),
            num_labels=self.classes,
        )
        return transformers.ResNetForImageClassification(config)

    def batch(self, step):
        generator = torch.Generator().manual_seed(step)
        shape = (self.batch_size, 3, self.side, self.side)
        return {
            "pixel_values": torch.randn(shape, generator=generator),
            "labels": torch.randint(self.classes, [self.batch_size], generator=generator),
        }

    def flops(self):
        side = math.ceil(self.side / 2)
        stem = side**2 * 7 * 7 * 3 * STAGE_WIDTHS[0]
        rest = STAGE_WIDTHS[-1] * self.classes
        for before, width in zip(STAGE_WIDTHS[:1] + STAGE_WIDTHS[:-1], STAGE_WIDTHS, strict=True):
            # A stage has four 3 x 3 convolutions, and a 1 x 1 shortcut if it widens.
            side = math.ceil(side / 2)
            shortcut = before if before != width else 0
            rest += side**2 * width * (9 * before + 3 * 9 * width + shortcut)
        # The images need no gradient, so the stem's backward pass has one convolution.
        return self.batch_size * (4 * stem + 6 * rest)

    def tolerance(self, dtype, split="whole"):
        if split != "whole":
            # DDP normalises each rank's part of the batch alone, which is another model.
            return math.inf
        # Rounding changes which elements ReLU and max pooling select.
        return {"f32": 2e-2, "bf16": 5e-2}[dtype]
