"""Calls of Paddle's layers and functions, by family. paddle_files.py saves them.

A case is a callable and its operands. A tuple stands for a parameter of that shape, so that its
gradient is compared too. A class, or a `partial` of one, is a layer to construct.
"""

from functools import partial as layer

import numpy as np
import paddle as P
import paddle.nn.functional as F
from paddle import nn

IS_LEGACY = P.__version__.startswith("2.")
M, CUBE = (3, 4), (2, 3, 4)
LINE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 6, 7), (1, 4, 4, 5, 3)
IDS = np.array([[0, 3, 1], [2, 2, 0]])
LABELS = np.array([1, 0, 3])
SIGNS = np.array([1.0, -1.0, 1.0], "float32")


def each(names, source, *operands):
    return {name: (getattr(source, name, None), *operands) for name in names.split()}


def detached(x):
    """Paddle 2.6 cannot save the detach() of a parameter."""
    return (x * 1).detach()


def on_fractions(function):
    return lambda *operands: function(*map(F.sigmoid, operands))


def assigned(x, index, value):
    y = x * 1
    return P.static.setitem(y, index, value)


def without_gradient(x):
    with P.no_grad():
        y = x * x
    return x * y


def stopped(x):
    y = x.exp()
    y.stop_gradient = True
    return x * y


ACTIVATIONS = {
    **each(
        "ReLU ReLU6 GELU Silu Swish Mish ELU CELU SELU LeakyReLU Sigmoid LogSigmoid Tanh Softmax "
        "LogSoftmax Softplus Softsign Softshrink Hardshrink Tanhshrink Hardtanh Hardsigmoid "
        "Hardswish ThresholdedReLU PReLU RReLU GLU",
        nn,
        M,
    ),
    "gelu_tanh": (layer(nn.GELU, True), M),
    "elu_alpha": (layer(nn.ELU, 0.3), M),
    "celu_alpha": (layer(nn.CELU, 0.3), M),
    "softplus_beta": (layer(nn.Softplus, 2, 1), M),
    "hardsigmoid_slope": (lambda x: F.hardsigmoid(x, 0.7, 0.4), M),
    "prelu_channels": (layer(nn.PReLU, 4), IMAGE),
    "prelu_last": (layer(nn.PReLU, 7, data_format="NHWC"), IMAGE),
    "maxout": (layer(nn.Maxout, 2), IMAGE),
    "softmax_axis": (layer(nn.Softmax, 0), M),
    "softmax2d": (nn.Softmax2D, IMAGE),
    "stanh": (P.stanh, M),
    "swiglu": (lambda x, y: P.incubate.nn.functional.swiglu(x, y), M, M),
    "swiglu_halves": (lambda x: P.incubate.nn.functional.swiglu(x), M),
}

ARITHMETIC = {
    **each(
        "abs exp expm1 sin cos tan sinh cosh atan asinh erf floor ceil round trunc sign square neg",
        P,
        M,
    ),
    **{
        function.__name__: (on_fractions(function), M)
        for function in (P.log, P.log2, P.log10, P.log1p, P.sqrt, P.rsqrt, P.reciprocal, P.logit)
    },
    "inverses": (on_fractions(lambda x: (x.asin(), x.acos(), x.atanh())), M),
    "halves": (lambda i: (i.astype("float32") - 1.5).round(), IDS),
    "acosh": (lambda x: P.acosh(x * x + 2), M),
    **each("add subtract multiply divide maximum minimum fmax fmin", P, CUBE, (3, 1)),
    **each("equal not_equal less_than less_equal greater_than greater_equal", P, M, (4,)),
    "atan2": (P.atan2, M, M),
    "ties": (lambda x, y: (P.maximum(x, y - detached(y) + detached(x)), P.minimum(x, x)), M, M),
    "numbers": (lambda x: (2 - x) * 3 / 4 + 1 / (x * x + 1) - x**3 + 2**x, M),
    "scale_first": (lambda x: P.scale(x, 2.0, 3.0, bias_after_scale=False), M),
    "pow": (on_fractions(P.pow), M, M),
    "integers": (lambda i: ((i - 2) // 2, (i - 2) % 3, i * 2 + 1, i / 2, i & (i + 1), ~i), IDS),
    "remainder": (lambda x, y: detached(x) % detached(y), M, M),
    "logic": (lambda x, y: ((x > 0) & (y > 0), (x > 0) | ~(y > 0), (x > 0) ^ (y > 0)), M, M),
    "logical": (lambda x: P.logical_or(P.logical_not(x > 0), P.logical_and(x > 1, x < 2)), M),
    "finite": (lambda x: [f(detached(x).log()) for f in (P.isnan, P.isinf, P.isfinite)], M),
    "clip": (lambda x: (P.clip(x, -0.5, 0.7), P.clip(x, min=0.1)), M),
    "clip_bound": (lambda x: P.clip(x - detached(x), 0.0, 1.0), M),
    "where": (lambda x, y: P.where(x > 0, x, y), M, (4,)),
    "masked_fill": (lambda x: P.masked_fill(x, x > 0, -2.0), M),
    "cast": (lambda x: (x.astype("float64").exp(), detached(x * 3).astype("int32")), M),
    "add_n": (lambda x, y: P.add_n([x, y, x]), M, M),
    "lerp": (P.lerp, M, M, (4,)),
    "detach": (lambda x: x * detached(x), M),
    "no_grad": (without_gradient, M),
    "stop_gradient": (stopped, M),
    "clone": (lambda x: (x * 1).clone() + P.assign(x), M),
    "matmul": (P.matmul, CUBE, (4, 5)),
    "matmul_transposed": (lambda a, b: P.matmul(a, b, True, True), (2, 4, 3), (1, 5, 4)),
    "matmul_vector": (P.matmul, CUBE, (4,)),
    "bmm": (P.bmm, CUBE, (2, 4, 2)),
    "mv": (P.mv, M, (4,)),
    "dot": (P.dot, M, M),
    "outer": (P.outer, (3,), (4,)),
    "addmm": (lambda c, a, b: P.addmm(c, a, b, 0.5, 2.0), (3, 2), M, (4, 2)),
    "einsum": (lambda a, b: P.einsum("bij,kj->bik", a, b), CUBE, (5, 4)),
    "linear": (layer(nn.Linear, 4, 5), CUBE),
    "bilinear": (layer(nn.Bilinear, 4, 2, 5), M, (3, 2)),
}

REDUCTIONS = {
    **each("sum mean max min amax amin prod logsumexp var std argmax argmin cumsum", P, CUBE),
    "axes": (lambda x: (x.sum([0, -1], keepdim=True), x.mean(1), x.max(-1), x.prod(0)), CUBE),
    "max_ties": (lambda x: [f(x - detached(x), 1) for f in (P.max, P.amax, P.min)], M),
    "count": (lambda x: ((x > 0).sum(1), (x > 0).all(0), (x > 0).any(1)), M),
    "arg_axis": (lambda x: (x.argmax(1, keepdim=True), x.argmin(-1, dtype="int32")), CUBE),
    "cumulative": (lambda x: (x.cumsum(1), x.cumprod(2), P.logcumsumexp(x, 1)), CUBE),
    "norms": (lambda x: (P.norm(x), P.norm(x, 1, 1), P.norm(x, 3, -1), P.norm(x, 2, 0)), M),
    "frobenius": (lambda x: P.norm(x, "fro", [1, 2]), CUBE),
    "dist": (P.dist, M, M),
    "topk": (lambda x: (*P.topk(x, 2), *P.topk(x, 2, 1, largest=False)), CUBE),
    "sort": (lambda x: (P.sort(x, 1), P.argsort(x, descending=True)), CUBE),
    "normalize": (F.normalize, M),
    "cosine": (nn.CosineSimilarity, M, M),
    "pairwise": (nn.PairwiseDistance, M, M),
}

SHAPES = {
    "reshape": (lambda x: (x.reshape([0, -1, 2]), x.reshape([P.shape(x)[1], -1])), CUBE),
    "flatten": (nn.Flatten, IMAGE),
    "unflatten": (layer(nn.Unflatten, 1, [2, 2]), M),
    "squeeze": (lambda x: (x.squeeze(), x.squeeze([0, 1]), x.unsqueeze([0, -1, 2])), (1, 3, 1)),
    "transpose": (lambda x: (x.transpose([2, 0, 1]), x.moveaxis(0, 2), x[0].t()), CUBE),
    "expand": (lambda x, y: (x.expand([2, -1, 4]), x.expand_as(y), x.tile([2, 1, 3])), (3, 1), M),
    "broadcast": (lambda x, y: P.broadcast_tensors([x, y]), (3, 1), (1, 4)),
    "concat": (lambda x, y: (P.concat([x, y], -1), P.stack([x, y], 1)), M, M),
    "split": (lambda x: (*x.split(2, -1), *x.split([1, -1], 1), *x.chunk(2)), CUBE),
    "unbind": (lambda x: (*x.unbind(1), *P.unstack(x, -1)), CUBE),
    "slice": (lambda x: (x[1], x[:, 1:], x[..., -1], x[0, 1, 2], x[None, :, :-1]), CUBE),
    "strides": (lambda x: (x[..., ::2], x[:, ::-1], x[1, :, 3:0:-2]), CUBE),
    "flip": (lambda x: (x.flip([0, 2]), x.roll([1, -1], [1, 2]), x.roll(5)), CUBE),
    "repeat": (lambda x: (x.repeat_interleave(2, 1), x.repeat_interleave(2)), CUBE),
    "triangles": (lambda x: (P.tril(x), P.triu(x, 1), P.tril(x, -1)), CUBE),
    "diagonal": (lambda x: (P.diag(x[0, 0], 1), P.diag(x[0]), P.diagonal(x, 1, 1, 2)), CUBE),
    "meshgrid": (P.meshgrid, (3,), (4,)),
    "created": (lambda x: x + P.eye(3, 4) + P.linspace(0, 1, 4) + P.arange(0.0, 2.0, 0.5), M),
    "filled": (lambda x: x * P.full_like(x, 2) + P.ones(P.shape(x)) + P.zeros_like(x), M),
    "literal": (
        lambda x: x * P.to_tensor([1.5, 2, 3, 4]) + P.to_tensor([[1], [2], [4]]).cast("float32"),
        M,
    ),
    "numel": (lambda x: x * P.numel(x).astype("float32"), M),
    "one_hot": (lambda i: F.one_hot(i, 5), IDS),
    "sequence_mask": (lambda i: F.sequence_mask(i, 4), LABELS),
    "embedding": (layer(nn.Embedding, 5, 4), IDS),
    "embedding_padded": (lambda w, i: F.embedding(i, w, padding_idx=2), (5, 4), IDS),
    "gather": (lambda x, i: (P.gather(x, i), P.index_select(x, i, -1)), (4, 2, 4), LABELS),
    "gather_last": (lambda x, i: P.gather(x, i, 2), CUBE, LABELS),
    "gather_nd": (lambda x, i: P.gather_nd(x, i[:, :2]), (3, 4, 2), IDS),
    "take_along": (lambda x, i: (P.take_along_axis(x, i, 1), P.index_sample(x, i)), (2, 4), IDS),
    "indexed": (lambda x, i: (x[i], x[:, i], x[i, i]), (4, 4, 2), LABELS),
    "put_along": (lambda x, i, v: P.put_along_axis(x, i[None], v, 1), (1, 4), LABELS, (1, 3)),
    "put_add": (lambda x, i, v: P.put_along_axis(x, i, v, 1, "add"), (2, 4), IDS, (2, 3)),
    "scatter": (P.scatter, (4, 2), LABELS, (3, 2)),
    "scatter_sum": (lambda x, i, v: P.scatter(x, i[1], v, overwrite=False), (4, 2), IDS, (3, 2)),
    "scatter_nd": (lambda x, i, v: P.scatter_nd_add(x, i[1, :, None], v), (4, 2), IDS, (3, 2)),
    "index_add": (lambda x, i, v: P.index_add(x, i[1], 1, v), (2, 4), IDS, (2, 3)),
    "set_number": (lambda x: assigned(x, (slice(None), slice(1, None, 2)), 2.5), M),
    "set_tensor": (lambda x, v: assigned(x, (1, slice(0, 2)), v), CUBE, (4,)),
    "set_backwards": (lambda x, v: assigned(x, (None, 1, slice(None, None, -2)), v), CUBE, (2, 1)),
    "set_masked": (lambda x: P.index_put(x, (x > 0,), P.full([1], 0.5)), M),
    "set_indexed": (lambda x, i, v: assigned(x, i, v), (4, 2), LABELS, (3, 2)),
    "pad": (lambda x: F.pad(x, [1, 0, 2, 1], value=1.5), M),
    "pad1d": (layer(nn.Pad1D, [1, 2], "replicate"), LINE),
    "pad2d": (layer(nn.Pad2D, [1, 2, 0, 3], "reflect"), IMAGE),
    "pad2d_last": (layer(nn.Pad2D, [1, 2, 0, 1], value=2.0, data_format="NHWC"), IMAGE),
    "pad3d": (layer(nn.Pad3D, [1, 2, 0, 1, 1, 0], "circular"), VOLUME),
    "zero_pad": (layer(nn.ZeroPad2D, 1), IMAGE),
    "pixel_shuffle": (layer(nn.PixelShuffle, 2), IMAGE),
    "pixel_shuffle_last": (layer(nn.PixelShuffle, 2, "NHWC"), (1, 2, 3, 8)),
    "pixel_unshuffle": (layer(nn.PixelUnshuffle, 2), (1, 2, 4, 6)),
    "channel_shuffle": (layer(nn.ChannelShuffle, 2), (1, 6, 2, 2)),
}

WINDOWS = {
    "conv1d": (layer(nn.Conv1D, 4, 2, 3, 2, 1), LINE),
    "conv2d": (layer(nn.Conv2D, 4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2), IMAGE),
    "conv2d_same": (layer(nn.Conv2D, 4, 2, 2, 2, "SAME"), IMAGE),
    "conv2d_same_dilated": (layer(nn.Conv2D, 4, 2, 3, padding="SAME", dilation=2), IMAGE),
    "conv2d_uneven": (layer(nn.Conv2D, 4, 2, 3, padding=[1, 0, 2, 1]), IMAGE),
    "conv2d_last": (layer(nn.Conv2D, 7, 2, 3, padding="VALID", data_format="NHWC"), IMAGE),
    "conv2d_reflect": (layer(nn.Conv2D, 4, 2, 3, padding=1, padding_mode="reflect"), IMAGE),
    "depthwise": (layer(nn.Conv2D, 4, 8, 3, groups=4), IMAGE),
    "conv3d": (layer(nn.Conv3D, 4, 2, 2, padding=1), VOLUME),
    "transposed1d": (layer(nn.Conv1DTranspose, 4, 2, 3, 2, 1), LINE),
    "transposed2d": (layer(nn.Conv2DTranspose, 4, 6, 3, 2, 1, 1, groups=2), IMAGE),
    "transposed_same": (layer(nn.Conv2DTranspose, 4, 2, 3, 2, "SAME"), IMAGE),
    "transposed_depthwise": (layer(nn.Conv2DTranspose, 4, 4, 2, groups=4), IMAGE),
    "transposed_size": (
        lambda x, w: F.conv2d_transpose(x, w, stride=2, output_size=[14, 15]),
        IMAGE,
        (4, 1, 3, 3),
    ),
    "transposed3d": (layer(nn.Conv3DTranspose, 4, 2, 2, 2), VOLUME),
    "max1d": (layer(nn.MaxPool1D, 3, 2, 1), LINE),
    "max2d": (layer(nn.MaxPool2D, 3, 2, ceil_mode=True), IMAGE),
    "max2d_last": (layer(nn.MaxPool2D, 2, padding="SAME", data_format="NHWC"), IMAGE),
    "max3d": (layer(nn.MaxPool3D, 2), VOLUME),
    "max_mask": (layer(nn.MaxPool2D, 3, 2, 1, return_mask=True), IMAGE),
    "unpool": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), (1, 2, 4, 6)),
    "unpool3d": (
        lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2),
        (1, 1, 4, 2, 4),
    ),
    "average_same": (layer(nn.AvgPool2D, 3, 2, "SAME", exclusive=False), IMAGE),
    "average1d": (layer(nn.AvgPool1D, 3, 2, 1), LINE),
    "average2d": (layer(nn.AvgPool2D, 3, 2, 1, ceil_mode=True), IMAGE),
    "average_padding": (layer(nn.AvgPool2D, 3, 2, 1, exclusive=False), IMAGE),
    "average_overhang": (layer(nn.AvgPool2D, 3, 2, 1, ceil_mode=True, exclusive=False), IMAGE),
    "average_divisor": (layer(nn.AvgPool2D, 2, divisor_override=3), IMAGE),
    "average3d": (layer(nn.AvgPool3D, 2, 1, 1), VOLUME),
    "adaptive1d": (layer(nn.AdaptiveAvgPool1D, 3), LINE),
    "adaptive2d": (layer(nn.AdaptiveAvgPool2D, (3, 9)), IMAGE),
    "adaptive_global": (layer(nn.AdaptiveAvgPool2D, 1), IMAGE),
    "adaptive3d": (layer(nn.AdaptiveAvgPool3D, 2), VOLUME),
    "adaptive_max1d": (layer(nn.AdaptiveMaxPool1D, 3), LINE),
    "adaptive_max2d": (layer(nn.AdaptiveMaxPool2D, (4, 3), True), IMAGE),
    "adaptive_max3d": (layer(nn.AdaptiveMaxPool3D, 2), VOLUME),
    "lp_pool": (on_fractions(lambda x: F.lp_pool2d(x, 3, 2)), IMAGE),
    "unfold": (layer(nn.Unfold, [2, 3], dilations=[2, 1], paddings=1, strides=2), IMAGE),
    "fold": (layer(nn.Fold, [3, 4], 2), (2, 8, 6)),
    "nearest": (layer(nn.Upsample, scale_factor=2), IMAGE),
    "nearest_size": (layer(nn.UpsamplingNearest2D, [4, 9]), IMAGE),
    "linear1d": (layer(nn.Upsample, [10], mode="linear", data_format="NCW"), LINE),
    "bilinear": (layer(nn.Upsample, scale_factor=1.5, mode="bilinear"), IMAGE),
    "bilinear_corners": (layer(nn.UpsamplingBilinear2D, [4, 9]), IMAGE),
    "bilinear_mode": (layer(nn.Upsample, [9, 5], mode="bilinear", align_mode=1), IMAGE),
    "bilinear_last": (layer(nn.Upsample, [1, 8], mode="bilinear", data_format="NHWC"), IMAGE),
    "bicubic": (layer(nn.Upsample, [9, 5], mode="bicubic"), IMAGE),
    "trilinear": (layer(nn.Upsample, [3, 6, 4], mode="trilinear", data_format="NCDHW"), VOLUME),
    "bicubic_row": (layer(nn.Upsample, [1, 5], mode="bicubic"), IMAGE),
    "trilinear_row": (layer(nn.Upsample, [1, 2, 1], mode="trilinear", data_format="NCDHW"), VOLUME),
    "nearest_scale": (layer(nn.Upsample, scale_factor=[0.7, 1.3]), IMAGE),
    "area": (layer(nn.Upsample, [3, 3], mode="area"), IMAGE),
    "warp": (lambda x, t: F.grid_sample(x, F.affine_grid(t, [2, 4, 3, 5])), IMAGE, (2, 2, 3)),
    "resize_like": (lambda x, y: F.interpolate(x, P.shape(y)), IMAGE, (3, 4)),
}

NORMS = {
    "batch1d": (layer(nn.BatchNorm1D, 4), M),
    "batch2d": (layer(nn.BatchNorm2D, 4, momentum=0.7), IMAGE),
    "batch_last": (layer(nn.BatchNorm2D, 7, data_format="NHWC"), IMAGE),
    "batch3d": (layer(nn.BatchNorm3D, 4, weight_attr=False, bias_attr=False), VOLUME),
    "batch_old": (layer(nn.BatchNorm, 4, act="relu"), IMAGE),
    "layer": (layer(nn.LayerNorm, [3, 4]), CUBE),
    "layer_plain": (layer(nn.LayerNorm, 4, 1e-3, weight_attr=False, bias_attr=False), CUBE),
    "group": (layer(nn.GroupNorm, 2, 4), IMAGE),
    "group_last": (layer(nn.GroupNorm, 2, 4, data_format="NHWC"), (2, 3, 3, 4)),
    "instance1d": (layer(nn.InstanceNorm1D, 4), LINE),
    "instance2d": (layer(nn.InstanceNorm2D, 4, weight_attr=False, bias_attr=False), IMAGE),
    "local": (layer(nn.LocalResponseNorm, 3, 0.5), IMAGE),
    "spectral": (layer(nn.SpectralNorm, [2, 3, 4], 1, 2), CUBE),
}

LOSSES = {
    "entropy": (F.cross_entropy, M, LABELS),
    "entropy_ignored": (lambda x, y: F.cross_entropy(x, y, ignore_index=0), M, LABELS),
    "entropy_default": (F.cross_entropy, M, np.array([1, -100, 3])),
    "entropy_weighted": (lambda x, y, w: F.cross_entropy(x, y, detached(w).exp()), M, LABELS, (4,)),
    "entropy_axis": (lambda x, y: F.cross_entropy(x, y, axis=1, reduction="none"), (2, 4, 3), IDS),
    "entropy_soft": (lambda x, y: F.cross_entropy(x, F.softmax(y).detach(), soft_label=True), M, M),
    "entropy_smooth": (lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1), M, LABELS),
    "entropy_given": (lambda x, y: F.cross_entropy(F.softmax(x), y, use_softmax=False), M, LABELS),
    "nll": (nn.NLLLoss, M, LABELS),
    "nll_weighted": (lambda x, y, w: F.nll_loss(x, y, detached(w).exp(), 2), (2, 4, 3), IDS, (4,)),
    **each("MSELoss L1Loss SmoothL1Loss", nn, M, M),
    "huber": (lambda x, y: F.smooth_l1_loss(x, y, delta=0.5), M, M),
    **{
        name: (lambda x, y, f=function: f(F.sigmoid(x), F.sigmoid(y).detach()), M, M)
        for name, function in {
            "bce": F.binary_cross_entropy,
            "bce_logits": F.binary_cross_entropy_with_logits,
            "bce_positive": lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0]),
            "kl": F.kl_div,
            "kl_batch": lambda x, y: F.kl_div(x, y, "batchmean"),
            "focal": F.sigmoid_focal_loss,
            "poisson": F.poisson_nll_loss,
            "multi_label": F.multi_label_soft_margin_loss,
            "log": lambda x, y: F.log_loss(x[:, :1], y[:, :1]),
        }.items()
    },
    "ranking": (nn.MarginRankingLoss, (3,), (3,), SIGNS),
    "hinge": (nn.HingeEmbeddingLoss, (3,), SIGNS),
    "soft_margin": (nn.SoftMarginLoss, (3,), SIGNS),
    "cosine": (nn.CosineEmbeddingLoss, M, M, SIGNS),
    "triplet": (nn.TripletMarginLoss, M, M, M),
    "multi_margin": (nn.MultiMarginLoss, M, LABELS),
    "gaussian": (lambda x, y, v: F.gaussian_nll_loss(x, y, v.exp()), M, M, M),
}


class Padded(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, direction="bidirect")

    def forward(self, x, lengths):
        return self.lstm(x, sequence_length=lengths)


HEADS = (2, 3, 2, 4)
SEQUENCES = {
    "rnn": (layer(nn.SimpleRNN, 4, 2, activation="relu", time_major=True), CUBE),
    "gru": (layer(nn.GRU, 4, 2, direction="bidirect"), CUBE),
    "lstm": (layer(nn.LSTM, 4, 2, 2), CUBE),
    "lstm_padded": (Padded, CUBE, np.array([2, 3], "int32")),
    "lstm_cell": (layer(nn.LSTMCell, 4, 2), M),
    "gru_cell": (layer(nn.GRUCell, 4, 2), M),
    "cell_loop": (layer(nn.RNN, nn.GRUCell(4, 2)), CUBE),
    "attention": (layer(nn.MultiHeadAttention, 4, 2), CUBE, (2, 5, 4), (2, 5, 4), np.tri(3, 5) > 0),
    "transformer": (layer(nn.Transformer, 4, 2, 1, 1, 8, 0.0), CUBE, (2, 2, 4)),
    "sdpa": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), HEADS, HEADS, HEADS),
    "dropouts": (lambda x: F.dropout(x, 0.3, training=False, mode="downscale_in_infer"), M),
    **each("Dropout Dropout2D AlphaDropout", nn, IMAGE),
}


def fused(function, formula):
    """The CPU saves these ops but cannot train them, so the formula is the reference."""
    return lambda *operands: (formula if P.in_dynamic_mode() else function)(*operands)


def rms_norm(x, weight):
    return x * P.rsqrt(x.square().mean(-1, keepdim=True) + 1e-3) * weight


INCUBATED = P.incubate.nn.functional
FUSED = {
    "rms": (
        fused(
            lambda x, w, r: INCUBATED.fused_rms_norm(x, w, None, 1e-3, 2, residual=r)[:2],
            lambda x, w, r: (rms_norm(x + r, w), x + r),
        ),
        *(CUBE, (4,), CUBE),
    ),
    "layer": (
        fused(
            lambda x, w, b, r: INCUBATED.fused_layer_norm(x, w, b, 1e-3, 0.5, 2, b, r)[0],
            lambda x, w, b, r: F.layer_norm(x + b + r * 0.5, [4], weight=w, bias=b, epsilon=1e-3),
        ),
        *(CUBE, (4,), (4,), CUBE),
    ),
    "linear": (fused(INCUBATED.fused_linear, F.linear), CUBE, (4, 2), (2,)),
    "causal": (
        fused(
            P.incubate.softmax_mask_fuse_upper_triangle,
            lambda x: F.softmax(x + P.triu(P.full([3, 3], -1e9), 1)),
        ),
        (1, 2, 3, 3),
    ),
}

FAMILIES = {
    "activations": ACTIVATIONS,
    "arithmetic": ARITHMETIC,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "windows": WINDOWS,
    "norms": NORMS,
    # In evaluation, Paddle's gradient of this layer is not that of its value.
    "norms_training": NORMS | {"always": (layer(nn.BatchNorm2D, 4, use_global_stats=False), IMAGE)},
    "losses": LOSSES,
    "sequences": SEQUENCES,
    "fused": FUSED,
}

if IS_LEGACY:
    # Paddle 2.6 lacks these on the CPU.
    del ACTIVATIONS["swiglu"], ACTIVATIONS["swiglu_halves"], WINDOWS["lp_pool"], SEQUENCES["sdpa"]
    del FUSED["rms"], FUSED["layer"], FUSED["linear"]
    # It saves programs that differ from its own eager results for these.
    del ARITHMETIC["no_grad"], ARITHMETIC["stop_gradient"]
    del LOSSES["gaussian"], LOSSES["entropy_default"]
    # Its AlphaDropout cannot be told from other random ops.
    del SEQUENCES["AlphaDropout"]
    # Its gradient of `gather` is wrong along the last of three axes.
    del SHAPES["gather_last"]
