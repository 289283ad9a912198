#include "LegacyNames.h"

namespace autopar::paddle {

/// Each line reads "legacy name: PIR's name, OLD=new ... > output slots". An op without a line
/// keeps its name. A word that nothing renames is taken in lower case.
constexpr StringRef legacyOps = R"(
affine_grid: affine_grid, Theta=x OutputShape=output_shape
arg_max: argmax,
arg_min: argmin,
argsort: argsort, > Out Indices
addmm: addmm, Input=input
atan2: atan2, X1=x X2=y
batch_norm: batch_norm, MomentumTensor=momentum > Y
bicubic_interp_v2: bicubic_interp, Scale=scale_tensor
bilinear_interp_v2: bilinear_interp, Scale=scale_tensor
bilinear_tensor_product: bilinear,
brelu: hardtanh,
conditional_block: conditional_block, Input=captured > None
diag_v2: diag,
dropout: dropout, dropout_prob=p dropout_implementation=mode Seed=seed_tensor
einsum: einsum, Operands=x
elementwise_add: add,
elementwise_div: divide,
elementwise_floordiv: floor_divide,
elementwise_fmax: fmax,
elementwise_fmin: fmin,
elementwise_max: maximum,
elementwise_min: minimum,
elementwise_mod: remainder,
elementwise_mul: multiply,
elementwise_sub: subtract,
expand_as_v2: expand_as,
expand_v2: expand, expand_shapes_tensor=shape
fill_any_like: full_like,
fill_constant: full, ValueTensor=value
fill_constant_batch_size_like: full_batch_size_like,
fill_zeros_like: zeros_like,
flatten_contiguous_range: flatten,
frobenius_norm: frobenius_norm, dim=axis
fused_bias_residual_layernorm: fused_bias_residual_layernorm, bias=input_bias norm_weight=scale norm_bias=bias > out residual_out
fused_rotary_position_embedding: fused_rotary_position_embedding, > out_q out_k out_v
gaussian_random: gaussian,
grid_sampler: grid_sample,
hard_shrink: hardshrink,
hard_sigmoid: hardsigmoid,
hard_swish: hardswish,
huber_loss: huber_loss, Y=label
increment: increment, step=value
index_add: index_add, AddValue=updates
index_select: index_select, dim=axis
isfinite_v2: isfinite,
isinf_v2: isinf,
isnan_v2: isnan,
kldiv_loss: kldiv_loss, Target=label
label_smooth: label_smooth, PriorDist=prior_dist
leaky_relu: leaky_relu, alpha=negative_slope
linear_interp_v2: linear_interp, Scale=scale_tensor
linspace: linspace, Num=number
lod_array_length: array_length,
log_loss: log_loss, Predicted=x Labels=label
lookup_table_v2: embedding, Ids=x W=weight is_sparse=sparse
matmul_v2: matmul, trans_x=transpose_x trans_y=transpose_y
max_pool2d_with_index: max_pool2d_with_index, > Out Mask
max_pool3d_with_index: max_pool3d_with_index, > Out Mask
mean: mean_all,
mish: mish, threshold=lambda
mv: mv, Vec=y
nearest_interp_v2: nearest_interp, Scale=scale_tensor
one_hot_v2: one_hot, depth=num_classes depth_tensor=num_classes
pad3d: pad3d, value=pad_value
pow: pow, factor=y FactorTensor=y
put_along_axis: put_along_axis, Value=values
range: arange,
read_from_array: array_read, X=array
reduce_all: all, dim=axis
reduce_amax: amax, dim=axis
reduce_amin: amin, dim=axis
reduce_any: any, dim=axis
reduce_max: max, dim=axis
reduce_mean: mean, dim=axis
reduce_min: min, dim=axis
reduce_prod: prod, dim=axis
reduce_sum: sum, dim=axis
repeat_interleave: repeat_interleave, dim=axis RepeatsTensor=repeats
reshape2: reshape,
rms_norm: fused_rms_norm_quant, bias=input_bias norm_weight=scale norm_bias=bias > out residual_out
rnn: rnn, PreState=pre_state WeightList=weight_list SequenceLength=sequence_length > Out None State
roll: roll, ShiftsTensor=shifts
scale: scale, ScaleTensor=scale
scatter: scatter, Ids=index
sequence_mask: sequence_mask, maxlen=max_len MaxLenTensor=max_len
set_value: set_value, ValueTensor=tensor StepsTensorList=steps
size: numel,
softmax_with_cross_entropy: cross_entropy_with_softmax, Logits=x > Softmax Loss
softshrink: softshrink, lambda=threshold
split: split, SectionsTensorList=sections
squeeze2: squeeze, axes=axis
strided_slice: strided_slice, StridesTensor=strides StridesTensorList=strides
sum: add_n,
sync_batch_norm: sync_batch_norm, > Y
tensor_array_to_tensor: array_to_tensor,
tile: tile, RepeatTimes=repeat_times repeat_times_tensor=repeat_times
top_k_v2: topk, > Out Indices
transpose2: transpose, axis=perm
trilinear_interp_v2: trilinear_interp, Scale=scale_tensor
uniform_random: uniform, MinTensor=min MaxTensor=max
unpool: unpool, paddings=padding
unsqueeze2: unsqueeze, axes=axis AxesTensor=axis AxesTensorList=axis
while: while, Condition=cond X=captured > None
write_to_array: array_write,
)";

constexpr StringRef commonRenamings =
    "Input=x AxisTensor=axis AxisTensorList=axis ShapeTensor=shape ShapeTensorList=shape "
    "StartsTensor=starts StartsTensorList=starts EndsTensor=ends EndsTensorList=ends "
    "OutSize=out_size SizeTensor=size_tensor data_layout=data_format ksize=kernel_size "
    "out_dtype=dtype bool_values=values fp16_values=values fp32_values=values fp64_values=values "
    "int32_values=values int64_values=values";

Translation::Translation(StringRef legacyName) : name(legacyName) {
  static const llvm::StringMap<StringRef> lines = [] {
    llvm::StringMap<StringRef> table;
    for (StringRef line : llvm::split(legacyOps.trim(), '\n'))
      table.insert(line.split(": "));
    return table;
  }();
  if (StringRef line = lines.lookup(legacyName); !line.empty()) {
    std::tie(name, line) = line.split(',');
    std::tie(renamings, results) = line.split('>');
  }
}

std::string Translation::rename(StringRef word) const {
  for (StringRef list : {renamings, commonRenamings})
    for (StringRef pair : llvm::split(list, ' '))
      if (pair.consume_front(word) && pair.consume_front("="))
        return pair.str();
  return word.lower();
}

SmallVector<StringRef> Translation::getResults() const {
  SmallVector<StringRef> slots;
  llvm::SplitString(results, slots);
  return slots;
}

} // namespace autopar::paddle
