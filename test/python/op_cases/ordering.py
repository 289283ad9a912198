import math

import torch
import torch.nn.functional as F

SORTS = {
    "sort": lambda cube: (*cube.sort(), *cube.sort(0, descending=True)),
    "stable": lambda ties: (*ties.sort(stable=True), *ties.sort(stable=True, descending=True)),
    "nan_is_largest": lambda special: (
        *special.sort(dim=1, stable=True),
        special.argsort(dim=0, stable=True, descending=True),
    ),
    "integers": lambda i, mask: (i.argsort(stable=True), mask.sort(0).values),
    "scalar": lambda scalar: tuple(scalar.sort()),
    "topk": lambda cube: (*cube.topk(3), *cube.topk(2, dim=1, largest=False)),
    "kthvalue": lambda x: tuple(x.kthvalue(2, 0, keepdim=True)),
    "median": lambda matrix, ties: (*matrix.median(1), ties.median()),
    "median_of_nan": lambda special: special.median(1).values,
    "nanmedian": lambda matrix, ties: (*matrix.nanmedian(1), *ties.nanmedian(0), ties.nanmedian()),
    "nanmedian_skips_nan": lambda x, mask: (
        *x.masked_fill(mask, math.nan).nanmedian(0, keepdim=True),
        x.masked_fill(mask, math.nan).nanmedian(),
    ),
    "nanmedian_of_only_nan": lambda special: (
        *special[:1, :1].nanmedian(1),
        special[0, 0].nanmedian(),
    ),
    "mode": lambda ties, i, column: (*ties.mode(), *i.mode(0, keepdim=True), *column.mode()),
    "searchsorted": lambda kinks, ties: (
        torch.searchsorted(kinks.sort().values, ties),
        torch.searchsorted(kinks[0].sort().values, ties, right=True, out_int32=True),
    ),
    "bucketize": lambda special: torch.bucketize(special, torch.tensor([-2.0, 1, 4.5])),
    "bincount": lambda picks: picks.flatten().bincount(minlength=7),
    "bincount_weighted": lambda picks: picks.flatten().bincount(picks.flatten() / 4, 7),
    "histc": lambda kinks: kinks.detach().histc(4, -1, 3),
    "cummax": lambda ties, special: (*ties.cummax(1), *ties.cummin(0), *special.cummax(1)),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
}


def _bags(x, picks, mode, **options):
    offsets = torch.tensor([0, 3, 3, 7, 12][: 4 + options.get("include_last_offset", 0)])
    return F.embedding_bag(picks.flatten(), x, offsets, mode=mode, **options)


def _each_reduction(x, picks, y, *reductions):
    return tuple(
        x.scatter_reduce(dim, picks, y[:4, :3], how, include_self=bool(dim))
        for how in reductions
        for dim in (0, 1)
    )


GROUPED = {
    "scatter_sum": lambda x, picks, y: _each_reduction(x, picks, y, "sum", "mean"),
    "scatter_prod": lambda kinks, picks, y: _each_reduction(kinks, picks, y, "prod"),
    "scatter_extremes": lambda x, picks, y: _each_reduction(x, picks, y, "amax", "amin"),
    "scatter_ties": lambda ties, picks: ties.scatter_reduce(1, picks, ties[1:, :3], "amax"),
    "scatter_ties_without_self": lambda ties, picks: tuple(
        ties.scatter_reduce(1, picks, ties[1:, :3], how, include_self=False)
        for how in ("amax", "amin")
    ),
    "scatter_integers": lambda i, picks, j: _each_reduction(i, picks, j, "mean", "amin"),
    "scatter_by_name": lambda i, picks, j: (
        i.scatter(1, picks, j, reduce="add"),
        i.scatter(0, picks, 2, reduce="multiply"),
    ),
    "index_reduce": lambda x, rows, y: x.index_reduce(0, rows, y[:4], "amax", include_self=False),
    "segment_lengths": lambda x, rows: (
        torch.segment_reduce(x, "sum", lengths=rows.clamp(max=3) // 2 + rows // 4 * 2),
        torch.segment_reduce(x, "mean", lengths=torch.tensor([2, 0, 3]), initial=5),
    ),
    "segment_offsets": lambda x, picks: torch.segment_reduce(
        x[:4], "sum", offsets=picks.sort().values + 1, axis=1
    ),
    "masked_scatter": lambda x, flags, cube: x.masked_scatter(flags, cube),
    "bag_sum": lambda x, picks, y: _bags(x, picks, "sum", per_sample_weights=y.flatten()[:12]),
    "bag_mean": lambda x, picks: _bags(x, picks, "mean", padding_idx=3, include_last_offset=True),
    "bag_max": lambda ties, picks: _bags(ties, picks, "max"),
    "bag_rows": lambda x, picks: F.embedding_bag(picks, x),
}
