// The routine "fused_attention". Each distinct call is planned once, and is used only if cuDNN then
// passes a trial. Preparing it throws an Error that says why not.

#include "AttentionGraph.h"
#include "Runtime/Device/Routine.h"
#include "Trial.h"

namespace autopar::cudnn {
namespace {

struct AttentionGraphs {
  /// Throws Error if there is no cuDNN.
  explicit AttentionGraphs(const cuda::Gpu &gpu) : handle(library.start(gpu)) {}

  /// A graph, or why there is none.
  struct Outcome {
    std::unique_ptr<Graph> graph;
    std::string refusal;
  };

  Library library;
  std::shared_ptr<cudnnContext> handle;
  /// By the call without its addresses.
  std::map<std::string, Outcome> outcomes;
};

std::string getKey(proto::LibraryCall call) {
  for (auto *operands : {call.mutable_inputs(), call.mutable_outputs()})
    for (proto::LibraryCall::Operand &operand : *operands)
      operand.mutable_view()->clear_buffer();
  call.mutable_workspace()->clear_offset();
  return call.SerializeAsString();
}

std::function<void()> prepareAttention(const proto::LibraryCall &call, const Bindings &bindings,
                                       cuda::GpuContext &context) {
  FusedAttentionCall op(call);
  Addresses addresses{};
  for (size_t operand = 0; operand < addresses.size(); ++operand) {
    if (const proto::Buffer *buffer = op.tensors[operand].buffer) {
      requireOfCall(call, buffer->offset() % Graph::alignment == 0,
                    "operands that start at multiples of 16 bytes");
      addresses[operand] = bindings.getAddress(*buffer);
    }
  }
  auto &cache = context.get<AttentionGraphs>();
  cudnnHandle_t handle = cache.handle.get();
  void *workspace = bindings.getAddress(call.workspace());
  auto [known, isNew] = cache.outcomes.try_emplace(getKey(call));
  AttentionGraphs::Outcome &outcome = known->second;
  try {
    if (isNew) {
      auto graph = std::make_unique<Graph>(cache.library);
      addAttention(*graph, op);
      graph->plan(handle, call.workspace().bytes());
      runTrial(context, op, addresses,
               [&](const Addresses &own) { graph->enqueue(handle, own, workspace); });
      outcome.graph = std::move(graph);
    }
  } catch (const Error &error) {
    outcome.refusal = error.what();
  }
  if (!outcome.graph)
    throw Error(outcome.refusal);
  return [&graph = *outcome.graph, handle, addresses, workspace] {
    graph.enqueue(handle, addresses, workspace);
  };
}

const Routine<cuda::GpuContext> attentionRoutine(FusedAttentionCall::routine, prepareAttention);

} // namespace
} // namespace autopar::cudnn
