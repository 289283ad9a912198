"""A case or more for each ONNX op. `python onnx_cases.py FOLDER` writes them as fuzzing seeds."""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, external_data_helper, helper, parser

from onnx_graphs import Op, build, parse

_random = np.random.default_rng(0)


def real(*shape, low=-2.0, high=2.0):
    return _random.uniform(low, high, shape).astype(np.float32)


def integers(*shape, low=-9, high=9):
    return _random.integers(low, high, shape)


X, ROW, CUBE, IMAGES = real(3, 4), real(4), real(2, 3, 4), real(2, 4, 5, 6)
POSITIVE, UNIT = real(3, 4, low=1.1, high=9), real(3, 4, low=-0.99, high=0.99)
SPECIAL = np.array([0, -1.5, 2.5, np.inf, -np.inf, np.nan], np.float32)
N, DIVISORS, FLAGS = integers(3, 4), np.array([2, -3, 5, -4]), integers(3, 4) > 0
LABELS = np.array([[1, 0, 2, 1], [2, 2, 1, 0]])


def _each(kinds, *inputs, **attributes):
    return [Op(kind, *inputs, **attributes) for kind in kinds.split()]


ELEMENTWISE = [
    *_each("Abs Neg Sign Ceil Floor Round Exp Expm1 Erf Reciprocal Identity", X),
    *_each("Sin Cos Tan Sinh Cosh Tanh Atan Asinh", X),
    *_each("Log Log1p Sqrt Acosh", POSITIVE),
    *_each("Asin Acos Atanh", UNIT),
    *_each("Atan Asinh IsNaN IsInf", SPECIAL),
    Op("IsInf", SPECIAL, detect_negative=0),
    *_each("Relu Sigmoid Gelu Swish Softplus Softsign Mish HardSwish Selu", X),
    *_each("LeakyRelu Elu Celu ThresholdedRelu HardSigmoid Swish", X, alpha=0.7),
    Op("Gelu", X, approximate="tanh"),
    Op("Shrink", X, lambd=0.8, bias=0.3),
    Op("PRelu", X, ROW),
    *_each("GeGLU SwiGLU", X, UNIT),
    *_each("Add Sub Mul Div Pow Less LessOrEqual Greater GreaterOrEqual", POSITIVE, ROW),
    *_each("Div Mod Equal BitwiseAnd BitwiseOr BitwiseXor", N, DIVISORS),
    *_each("Max Min Sum Mean", X, UNIT, POSITIVE),
    *_each("And Or Xor", FLAGS, ROW > 0),
    Op("Not", FLAGS),
    Op("BitwiseNot", N),
    Op("Mod", X, ROW, fmod=1),
    Op("Pow", N, 3),
    Op("Clip", X, -0.5, 1.0),
    Op("Clip", X, None, 1.0),
    Op("Where", FLAGS, CUBE, ROW),
    Op("Cast", X, to=TensorProto.INT32),
    Op("Cast", N, to=TensorProto.BOOL),
    Op("CastLike", N, X),
    Op("Dropout", X, 0.5, outputs=2),
    *(
        Op("BitShift", (N * 13).astype(kind), (np.arange(4) * step).astype(kind), direction=way)
        for kind, step in [(np.int8, 3), (np.int32, -1), (np.uint16, 5), (np.int64, 21)]
        for way in ("LEFT", "RIGHT")
    ),
    *(
        op
        for kind in (np.uint16, np.uint32, np.uint64)
        for op in _each("Sub Mul Div Mod Less Max", N.astype(kind), DIVISORS.astype(kind))
    ),
    Op("Cast", N.astype(np.uint64), to=TensorProto.DOUBLE),
]

_TARGETS = integers(3, 7, low=-2, high=3)

MOVEMENT = [
    *_each("Shape Size Transpose Flatten", CUBE),
    Op("Shape", IMAGES, start=1, end=-1),
    Op("Reshape", CUBE, [0, -1, 2]),
    Op("Flatten", CUBE, axis=3),
    Op("Squeeze", real(1, 3, 1)),
    Op("Squeeze", real(1, 3, 1), [-1]),
    Op("Unsqueeze", X, [-1, 1]),
    Op("Transpose", CUBE, perm=[1, 2, 0]),
    Op("Expand", real(3, 1), [2, 1, 4]),
    Op("Tile", X, [2, 3]),
    Op("SpaceToDepth", real(1, 2, 4, 6), blocksize=2),
    Op("DepthToSpace", real(1, 8, 2, 3), blocksize=2),
    Op("DepthToSpace", real(1, 8, 2, 3), blocksize=2, mode="CRD"),
    Op("Slice", CUBE, [1, -3], [2**63 - 1, -1], [1, 2]),
    Op("Slice", CUBE, [-1, 0], [-(2**63), 9], [2, 1], [-3, 2]),
    Op("Split", X, [1, 3], axis=1, outputs=2),
    Op("Split", real(7), num_outputs=3, outputs=3),
    Op("Concat", X, UNIT, Op("Slice", X, [0], [0]), axis=0),
    Op("Pad", X, [1, -1, 0, 2]),
    Op("Pad", X, [1, 2], 1.5, [-1]),
    *(Op("Pad", X, [2, 1, 0, 3], mode=mode) for mode in ("reflect", "edge", "wrap")),
    Op("SequenceAt", Op("SplitToSequence", X, 3, axis=1), -1),
    Op("SequenceLength", Op("SplitToSequence", X, keepdims=0)),
    Op("ConcatFromSequence", Op("SequenceConstruct", X, UNIT), axis=1, new_axis=1),
    Op("SequenceAt", Op("SequenceInsert", Op("SequenceConstruct", X), UNIT, 0), 0),
    Op("SequenceAt", Op("SequenceErase", Op("SequenceConstruct", X, UNIT, ROW), -2), 1),
    Op("SequenceLength", Op("SequenceInsert", Op("SequenceEmpty"), X)),
    Op("OptionalGetElement", X),
    Op("OptionalHasElement", Op("Optional", X)),
    Op("OptionalHasElement", None),
    Op("CenterCropPad", CUBE, [6, 1], axes=[1, 2]),
    Op("ReverseSequence", CUBE, np.array([2, 3]), batch_axis=0, time_axis=1),
    Op("TensorScatter", CUBE, real(2, 2, 4), np.array([2, 0]), mode="circular"),
    Op("NonZero", [[0, 3], [1, 1]]),
    Op("Concat", np.zeros((3, 0), np.float32), X, axis=1),
    *(
        op
        for reduction in ("mul", "max", "min", "mean")
        for op in [
            Op("ScatterElements", X, _TARGETS, real(3, 7), axis=1, reduction=reduction),
            Op("ScatterND", N, np.array([[2], [0], [2], [2]]), integers(4, 4), reduction=reduction),
        ]
    ),
    Op("Gather", X, integers(2, 5, low=-3, high=3)),
    Op("Gather", CUBE, [[3, -1], [0, 2]], axis=2),
    Op("Gather", CUBE, -1, axis=1),
    Op("GatherElements", X, integers(3, 2, low=-4, high=4), axis=1),
    Op("GatherND", CUBE, integers(5, 2, low=-2, high=2)),
    Op("GatherND", CUBE, integers(2, 1, low=0, high=3), batch_dims=1),
    Op("ScatterElements", X, np.array([[3, 0], [1, -2]]), real(2, 2), axis=1),
    Op("ScatterND", X, np.array([[2], [0], [2]]), UNIT, reduction="add"),
    Op("Constant", value_floats=[1.5, 2.0]),
    Op("Constant", value_ints=[3, 5, 7]),
    Op("ConstantOfShape", [2, 3], value=helper.make_tensor("", TensorProto.INT32, [1], [7])),
    Op("Range", 10, 3, -3),
    Op("Range", 0.5, 2.0, 0.25),
    Op("OneHot", integers(5, low=-3, high=3), 3, [0.5, 2.0], axis=0),
    Op("EyeLike", X, k=1),
    Op("Trilu", CUBE, -1, upper=0),
]

_REDUCTIONS = "Sum Mean Prod Max Min SumSquare L1 L2 LogSum LogSumExp"
_SCALES = real(4), real(4)

REDUCTIONS = [
    *(Op(f"Reduce{kind}", np.abs(CUBE), [-1, 0]) for kind in _REDUCTIONS.split()),
    Op("ReduceSum", X, keepdims=0),
    Op("ReduceSum", X, noop_with_empty_axes=1),
    Op("CumSum", N, 1),
    Op("CumSum", X, 0, exclusive=1, reverse=1),
    Op("CumProd", real(2, 7), 1),
    Op("CumProd", N, 0, exclusive=1, reverse=1),
    Op("LogCumSumExp", real(5, 2) * 90),
    Op("LogCumSumExp", np.float32([-np.inf, -np.inf, 1, np.inf, np.inf, np.nan])),
    *_each("ReduceSum ReduceProd ReduceMax", np.zeros((2, 0), np.float32), [1]),
    Op("TopK", N.astype(np.uint64), [2], outputs=2),
    Op("ArgMax", N // 4, axis=1, select_last_index=1),
    Op("ArgMin", N // 4, keepdims=0),
    Op("TopK", CUBE, [2], axis=1, outputs=2),
    Op("TopK", N // 4, [3], largest=0, outputs=2),
    *_each("Softmax LogSoftmax Hardmax LpNormalization", CUBE, axis=1),
    Op("LayerNormalization", CUBE, X, UNIT, axis=1, outputs=3),
    Op("LayerNormalization", CUBE, ROW, axis=1),
    Op("RMSNormalization", CUBE, ROW, epsilon=0.1),
    Op("BatchNormalization", IMAGES, *_SCALES, ROW, POSITIVE[0]),
    Op("InstanceNormalization", IMAGES, *_SCALES),
    Op("GroupNormalization", IMAGES, *_SCALES, num_groups=2),
    Op("MeanVarianceNormalization", IMAGES),
    Op("LRN", real(4, 4, 2, 2), size=3, alpha=0.5),
    Op("SoftmaxCrossEntropyLoss", CUBE, LABELS, ignore_index=2, outputs=2),
    Op("SoftmaxCrossEntropyLoss", CUBE, LABELS, POSITIVE[:, 0]),
    Op("NegativeLogLikelihoodLoss", CUBE, LABELS, reduction="none"),
]

_QUERY, _KEY, _VALUE = real(2, 4, 3, 4), real(2, 2, 5, 4), real(2, 2, 5, 6)
_HEADS, _VISIBLE = (_QUERY, _KEY, _VALUE), np.arange(15).reshape(3, 5) > 6
_HALVE = parser.parse_graph(
    "halve (s) => (t) { two = Constant <value_float = 2.0> () t = Div (s, two) }"
)
_TOKENS = real(2, 3, 4), real(2, 3, 4) / 2, real(2, 3, 6)
_LINEAR, _GROUPED = {"q_num_heads": 2, "kv_num_heads": 2, "outputs": 3}, {"kv_num_heads": 1}
_WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}


def _recurrent(kind, gates, ways, *more, **attributes):
    weights = real(ways, gates * 2, 4), real(ways, gates * 2, 2), real(ways, gates * 4)
    return Op(kind, CUBE, *weights, *more, hidden_size=2, **attributes)


MATMULS = [
    Op("MatMul", real(2, 1, 3, 4), real(5, 4, 2)),
    Op("MatMul", ROW, real(2, 4, 3)),
    Op("Gemm", X, real(5, 3), real(5), transA=1, transB=1, alpha=0.5, beta=2.0),
    Op("Einsum", CUBE, X, ROW, equation="...ij,kj,j->...ki"),
    Op("Einsum", real(3, 3, 2), equation="iij"),
    Op("Attention", _QUERY, _KEY, _VALUE, real(3, 5), scale=0.3),
    Op("Attention", _QUERY, _KEY, _VALUE, np.arange(15).reshape(3, 5) % 3 > 0),
    Op("Attention", CUBE, real(2, 3, 2), real(2, 3, 2), q_num_heads=2, kv_num_heads=1, is_causal=1),
    *(
        Op("Attention", *_HEADS, _VISIBLE, softcap=0.7, qk_matmul_output_mode=mode, outputs=4)
        for mode in (1, 2, 3)
    ),
    Op("Attention", *_HEADS, outputs=4),
    Op("Attention", *_HEADS, None, None, None, np.array([2, 5]), is_causal=1),
    Op("FlexAttention", *_HEADS, score_mod=_HALVE, domain="ai.onnx.preview"),
    Op("LinearAttention", *_TOKENS, real(2, 2, 2, 3), -np.abs(CUBE), real(2, 3, 1), **_LINEAR),
    Op("LinearAttention", CUBE, real(2, 3, 2), CUBE, update_rule="linear", **_LINEAR | _GROUPED),
    Op("CausalConvWithState", CUBE, real(3, 1, 3), real(3), real(2, 3, 4), dilation=2, outputs=2),
    Op("CausalConvWithState", CUBE, real(3, 1, 2), activation="silu", outputs=2),
    Op("GroupedMatMul", X, real(3, 4, 5), integers(3, 2, low=0, high=3), real(3, 5)),
    Op("Gemm", CUBE, real(3, 5), real(5), transA=1),
    Op("RotaryEmbedding", _QUERY, real(5, 2), real(5, 2), integers(2, 3, low=0, high=5)),
    Op("RotaryEmbedding", _QUERY, real(2, 3, 2), real(2, 3, 2), interleaved=1),
    _recurrent("RNN", 1, 1, outputs=2),
    _recurrent("GRU", 3, 1, None, real(1, 3, 2), outputs=2, linear_before_reset=1),
    _recurrent("GRU", 3, 1, outputs=2, layout=1),
    _recurrent("LSTM", 4, 1, None, real(1, 3, 2), real(1, 3, 2), outputs=2),
    _recurrent("LSTM", 4, 1, None, None, real(1, 3, 2), real(1, 6), outputs=2),
    Op("Conv", IMAGES, real(6, 2, 3, 2), real(6), group=2, strides=[2, 1], pads=[1, 0, 0, 2]),
    Op("Conv", CUBE, real(2, 3, 2), dilations=[2], auto_pad="SAME_LOWER"),
    Op(
        "ConvTranspose",
        IMAGES,
        real(4, 3, 3, 2),
        pads=[1, 0, 0, 1],
        output_padding=[1, 0],
        **_WINDOW,
    ),
    Op("MaxPool", IMAGES, pads=[1, 0, 1, 1], ceil_mode=1, **_WINDOW),
    Op("AveragePool", IMAGES, pads=[1, 1, 1, 1], **_WINDOW),
    Op("AveragePool", IMAGES, pads=[1, 1, 1, 1], count_include_pad=1, **_WINDOW),
    *_each("GlobalMaxPool GlobalAveragePool", IMAGES),
    Op("Resize", IMAGES, None, [1.0, 1.0, 2.0, 0.5]),
    Op("Resize", X, None, None, [5, 3], mode="linear"),
    Op(
        "Resize",
        X,
        None,
        None,
        [7],
        axes=[1],
        mode="cubic",
        coordinate_transformation_mode="align_corners",
    ),
]

_GRID, _BOXES = real(2, 3, 4, 2), np.float32([[0.5, 1, 4, 3.5], [-2, 0, 5.5, 4], [2, 2, 2.2, 3]])

IMAGING = [
    *(
        Op("GridSample", IMAGES, _GRID, mode=mode, padding_mode=padding, align_corners=aligns)
        for mode, padding, aligns in [
            ("linear", "zeros", 0),
            ("linear", "reflection", 0),
            ("nearest", "border", 1),
            ("cubic", "zeros", 1),
        ]
    ),
    Op("GridSample", real(1, 2, 3, 2, 4), real(1, 2, 2, 3, 3) / 2),
    Op("AffineGrid", real(2, 2, 3), [2, 1, 3, 4]),
    Op("AffineGrid", CUBE, [2, 1, 2, 3, 2], align_corners=1),
    Op("RoiAlign", IMAGES, _BOXES, np.array([1, 0, 1]), output_height=2, output_width=3),
    Op("RoiAlign", IMAGES, _BOXES, np.array([1, 0, 1]), sampling_ratio=2, mode="max"),
    Op(
        "DeformConv",
        IMAGES,
        real(2, 2, 3, 2),
        real(2, 24, 2, 3),
        real(2),
        real(2, 12, 2, 3),
        group=2,
        offset_group=2,
        **_WINDOW,
    ),
    Op("Col2Im", real(2, 12, 9), [4, 6], [3, 2], strides=[1, 2], pads=[1, 0, 0, 0]),
    Op("MaxPool", IMAGES, pads=[1, 0, 1, 1], outputs=2, **_WINDOW),
    Op("MaxPool", real(1, 1, 5, 6), storage_order=1, outputs=2, **_WINDOW),
    Op("MaxPool", integers(1, 2, 5, 6, low=0, high=255).astype(np.uint8), **_WINDOW),
    Op("MaxUnpool", real(2, 1, 2), np.array([[[1, 2]], [[4, 7]]]), kernel_shape=[2], strides=[2]),
    Op("LpPool", IMAGES, p=3, **_WINDOW),
    Op("GlobalLpPool", IMAGES),
    *(
        Op("Resize", real(9, 7), None, None, [4, 2], mode=mode, antialias=1)
        for mode in ("linear", "cubic")
    ),
    Op("Resize", X, None, None, [7, 6], keep_aspect_ratio_policy="not_larger"),
    Op(
        "Resize",
        X,
        [0.2, -0.3, 0.9, 0.8],
        None,
        [3, 5],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    ),
]

SIGNALS = [
    Op("DFT", real(2, 5, 1)),
    Op("DFT", real(5, 3, 2), 6, 0, inverse=1),
    Op("DFT", real(2, 7, 1), 6, onesided=1),
    Op("DFT", real(2, 4, 2), onesided=1, inverse=1),
    Op("STFT", real(2, 15, 1), 3, real(6), 6),
    *_each("HannWindow HammingWindow BlackmanWindow", 7),
    Op("HannWindow", 7, periodic=0),
    Op("MelWeightMatrix", 6, 64, 8000, 20.0, 3800.0),
]

_BYTES, _SIGNED = integers(3, 4, low=0, high=256).astype(np.uint8), (N * 14).astype(np.int8)
_STEP, _ORIGIN = np.array(0.02, np.float32), np.array(100, np.uint8)
_PIXELS, _FILTER = (
    integers(*s, low=0, high=256).astype(np.uint8) for s in [(1, 2, 4, 4), (3, 2, 2, 2)]
)
_SPREAD = np.float32([0, -0.0, 1e-4, 0.013, -0.3, 1.0625, 2.5, -5.1, 239, 465, 6e4, np.inf])


def _through(x, kind, **attributes):
    return Op("Cast", Op("Cast", x, to=kind, **attributes), to=TensorProto.FLOAT)


def _faked(kind, *scale, **attributes):
    quantized = Op("QuantizeLinear", X * 9, *scale, output_dtype=kind, **attributes)
    return Op("DequantizeLinear", quantized, *scale, **attributes)


QUANTIZATION = [
    Op("QuantizeLinear", X * 3, _STEP, _ORIGIN),
    Op("QuantizeLinear", X, POSITIVE[0] / 500, _SIGNED[0]),
    Op("DequantizeLinear", _BYTES, POSITIVE[:, 0], _BYTES[:, 1], axis=0),
    Op("DequantizeLinear", _SIGNED, POSITIVE[:, :2], block_size=3),
    Op("DynamicQuantizeLinear", X, outputs=3),
    *(_faked(kind, POSITIVE[0] / 4) for kind in (TensorProto.INT4, TensorProto.FLOAT8E4M3FN)),
    *(_through(_SPREAD, kind, saturate=on) for kind in range(17, 21) for on in (0, 1)),
    *(_through(_SPREAD, kind) for kind in (23, 27, 28)),
    *(_through(np.abs(_SPREAD[2:-1]), 24, round_mode=mode) for mode in ("up", "down", "nearest")),
    *(_through(N, kind) for kind in (21, 22, 25, 26)),
    Op("MatMulInteger", _BYTES, _SIGNED.T.copy(), _ORIGIN),
    Op("ConvInteger", _PIXELS, _FILTER, _ORIGIN, pads=[1, 0, 0, 1]),
    Op("QLinearMatMul", _BYTES, _STEP, _ORIGIN, _BYTES.T.copy(), _STEP, _ORIGIN, 0.11, _ORIGIN),
    Op("QLinearConv", _PIXELS, _STEP, _ORIGIN, _FILTER, POSITIVE[:, 0], _ORIGIN, 13.0, _ORIGIN),
]

_SUM = parser.parse_graph(
    "sum (total, x) => (next, seen) { next = Add (total, x) seen = Neg (next) }"
)
_COUNT_TO_THREE = parser.parse_graph("""count (trip, on, x) => (goes_on, next, seen) {
    two = Constant <value_int = 2> ()
    goes_on = Less (trip, two)
    next = Mul (x, x)
    seen = Identity (x)
}""")
_ONE, _TWO = (
    parser.parse_graph(f"g () => (y) {{ y = Constant <value_int = {n}> () }}") for n in (1, 2)
)

CONTROL = [
    Op("If", False, then_branch=_ONE, else_branch=_TWO),
    *(Op("Loop", trips, True, real(1, 4), body=_COUNT_TO_THREE) for trips in (2, 9)),
    Op("Scan", ROW, X, body=_SUM, num_scan_inputs=1, outputs=2),
    Op(
        "ConcatFromSequence",
        Op(
            "SequenceMap",
            Op("SequenceConstruct", X, UNIT),
            ROW,
            body=parser.parse_graph("g (x, y) => (z) { z = Mul (x, y) }"),
        ),
        axis=0,
    ),
]

# The forms that later opsets changed.
OPSET_9 = [
    Op("Slice", CUBE, starts=[1, -3], ends=[9, -1], axes=[1, 2], opset=9),
    Op("Pad", X, pads=[1, 0, 0, 2], value=1.5, opset=9),
    Op("Clip", X, min=-0.5, max=1.0, opset=9),
    Op("TopK", X, k=2, outputs=2, opset=9),
    Op("Split", X, split=[1, 3], axis=1, outputs=2, opset=9),
    Op("Squeeze", real(1, 3, 1), axes=[2], opset=9),
    Op("Unsqueeze", X, axes=[0, 2], opset=9),
    Op("ReduceSum", CUBE, axes=[1], opset=9),
    Op("Upsample", IMAGES, [1.0, 1.0, 2.0, 3.0], opset=9),
    Op("Dropout", X, ratio=0.3, opset=9),
]

OPSET_13 = [
    Op("ReduceMean", CUBE, axes=[0, 2], opset=13),
    Op("ReduceMax", CUBE, keepdims=0, opset=13),
    Op("Split", X, axis=1, outputs=2, opset=13),
]


def _ones(shape):
    return Op("ConstantOfShape", shape, value=helper.make_tensor("", TensorProto.FLOAT, [1], [1]))


_SHAPE = Op("Shape", IMAGES)

# Each result has the shape that the arithmetic gives.
SHAPES = [
    _ones(Op("Mod", Op("Neg", _SHAPE), 7)),
    _ones(Op("Div", Op("Add", Op("Mul", _SHAPE, _SHAPE), 3), 7)),
    _ones(Op("Cast", Op("Ceil", Op("Sqrt", Op("CastLike", _SHAPE, 0.0))), to=TensorProto.INT64)),
    _ones(Op("Where", Op("Equal", _SHAPE, 4), 1, Op("Min", _SHAPE, 3))),
    _ones(Op("Concat", Op("Slice", _SHAPE, [-1], [0], [0], [-2]), [2], axis=0)),
    _ones(Op("Unsqueeze", Op("Gather", _SHAPE, 2), [0])),
    _ones(Op("ReduceProd", Op("Slice", _SHAPE, [1], [4]))),
    _ones(Op("Cast", Op("Cosh", Op("Cast", Op("Slice", _SHAPE, [0], [1]), to=1)), to=7)),
    _ones(Op("ReduceMax", Op("Transpose", Op("Reshape", _SHAPE, [2, 2])), [1], keepdims=0)),
    _ones(Op("CumSum", Op("Range", 1, Op("Size", ROW), 1), 0)),
    _ones(Op("Pad", Op("Shape", ROW), [1, 1], 2)),
    Op("Reshape", real(1), Op("Shape", Op("Squeeze", real(1)))),
]

GROUPS = {
    group: {f"{op.kind}_{number}": op for number, op in enumerate(ops)}
    for group, ops in {
        "elementwise": ELEMENTWISE,
        "movement": MOVEMENT,
        "reductions": REDUCTIONS,
        "matmuls": MATMULS,
        "imaging": IMAGING,
        "signals": SIGNALS,
        "quantization": QUANTIZATION,
        "control": CONTROL,
        "opset_9": OPSET_9,
        "opset_13": OPSET_13,
        "shapes": SHAPES,
    }.items()
}


def _flat_softmax(x):
    powers = np.exp(x.reshape(len(x), -1))
    return (powers / powers.sum(1, keepdims=True)).reshape(x.shape)


_RAMP = np.float32([[1, 2, 3, 4]])

# The reference evaluator lacks these forms, or reads them as their later ones.
WITH_RESULTS = [
    (Op("Softmax", CUBE, opset=12), _flat_softmax(CUBE)),
    (Op("LogSoftmax", CUBE, opset=9), np.log(_flat_softmax(CUBE))),
    (Op("Hardmax", CUBE, opset=11), CUBE.max((1, 2), keepdims=True) == CUBE),
    (Op("Scatter", _RAMP, [[3, 1]], [[7.0, 8.0]], axis=1, opset=9), [[1, 8, 3, 7]]),
    (Op("OneHot", [1, -1], 2, [0.0, 1.0], opset=9), [[0, 1], [0, 0]]),
    (Op("Upsample", _RAMP, [1.0, 1.5], mode="linear", opset=9), [[1, 5 / 3, 7 / 3, 3, 11 / 3, 4]]),
    (Op("Resize", _RAMP, [1.0, 0.6], opset=10), [[1, 3]]),
    (Op("Resize", _RAMP, [1.0, 1.5], opset=10), [[1, 1, 2, 3, 3, 4]]),
    (
        Op("Scan", [0.0], _RAMP, body=_SUM, num_scan_inputs=1, scan_input_axes=[1], opset=9),
        [10],
    ),
]

# Functions, their attributes, a branch and a symbolic dimension.
STRUCTURED = """
    model (float[batch, 4] x) => (float[batch, 4] y) {
        scaled = own.leak <slope = 0.5> (x)
        batch_size = Shape <end = 1> (x)
        two = Constant <value_int = 2> ()
        many = Greater (batch_size, two)
        y = If (many) <then_branch = wide () => (float[batch, 4] a) { a = own.leak (scaled) },
                       else_branch = slim () => (float[batch, 4] b) { b = Mul (scaled, w) }>
    }
    <domain: "own", opset_import: ["": 20]>
    leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }
"""


def write_seeds(folder):
    models = {
        f"{group}-{name}": build({"y": op})[0]
        for group, ops in GROUPS.items()
        for name, op in ops.items()
    }
    models |= {f"old-{n}": build({"y": op})[0] for n, (op, _) in enumerate(WITH_RESULTS)}
    models["structured"], models["external"] = parse(STRUCTURED, w=ROW), parse(STRUCTURED, w=ROW)
    tensor = models["external"].graph.initializer[0]
    external_data_helper.set_external_data(tensor, "weights.bin", offset=16, length=16)
    tensor.ClearField("raw_data")
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
