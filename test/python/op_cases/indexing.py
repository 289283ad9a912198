import torch
import torch.nn.functional as F

READS = {
    "rows": lambda x, rows: x[rows],
    "negative": lambda x, wrapping: x[:, wrapping],
    "pairs": lambda x, rows, wrapping: x[rows, wrapping],
    "broadcast_indices": lambda x, rows, picks: x[rows[:, None], picks],
    "middle": lambda cube, picks: cube[:, picks],
    "apart": lambda image, rows: image[:, rows % 4, :, rows],
    "list": lambda x: x[[0, -1, 0]],
    "arange": lambda x, picks: x[torch.arange(4), picks[:, 0]],
    "arange_grid": lambda mask: mask[torch.arange(5)[:, None], torch.arange(7)[None]],
    "arange_shorter": lambda x: x[torch.arange(3)],
    "integers": lambda i, mask, rows: (i[rows], mask[:, rows.int()]),
    "index_select": lambda cube, rows: (cube.index_select(-1, rows), cube.index_select(1, rows[0])),
    "gather": lambda x, picks: (x.gather(1, picks), x.gather(0, picks)),
    "take_along_dim": lambda x, y: x.take_along_dim(y.argmax(1, keepdim=True), dim=1),
    "take": lambda x, picks: x.take(picks * 7),
    "take_one": lambda x, picks: x.take(picks.flatten()[0]),
    "embedding": lambda x, picks: F.embedding(picks, x),
    "embedding_padding": lambda x, rows: F.embedding(rows.int(), x, padding_idx=-2),
    "nonzero_static": lambda mask, ties: (
        mask.nonzero_static(size=6),
        ties.nonzero_static(size=40, fill_value=9),
    ),
    "combinations": lambda row: (torch.combinations(row), torch.combinations(row[:3], 3, True)),
    "nearest": lambda image: F.interpolate(image, scale_factor=2),
}


def _masked(x, mask, fill):
    x = x.clone()
    x[mask] = fill
    return x


WRITES = {
    "scatter_add": lambda x, picks, y: x.scatter_add(1, picks, y[:4, :3]),
    "scatter_add_integers": lambda i, picks, j: i.scatter_add(0, picks, j),
    "scatter": lambda x, distinct, y: x.scatter(1, distinct, y[:4, :2]),
    "scatter_number": lambda x, mask, picks: (x.scatter(0, picks, 2.5), mask.scatter(1, picks, 1)),
    "index_add": lambda x, rows, y: x.index_add(0, rows, y[:4], alpha=2),
    "index_copy": lambda x, distinct, y: x.index_copy(1, distinct[:, 0], y[:, :4]),
    "index_fill": lambda x, rows: x.index_fill(1, rows, -1),
    "index_put": lambda x, distinct, row: x.index_put(
        (distinct[:, 1] % 5, distinct[:, 0]), row[:4]
    ),
    "index_put_accumulate": lambda x, wrapping, row: x.index_put((wrapping,), row, accumulate=True),
    "put": lambda x, distinct, y: x.put(
        distinct * 3 - torch.arange(8).view(4, 2) % 2 * 20, y[:2, :4]
    ),
    "put_accumulate": lambda x, picks, y: x.put(picks - 2, y[:3, :4], accumulate=True),
    "mask_accumulate": lambda x, rows, y: x.index_put(
        (torch.arange(5) != rows[0],), y[:4], accumulate=True
    ),
    "mask": lambda x, mask: _masked(x, mask, 0.5),
    "mask_of_columns": lambda x, flags, scalar: _masked(x, (slice(None), flags), scalar),
}
