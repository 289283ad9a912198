import torch
import torch.nn.functional as F
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils.checkpoint import checkpoint

MATMULS = {
    "matrices": lambda x, matrix: (x @ matrix, x.mm(matrix)),
    "vectors": lambda row, shift: (row @ shift, row.dot(shift), torch.outer(row, shift)),
    "matrix_vector": lambda x, row, matrix: (x @ row, row @ matrix, x.mv(row)),
    "batched": lambda cube, stack: (cube @ stack, cube.bmm(stack)),
    "batch_by_matrix": lambda cube, matrix, x, stack: (cube @ matrix, x @ stack),
    "batch_broadcast": lambda cube, stack: cube[:, None] @ stack,
    "inner_size_one": lambda column, row: column @ row[None],
    "addmm": lambda column, x, matrix: torch.addmm(column, x, matrix, beta=0.5, alpha=2),
    "addmv": lambda column, x, row: torch.addmv(column[:, 0], x, row),
    "baddbmm": lambda scalar, cube, stack: torch.baddbmm(scalar, cube, stack),
    "linear": lambda cube, x, column: (F.linear(cube, x, column[:, 0]), F.linear(cube, x)),
    "linear_vectors": lambda row, x, shift: (F.linear(row, x), F.linear(x, shift)),
    "einsum": lambda query, key: torch.einsum("bhqd,bhkd->kbqh", query, key),
    "einsum_implicit": lambda cube, matrix: torch.einsum("...jk,ka", cube, matrix),
    "einsum_three": lambda x, matrix, square: torch.einsum("ij,jk,il->lk", x, matrix, square),
    "einsum_sums_one_side": lambda cube, matrix: torch.einsum("bij,jk->b", cube, matrix),
    "einsum_broadcast": lambda x, column: torch.einsum("ij,ij->j", x, column),
    "einsum_one_operand": lambda square: (
        torch.einsum("ii", square),
        torch.einsum("ij->ji", square),
    ),
    "addbmm": lambda column, cube, stack: torch.addbmm(column, cube, stack, beta=2),
    "bilinear": lambda square, x, cube, row: F.bilinear(square, x, cube, row[:3]),
    "tensordot": lambda cube, x: torch.tensordot(cube, x, dims=2),
}

LAYERS = {
    "layer_norm": lambda cube, row, shift: F.layer_norm(cube, [7], row, shift),
    "layer_norm_bare": lambda cube: F.layer_norm(cube, [5, 7], eps=0.1),
    "layer_norm_no_bias": lambda row, shift: F.layer_norm(row, [7], shift),
    "rms_norm": lambda cube, x: (F.rms_norm(cube, [5, 7], x, 1e-3), F.rms_norm(cube, [7])),
    "group_norm": lambda image, row, shift: F.group_norm(image, 2, row[:4], shift[:4]),
    "batch_norm": lambda x, row, shift: F.batch_norm(x, None, None, row, shift, training=True),
    "batch_norm_bare": lambda image: F.batch_norm(image, None, None, training=True, eps=0.1),
    "batch_norm_running": lambda cube, column, positive: F.batch_norm(
        cube, column[:, 0].detach(), positive[:, 0].detach(), positive[:, 1], positive[:, 2]
    ),
    "native_layer_norm": lambda cube, row: torch.native_layer_norm(cube, [7], row, None, 0.1)[0],
    "native_group_norm": lambda image, row: torch.native_group_norm(
        image, row[:4], None, 2, 4, 15, 2, 0.1
    )[0],
    "instance_norm": lambda image: F.instance_norm(image),
    "dropout_never_or_always": lambda x: (F.dropout(x, 0.5, training=False), F.dropout(x, 1.0)),
}

ATTENTION = {
    "plain": lambda query, key, value: attend(query, key, value),
    "causal": lambda query, key, value: attend(query, key, value, is_causal=True, scale=0.3),
    "mask": lambda query, key, value, mask: attend(query, key, value, mask),
    "row_without_keys": lambda query, key, value, mask: attend(query, key, value, mask.tril(-1)),
    "bias": lambda query, key, value, cube: attend(query, key, value, cube[:, None]),
    "grouped": lambda query, key, value: attend(query, key[:, :2], value[:, :2], enable_gqa=True),
    "shared_keys": lambda query, key, value: attend(query, key[:1, :1], value[:1, :1]),
    "rank_2": lambda query, key, value: attend(query[0, 0], key[0, 0], value[0, 0]),
    "rank_3": lambda query, key, value, cube: attend(query[:, 0], key[:, 0], value[:, 0], cube),
    "rank_5": lambda query, key, value, cube: attend(
        *(t.unflatten(1, (2, 2)) for t in (query, key, value)), cube[:, None, None]
    ),
}

LOSSES = {
    "cross_entropy": lambda x, labels: F.cross_entropy(x, labels),
    "cross_entropy_sum": lambda x, labels: F.cross_entropy(x, labels, reduction="sum"),
    "cross_entropy_smoothed": lambda x, labels: F.cross_entropy(x, labels, label_smoothing=0.1),
    "cross_entropy_spatial": lambda cube, i: F.cross_entropy(
        cube, i[:3] % 5, ignore_index=2, reduction="none"
    ),
    "cross_entropy_one_sample": lambda row, labels: F.cross_entropy(row, labels[0]),
    "cross_entropy_weighted": lambda x, labels, positive: F.cross_entropy(
        x, labels, positive[0].detach(), label_smoothing=0.2
    ),
    "cross_entropy_soft": lambda x, chance: F.cross_entropy(x, chance, label_smoothing=0.1),
    "nll": lambda x, labels: (F.nll_loss(x, labels), F.nll_loss(x, labels, reduction="none")),
    "ctc": lambda query, picks, rows: F.ctc_loss(
        query.flatten(0, 1).transpose(0, 1)[:, :4].log_softmax(2),
        picks + 1,
        rows + 1,
        torch.tensor([3, 1, 2, 0]),
        zero_infinity=True,
    ),
    "mse": lambda x, y: F.mse_loss(x, y),
    "l1": lambda kinks, ties: F.l1_loss(kinks, ties),
    "smooth_l1": lambda kinks, ties: F.smooth_l1_loss(kinks, ties, reduction="sum"),
    "huber": lambda kinks, ties: F.huber_loss(kinks, ties, delta=0.5),
    "kl_div": lambda x, chance: F.kl_div(x, chance, reduction="batchmean"),
    "bce": lambda chance, mask, positive: F.binary_cross_entropy(
        chance, mask.to(chance), positive.detach()
    ),
    "bce_saturated": lambda ties, chance: F.binary_cross_entropy(ties.abs(), chance.detach()),
    "bce_with_logits": lambda kinks, chance, row: F.binary_cross_entropy_with_logits(
        kinks, chance, pos_weight=row.detach().abs()
    ),
}


def _scaled_under_no_grad(x):
    with torch.no_grad():
        scale = x.abs().amax(1, keepdim=True)
        view = x.T
    return x / scale + view.T


def _enabled_again(x, y):
    with torch.no_grad():
        fixed = x * y
        with torch.enable_grad():
            return fixed * y


def _detached_in_place(x):
    doubled = x * 2
    doubled.detach_()
    return doubled * x


def _shifted_in_place(x):
    x = x * 2
    x -= x.detach().amax()
    return x


GRADIENT_STOPS = {
    "detach": lambda x: x * x.detach(),
    "data": lambda x: x * x.data,
    "straight_through": lambda x: x + (x.round() - x).detach(),
    "no_grad": _scaled_under_no_grad,
    "enable_grad": _enabled_again,
    "detach_in_place": _detached_in_place,
    "written_after_detach": _shifted_in_place,
    "checkpoint": lambda x: checkpoint(torch.sin, x, use_reentrant=False),
}
