import math

import torch
import torch.nn.functional as F

SUMS = {
    "sum": lambda cube: (cube.sum(), cube.sum(1), cube.sum((-1, 0), keepdim=True)),
    "sum_scalar": lambda scalar: scalar.sum(0) + scalar.mean() + scalar.cumsum(0),
    "sum_dtype": lambda i, x: i.sum(0, dtype=x.dtype),
    "mean": lambda cube: (cube.mean(), cube.mean(-1, keepdim=True), cube.mean((0, 1))),
    "cumsum": lambda cube: (cube.cumsum(1), cube.cumsum(-1)),
    "prod": lambda kinks, row: (kinks.prod(1), row.prod()),
    "cumprod": lambda kinks: kinks.cumprod(0),
    "logsumexp": lambda cube, huge: (cube.logsumexp((0, 2)), huge.logsumexp(1, keepdim=True)),
    "logsumexp_of_nothing": lambda x: torch.full_like(x, -math.inf).logsumexp(1),
    "count_nonzero": lambda kinks: kinks.count_nonzero(1),
    "any": lambda mask, ties: (mask.any(), mask.any(0), (ties > 5).any((0, 1), keepdim=True)),
    "all_of_some": lambda cube: (cube > -2).all((0, 2)),
    "all": lambda mask, kinks: (mask.all(), mask[:2].all(0), kinks.all(1, keepdim=True)),
}

EXTREMES = {
    "amax_shares_ties": lambda ties: ties.amax(1),
    "amin_shares_ties": lambda ties: ties.amin((0, 1), keepdim=True),
    "max_of_all": lambda ties: (ties.max(), ties.min()),
    "max_of_negatives": lambda positive: (-positive).amax(0),
    "max_picks_the_first": lambda ties: tuple(ties.max(1)),
    "min_picks_the_first": lambda ties: tuple(ties.min(0, keepdim=True)),
    "max_of_integers": lambda i, mask: (*i.max(1), *mask.max(0)),
    "argmax": lambda cube, ties: (cube.argmax(), cube.argmax(1, keepdim=True), ties.argmin(-1)),
    "nan_wins": lambda special: (special.detach().amax(1), special.argmax(1), special.argmin(1)),
}

STATISTICS = {
    "var": lambda cube: (cube.var(), cube.var(1, unbiased=False), cube.var((0, 2), keepdim=True)),
    "std": lambda cube: (cube.std(), cube.std(-1, correction=2)),
    "std_of_equals": lambda ties: ties[:, :1].expand(5, 4).std(1),
    "var_mean": lambda x: torch.var_mean(x, 0),
    "std_mean": lambda x: torch.std_mean(x, 1, keepdim=True),
    "norm": lambda cube: (cube.norm(), cube.norm(dim=(0, 1)), torch.linalg.norm(cube, dim=-1)),
    "norm_orders": lambda kinks: tuple(kinks.norm(p, dim=1) for p in (0, 1, 3, math.inf)),
    "norm_negative": lambda positive: (positive.norm(-1, dim=1), positive.norm(-math.inf)),
    "norm_of_zeros": lambda ties: (ties[:, :1].norm(dim=1), ties[:, :1].norm(3, dim=1)),
    "cdist": lambda cube, x: (torch.cdist(cube, x), torch.cdist(x, cube, p=1)),
    "dist": lambda x, row, kinks: (x.dist(row), kinks.dist(kinks), x.dist(row, math.inf)),
    "pdist": lambda x: F.pdist(x, 3),
    "normalize": lambda x: F.normalize(x, dim=0),
    "cosine_similarity": lambda x, y: F.cosine_similarity(x, y),
}
