#include "Keys.h"

#include "autopar/Pipeline/Schedule.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <set>

namespace autopar {

// A stage's program lists each of its tasks, and each chunk is compiled on its own.
static constexpr int64_t maxPassesPerStage = 4096;
static constexpr int64_t maxChunks = 1024;

static Axis requireAxis(const std::string &key, const Mesh &mesh, AxisRole role, const char *name) {
  if (std::optional<Axis> axis = mesh.findAxis(role))
    return *axis;
  throw Error(quote(key) + " needs a " + quote(name) + " axis, but " +
              (mesh.getNumAxes() == 0 ? "the strategy has no 'mesh'"
                                      : "mesh " + quote(mesh.str()) + " has none"));
}

static void completeChunks(proto::Pipeline &pipeline, ScheduleKind kind) {
  int64_t usual = kind == ScheduleKind::Interleaved || kind == ScheduleKind::ZbV ? 2 : 1;
  int64_t chunks =
      checkCount("pipeline.chunks", pipeline.has_chunks() ? pipeline.chunks() : usual, 1);
  if (kind == ScheduleKind::Interleaved && chunks < 2)
    throw Error("schedule 'interleaved' needs 'pipeline.chunks' of 2 or more; with one chunk on "
                "each stage, use '1f1b'");
  if (kind != ScheduleKind::Interleaved && chunks != usual)
    throw Error("schedule " + quote(pipeline.schedule()) + " needs 'pipeline.chunks' of " +
                std::to_string(usual) + ", not " + std::to_string(chunks) +
                "; leave the key out, or use " + (chunks == 1 ? "'zb-h1'" : "'interleaved'"));
  pipeline.set_chunks(chunks);
}

static void completeCuts(proto::Pipeline &pipeline) {
  checkNames("pipeline.cuts", pipeline.cuts());
  std::set<std::string> seen;
  for (std::string &cut : *pipeline.mutable_cuts()) {
    cut = std::string(trim(cut));
    if (!seen.insert(cut).second)
      throw Error("'pipeline.cuts' names " + quote(cut) + " twice, but a module starts one chunk");
  }
}

static void checkSizes(const proto::Pipeline &pipeline, int64_t stages, int64_t microBatches) {
  std::string chunks = std::to_string(pipeline.chunks());
  int64_t total = stages * pipeline.chunks();
  if (total > maxChunks)
    throw Error("the stages times 'pipeline.chunks' must be at most " + std::to_string(maxChunks) +
                ", not " + std::to_string(stages) + " x " + chunks);
  if (microBatches * pipeline.chunks() > maxPassesPerStage)
    throw Error("in a pipeline, 'micro_batches' times 'pipeline.chunks' must be at most " +
                std::to_string(maxPassesPerStage) + ", not " + std::to_string(microBatches) +
                " x " + chunks + "; use 'gradient_merge' for a larger batch");
  if (!pipeline.cuts().empty() && pipeline.cuts_size() != total - 1)
    throw Error("'pipeline.cuts' needs " + std::to_string(total - 1) +
                (total == 2 ? " name" : " names") + ", not " +
                std::to_string(pipeline.cuts_size()) + ": " + std::to_string(stages) +
                " stages hold " + std::to_string(total) +
                " chunks, and a cut starts each but the first; leave it out to balance by cost");
}

void completePipeline(proto::Strategy &strategy, const Mesh &mesh) {
  int64_t stages = requireAxis("pipeline", mesh, AxisRole::Pipeline, "pp").size;
  proto::Pipeline &pipeline = *strategy.mutable_pipeline();
  ScheduleKind kind = parseScheduleKind(pipeline.schedule().empty() ? "1f1b" : pipeline.schedule());
  pipeline.set_schedule(std::string(getName(kind)));
  completeChunks(pipeline, kind);
  completeCuts(pipeline);
  if (stages > 1)
    checkSizes(pipeline, stages, strategy.micro_batches());
}

void checkSequenceParallel(const Mesh &mesh) {
  requireAxis("sequence_parallel", mesh, AxisRole::Tensor, "tp");
}

void checkContextParallel(const Mesh &mesh) {
  requireAxis("context_parallel", mesh, AxisRole::Context, "sep");
}

} // namespace autopar
