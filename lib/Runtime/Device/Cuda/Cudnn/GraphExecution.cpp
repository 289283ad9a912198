#include "Graph.h"

#include "autopar/Support/Error.h"

#include <algorithm>

namespace autopar::cudnn {

std::vector<const Descriptor *> Graph::suggest(const Descriptor &graph, cudnnBackendHeurMode_t mode,
                                               const Descriptor *device) {
  Descriptor &heuristic = make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                              .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                              .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (device != nullptr)
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *device);
  heuristic.finalize("to suggest an engine");

  // cuDNN fills descriptors that the caller made, and may fill fewer than it announced.
  int64_t count =
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<const Descriptor *> engines;
  std::vector<cudnnBackendDescriptor_t> raw;
  for (int64_t i = 0; i < count; ++i) {
    engines.push_back(&make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    raw.push_back(engines.back()->getRaw());
  }
  if (count > 0)
    engines.resize(
        std::min(count, heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                      count, raw.data())));
  return engines;
}

Graph::Notes Graph::getNotes(const Descriptor &configuration) const {
  Descriptor engine(library, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.getRaw();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &raw);
  Notes notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                          std::ssize(notes), notes.data()));
  return notes;
}

std::vector<Graph::Engine> Graph::findEngines(cudnnHandle_t handle, const Descriptor *device) {
  Descriptor &graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                          .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                               operations.size(), operations.data());
  if (handle != nullptr)
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  graph.finalize("the graph");

  std::string refusal = "cuDNN has no engine for it";
  std::vector<Engine> engines;
  for (cudnnBackendHeurMode_t mode : heuristics) {
    try {
      for (const Descriptor *configuration : suggest(graph, mode, device)) {
        Notes notes = getNotes(*configuration);
        if (std::ranges::find_first_of(notes, refusedNotes) == notes.end())
          engines.push_back({configuration, std::move(notes)});
        else
          refusal = "cuDNN's engine would round its operands, or give results that do not repeat";
      }
    } catch (const Error &error) {
      refusal = error.what();
    }
  }
  if (engines.empty())
    throw Error(refusal);
  return engines;
}

void Graph::plan(cudnnHandle_t handle, int64_t workspaceBytes) {
  workspaceBytes -= reservedBytes;
  std::string firstRefusal;
  for (const Engine &engine : findEngines(handle)) {
    try {
      Descriptor &candidate =
          make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, *engine.configuration)
              .finalize("the plan");
      int64_t needed = 0;
      candidate.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &needed);
      if (needed > workspaceBytes)
        throw Error("cuDNN needs " + std::to_string(needed - workspaceBytes) +
                    " bytes more than the workspace has");
      chosen = &candidate;
      return;
    } catch (const Error &error) {
      if (firstRefusal.empty())
        firstRefusal = error.what();
    }
  }
  throw Error(firstRefusal);
}

void Graph::enqueue(cudnnHandle_t handle, std::span<void *const> addresses, void *workspace) const {
  std::vector<int64_t> ids = memoryIds;
  std::vector<const void *> pointers;
  for (int64_t id : memoryIds)
    pointers.push_back(addresses[id - 1]);
  // The call reads these on the host, so a captured graph holds their values.
  for (size_t i = 0; i < constants.size(); ++i) {
    ids.push_back(constantIds[i]);
    pointers.push_back(&constants[i]);
  }
  for (size_t i = 0; i < reservedIds.size(); ++i) {
    ids.push_back(reservedIds[i]);
    pointers.push_back(static_cast<char *>(workspace) + reservedOffsets[i]);
  }
  void *rest = static_cast<char *>(workspace) + reservedBytes;
  Descriptor pack(library, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, rest)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.size(),
           pointers.data())
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids.size(), ids.data())
      .finalize("the addresses");
  library.check(library.execute(handle, chosen->getRaw(), pack.getRaw()), "to run the plan");
}

} // namespace autopar::cudnn
