#include "FusedAttention.h"

#include "AttentionGraph.h"
#include "Trial.h"
#include "autopar/Support/Error.h"

#include <iostream>

namespace autopar::cudnn {
namespace {

std::array<const proto::View *, OperandCount> getViews(const proto::Attention &attention) {
  return {&attention.query(),          &attention.key(),          &attention.value(),
          &attention.output(),         /*LogSumExp=*/nullptr,     &attention.output_gradient(),
          &attention.query_gradient(), &attention.key_gradient(), &attention.value_gradient()};
}

/// Nothing if the attention is not of cuDNN's kind.
std::optional<AttentionShape> findShape(const proto::Attention &attention) {
  if (attention.pattern() == proto::Attention::OTHER || attention.has_bias() ||
      (attention.dtype() != proto::BF16 && attention.dtype() != proto::F16))
    return std::nullopt;
  AttentionShape shape = {attention.dtype() == proto::F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16,
                          attention.pattern() == proto::Attention::CAUSAL,
                          attention.has_output_gradient(),
                          static_cast<float>(attention.scale()),
                          attention.batch(),
                          attention.heads(),
                          attention.queries(),
                          attention.keys(),
                          attention.key_width(),
                          attention.value_width()};
  for (int operand = 0; operand < shape.getOperandCount(); ++operand) {
    Sizes sizes = shape.getShape(operand), &strides = shape.strides[operand];
    strides = getDenseStrides(sizes);
    // A view may give a dimension of size 1 any stride, and cuDNN may not.
    if (const proto::View *view = getViews(attention)[operand])
      for (int dim = 0; dim < std::min(4, view->strides_size()); ++dim)
        strides[dim] = sizes[dim] == 1 ? strides[dim] : view->strides(dim);
  }
  return shape;
}

/// Nothing if one is misaligned, or holds what a trial must not overwrite.
std::optional<Buffers> findBuffers(const proto::Attention &attention, const AttentionShape &shape,
                                   const Bindings &bindings) {
  Buffers buffers;
  for (int operand = 0; operand < shape.getOperandCount(); ++operand) {
    const proto::View *view = getViews(attention)[operand];
    const proto::Buffer &buffer = view != nullptr ? view->buffer() : attention.log_sum_exp();
    if (buffer.space() != proto::Buffer::SCRATCH || buffer.offset() % Graph::alignment != 0 ||
        buffer.bytes() == 0)
      return std::nullopt;
    buffers[operand] = {bindings.getAddress(buffer), static_cast<size_t>(buffer.bytes())};
  }
  return buffers;
}

} // namespace

struct FusedAttentions::State {
  const cuda::Gpu &gpu;
  cuda::HostCopies &copies;
  std::optional<Library> library;
  std::shared_ptr<cudnnContext> handle;
  /// Null for a shape that stays blockwise.
  std::vector<std::pair<AttentionShape, std::unique_ptr<AttentionGraph>>> graphs;

  /// Null if there is no cuDNN, or it does not take the shape.
  std::unique_ptr<AttentionGraph> makeGraph(const AttentionShape &shape, int64_t workspaceBytes) {
    try {
      if (!handle)
        handle = library.emplace().start(gpu);
      return std::make_unique<AttentionGraph>(library.value(), handle.get(), shape, workspaceBytes);
    } catch (const Error &error) {
      warn(shape, error.what());
      return nullptr;
    }
  }

  void warn(const AttentionShape &shape, const std::string &reason) const {
    std::cerr << "autopar: warning: on " + gpu.describe() + ", attention" +
                     (shape.isGradient ? "'s gradient" : "") + " over " +
                     std::to_string(shape.keys) +
                     " keys runs blockwise, which is slower: " + reason +
                     "; AUTOPAR_CUDNN=0 chooses that without a warning\n";
  }
};

FusedAttentions::FusedAttentions(const cuda::Gpu &gpu, cuda::HostCopies &copies)
    : state(std::make_unique<State>(gpu, copies)) {}

FusedAttentions::~FusedAttentions() = default;

FusedAttentions::Call FusedAttentions::choose(const proto::Attention &attention,
                                              const Bindings &bindings, Call blockwise) {
  std::optional<AttentionShape> shape = findShape(attention);
  if (!shape || !shape->isSupported())
    return blockwise;
  std::optional<Buffers> buffers = findBuffers(attention, *shape, bindings);
  if (!buffers)
    return blockwise;
  auto bind = [&](const AttentionGraph &graph) -> Call {
    std::array<void *, OperandCount> addresses{};
    std::ranges::transform(*buffers, addresses.begin(), &std::span<std::byte>::data);
    return [&graph, addresses, handle = state->handle.get(), workspace = bindings.workspace.get()] {
      graph.enqueue(handle, addresses, workspace);
    };
  };

  for (const auto &[known, graph] : state->graphs)
    if (known == *shape)
      return graph ? bind(*graph) : blockwise;
  std::unique_ptr<AttentionGraph> &graph =
      state->graphs.emplace_back(*shape, state->makeGraph(*shape, bindings.workspaceBytes)).second;
  if (!graph)
    return blockwise;
  std::string problem =
      compare(state->gpu, state->copies, *shape, *buffers, blockwise, bind(*graph));
  if (problem.empty())
    return bind(*graph);
  state->warn(*shape, problem);
  graph.reset();
  return blockwise;
}

} // namespace autopar::cudnn
