"""Settings and batches for models that read images among their tokens."""

import torch

IMAGE, VIDEO = 59, 60


def prompts(runs, length, types="mm_token_type_ids"):
    """Rows of text, each padded on a random side, with vision tokens at random places.

    `runs` has for each row the token and the length of each of its images or videos.
    """
    ids = torch.zeros(len(runs), length, dtype=torch.int64)
    for row, own in zip(ids, runs, strict=True):
        spare = length - sum(size + 1 for _, size in own) - 1
        gaps = torch.bincount(torch.randint(len(own) + 2, (spare,)), minlength=len(own) + 2)
        tokens = []
        for gap, (token, size) in zip(gaps.tolist(), [*own, (0, 0)], strict=False):
            tokens += torch.randint(3, IMAGE, (gap + 1,)).tolist() + [token] * size
        start = int(gaps[-1] * torch.randint(2, ()))
        row[start : start + len(tokens)] = torch.tensor(tokens)
    batch = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    batch["labels"] = ids.masked_fill((ids == 0) | (ids >= IMAGE), -100)
    return batch | ({types: (ids == IMAGE) + 2 * (ids == VIDEO)} if types else {})


def patches(grids, length=16):
    """As Qwen's processors give it. `grids` has for each row the sizes of its images in patches."""
    table = torch.tensor([grid for row in grids for grid in row])
    runs = [[(IMAGE, t * h * w // 4) for t, h, w in row] for row in grids]
    pixels = torch.randn(int(table.prod(1).sum()), 3 * 2 * 2 * 2)
    return prompts(runs, length) | {"pixel_values": pixels, "image_grid_thw": table}


def pictures(counts, types="token_type_ids"):
    """`counts` has the number of images in each row. An image is 4 tokens."""
    batch = prompts([[(IMAGE, 4)] * count for count in counts], 16, types)
    return batch | {"pixel_values": torch.randn(sum(counts), 3, 16, 16)}
