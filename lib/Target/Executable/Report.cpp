#include "Report.h"

#include "autopar/Analysis/Masks.h"
#include "autopar/Core/Executable.h"
#include "autopar/Dialect/Experts.h"
#include "autopar/Executable/Calls.h"
#include "autopar/Executable/LoadedExecutable.h"
#include "autopar/Sharding/Shard.h"
#include "llvm/ADT/StringSet.h"

namespace autopar {

static double countFlops(Block &block) {
  double flops = 0;
  for (Operation &op : block) {
    auto loop = dyn_cast<dist::RepeatOp>(op);
    if (auto matmul = dyn_cast<exec::FusedMatmulOp>(op)) {
      Work work = matmul.getWork();
      flops += 2 * work.m * work.n * work.k;
    }
    flops += loop ? static_cast<double>(loop.getCount()) * countFlops(*loop.getBody())
                  : ap::getFlops(&op);
  }
  return flops;
}

namespace {
class CollectiveLister {
public:
  CollectiveLister(dist::ProgramOp program, proto::ProgramReport &report, bool explains)
      : program(program), layouts(program), mesh(layouts.getMesh()), report(report),
        explains(explains) {}

  /// Lists the collectives of a block that runs `count` times a step, and of its followers.
  void list(Block &block, double count) {
    for (Operation &op : block) {
      if (auto loop = dyn_cast<dist::RepeatOp>(op))
        list(*loop.getBody(), count * static_cast<double>(loop.getCount()));
      else if (auto send = dyn_cast<dist::SendOp>(op))
        addLink(send, send.getSharding(), "send", send.getInput(), count);
      else if (auto receive = dyn_cast<dist::ReceiveOp>(op))
        addLink(receive, receive.getSharding(), "recv", receive, count);
      else if (auto start = dyn_cast<exec::StartOp>(op); start && start.isPacked())
        addCollective(llvm::to_vector(start.getCollectives()), count);
      else if (start)
        for (dist::RedistributionOp collective : start.getCollectives())
          addCollective(collective, count);
    }
    for (ap::ThenOp then : block.getOps<ap::ThenOp>())
      if (then.getShare() > 0)
        list(*ap::findEntry(program, then.getLabel()).getBody(), count * then.getShare());
  }

private:
  proto::CollectiveReport &add(Operation *op, StringRef kind, const Axes &axes, int64_t bytes,
                               StringRef reason, double count) {
    proto::CollectiveReport &own = *report.add_collectives();
    own.set_kind(kind.str());
    for (const Axis &axis : axes)
      if (!llvm::is_contained(own.axes(), mesh.getName(axis.index)))
        own.add_axes(mesh.getName(axis.index));
    own.set_bytes(bytes);
    own.set_count(count);
    own.set_communicator(dist::getNumber(op, dist::communicatorName).value_or(0));
    own.set_phase(stringifyPhase(getPhase(op)).str());
    own.set_module(toUtf8(getModulePath(op)));
    own.set_source(toUtf8(getSourceLine(op->getLoc())));
    own.set_reason(toUtf8(reason));
    return own;
  }

  /// A packed bucket is one collective, described by its last member.
  void addCollective(ArrayRef<dist::RedistributionOp> members, double count) {
    int64_t bytes = 0;
    for (Operation *member : members)
      bytes += std::max(bytesOf(member->getOperand(0)), bytesOf(member->getResult(0)));
    dist::RedistributionOp op = members.back();
    std::string reason = op.getReason().value_or("").str();
    if (members.size() > 1)
      reason = "a bucket of " + std::to_string(members.size()) + ", the last because " + reason;

    // Within a stage, an exchange is an all-to-all whose pieces differ in size.
    Step step = layouts.getStep(op);
    StringRef kind = getName(step.kind == StepKind::Exchange ? StepKind::AllToAll : step.kind);
    if (step.source.stages != step.target.stages)
      kind = step.source.isOnStage(static_cast<int>(report.stage())) ? "send" : "recv";
    proto::CollectiveReport &own = add(op, kind, layouts.getAxes(op), bytes, reason, count);
    if (explains) {
      own.set_from(step.source.str(mesh));
      own.set_to(step.target.str(mesh));
    }
  }

  /// A link between two chunks of one stage is a copy, and is left out.
  void addLink(Operation *op, dist::ShardingAttr ends, StringRef kind, Value value, double count) {
    if (ends.getOperands() != ends.getResults())
      add(op, kind, dist::getPipelineAxes(mesh), bytesOf(value),
          ("a chunk on another stage needs " + ends.getResults().front().getText()).str(), count);
  }

  dist::ProgramOp program;
  dist::Layouts layouts;
  const Mesh &mesh;
  proto::ProgramReport &report;
  bool explains;
};
} // namespace

/// Attention that runs several times in a step, as when it is recomputed, is listed once.
static void listAttention(ap::EntryOp step, proto::ProgramReport &report) {
  llvm::StringSet<> listed;
  step.walk([&](ap::AttentionOp op) {
    proto::AttentionReport own;
    own.set_module(toUtf8(getModulePath(op)));
    own.set_source(toUtf8(getSourceLine(op.getLoc())));
    own.set_kernel(op->hasAttr(exec::fusedName) ? "fused" : "blockwise");
    if (auto reason = op->getAttrOfType<StringAttr>(exec::reasonName))
      own.set_reason(toUtf8(reason));
    MaskTerms mask(op);
    std::map<MaskTerm::Kind, StringRef> kinds;
    for (const MaskTerm &term : mask.getTerms())
      kinds[term.kind] = term.getName();
    for (StringRef name : llvm::make_second_range(kinds))
      own.add_mask(name.str());
    if (listed.insert(own.SerializeAsString()).second)
      *report.add_attention() = std::move(own);
  });
}

/// The ops of one line of a module are listed together, with the sizes of the largest.
static void listExperts(ap::EntryOp step, proto::ProgramReport &report) {
  std::map<std::string, proto::ExpertsReport *> listed;
  step.walk([&](Operation *op) {
    if (!ExpertsParts::isExperts(op))
      return;
    ExpertsParts parts(op);
    proto::ExpertsReport *&own = listed[describe(op)];
    own = own != nullptr ? own : report.add_experts();
    auto loop = op->getParentOfType<dist::RepeatOp>();
    own->set_flops(own->flops() +
                   ap::getFlops(op) * static_cast<double>(loop ? loop.getCount() : 1));
    int64_t worst = parts.t * std::min(parts.k, parts.e);
    if (worst <= own->worst_rows())
      return;
    own->set_module(toUtf8(getModulePath(op)));
    own->set_source(toUtf8(getSourceLine(op->getLoc())));
    own->set_held(parts.e);
    own->set_total(parts.among);
    own->set_even_rows(std::llround(parts.getEvenRows()));
    own->set_worst_rows(worst);
    own->set_capacity(parts.capacity.value_or(0));
  });
}

/// Shortens `exec.usage` to a few hundred times. Each stretch is shown by its fullest time, so that
/// the peak stays.
static proto::MemoryReport reportUsage(ArrayRef<int64_t> series) {
  constexpr size_t mostTimes = 240, width = std::tuple_size_v<exec::Usage>;
  proto::MemoryReport report;
  // In the order of exec::Use.
  std::array lists{report.mutable_forward(), report.mutable_backward(), report.mutable_update(),
                   report.mutable_weight_copies()};
  size_t stretch = llvm::divideCeil(series.size() / width, mostTimes);
  while (!series.empty()) {
    ArrayRef<int64_t> most = series.take_front(width);
    for (size_t time = 0; time < stretch && !series.empty(); ++time)
      if (ArrayRef<int64_t> now = std::exchange(series, series.drop_front(width)).take_front(width);
          llvm::sum_of(now) > llvm::sum_of(most))
        most = now;
    for (auto [list, bytes] : llvm::zip_equal(lists, most))
      list->Add(bytes);
  }
  return report;
}

/// Adds the calls of an entry that runs in this `share` of the steps, and those of its followers.
static void addCalls(ap::EntryOp entry, double share, const proto::Program &message,
                     proto::ProgramReport &report) {
  CallCounts counts = countCalls(*findEntry(message, entry.getLabel()),
                                 dist::Layouts(entry).getMesh(), dist::getTarget(entry).isGpu);
  report.set_launches(report.launches() + share * static_cast<double>(counts.launches));
  report.set_kernel_bytes(report.kernel_bytes() + share * counts.kernelBytes);
  report.set_collective_calls(report.collective_calls() +
                              share * static_cast<double>(counts.collectives));
  for (ap::ThenOp then : entry.getOps<ap::ThenOp>())
    addCalls(ap::findEntry(entry->getParentOp(), then.getLabel()), share * then.getShare(), message,
             report);
}

proto::ProgramReport reportProgram(dist::ProgramOp program, const proto::Program &message,
                                   bool explains) {
  dist::Layouts layouts(program);
  int64_t parameters = 0, gradients = 0, optimizer = 0, activations = 0, residentCopies = 0;
  for (ap::GlobalOp global : program.getOps<ap::GlobalOp>()) {
    int64_t bytes = exec::getBuffer(global).getBytes();
    parameters += global.isWeight() && !global.getState() ? bytes : 0;
    residentCopies += global.isWeight() && global.getState() ? bytes : 0;
    optimizer += global.getKind() == ap::GlobalKind::Optimizer ? bytes : 0;
    if (global.getTrained())
      gradients += getShard(*layouts.get(global, dist::gradientLayoutName), layouts.getMesh(),
                            message.ranks(0))
                       .getNumElements() *
                   getByteWidth(getAccumulatorType(global.getType().getElementType()));
  }
  for (ap::EntryOp entry : program.getOps<ap::EntryOp>())
    activations = std::max(activations, dist::getNumber(entry, exec::activationsName).value_or(0));

  ap::EntryOp step = ap::findStep(program);
  proto::ProgramReport report;
  report.mutable_ranks()->Assign(message.ranks().begin(), message.ranks().end());
  report.set_stage(layouts.getMesh().getStage(message.ranks(0)));
  if (Target target = dist::getTarget(program);
      isMixed(dist::getStrategy(program->getParentOfType<ModuleOp>())))
    report.set_target(target.isGpu ? "cuda" : "cpu");
  report.set_flops(countFlops(*step.getBody()));
  report.set_peak_bytes(getPeakBytes(message));
  report.set_parameter_bytes(parameters);
  report.set_gradient_bytes(gradients);
  report.set_optimizer_bytes(optimizer);
  report.set_activation_bytes(activations);
  CollectiveLister(program, report, explains).list(*step.getBody(), 1);
  addCalls(step, 1, message, report);
  if (ap::EntryOp check = ap::findEntry(program, "check"))
    addCalls(check, 1, message, report);
  listAttention(step, report);
  listExperts(step, report);
  if (auto usage = step->getAttrOfType<DenseI64ArrayAttr>(exec::usageName))
    *report.mutable_memory() = reportUsage(usage);
  for (int time = 0; time < report.memory().weight_copies_size(); ++time)
    report.mutable_memory()->mutable_weight_copies()->at(time) += residentCopies;
  return report;
}

} // namespace autopar
