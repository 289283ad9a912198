// Walks each stage's instructions with a clock. A GPU's collectives run on streams beside it, as
// NCCL's do, and a CPU's do their work in the wait. The body of a loop or a task waits for all that
// it starts, so it is timed once.

#include "autopar/Planner/StepTime.h"

#include "Collectives.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/FusedAttentionCall.h"
#include "autopar/Executable/LoadedExecutable.h"

namespace autopar {

using Instructions = google::protobuf::RepeatedPtrField<proto::Instruction>;

/// cuDNN's kernel is bound by its matmuls, or by the masks that it reads.
static double getFusedSeconds(const proto::LibraryCall &call, const CostModel &cost) {
  auto real = [](int64_t size) { return static_cast<double>(size); };
  FusedAttentionCall op(call);
  double bytes = 0;
  for (const FusedAttentionCall::Tensor &tensor : op.tensors)
    bytes += tensor ? real(llvm::product_of(tensor.shape) * getByteWidth(tensor.dtype)) : 0;
  // A narrow window leaves each query about that many keys.
  bool isNarrow = op.window > 0 && 2 * op.window < op.keys;
  return std::max(cost.getKernelSeconds(bytes, 0),
                  cost.getSeconds(CostModel::Attention{
                      op.dtype, real(op.batch * op.heads), real(op.queries),
                      real(isNarrow ? op.window : op.keys), real(op.keyWidth), real(op.valueWidth),
                      op.isCausal && !isNarrow, op.isGradient}));
}

static double getAttentionSeconds(const proto::Attention &op, const CostModel &cost) {
  // Only an executable for GPUs has these lists.
  if (!op.blockwise().empty()) {
    double seconds = 0;
    for (const proto::Instruction &part : op.fused().empty() ? op.blockwise() : op.fused())
      seconds +=
          part.has_library() ? getFusedSeconds(part.library(), cost) : getWorkSeconds(part, cost);
    return seconds;
  }
  auto real = [](int64_t size) { return static_cast<double>(size); };
  // A narrow window leaves each query about that many keys, and those of its strip's other queries.
  bool isNarrow = op.window() > 0 && 2 * op.window() < op.keys();
  double keys = real(isNarrow ? op.window() + 128 : op.keys());
  // A mask is computed for the keys that are not known to be hidden, and for each key head at
  // least.
  double masks =
      (op.mask_is_shared() ? real(op.key_heads()) : 1) *
      std::min((real(op.mask_task_keys()) + keys / (op.is_causal() && !isNarrow ? 2 : 1)) /
                   real(op.keys()),
               1.0);
  return cost.getSeconds(CostModel::Attention{op.dtype(), real(op.batch() * op.heads()),
                                              real(op.queries()), keys, real(op.key_width()),
                                              real(op.value_width()), op.is_causal() && !isNarrow,
                                              op.has_output_gradient()}) +
         (op.has_mask() ? cost.getKernelSeconds(0, masks * op.mask().operations()) : 0);
}

double getWorkSeconds(const proto::Instruction &instruction, const CostModel &cost) {
  auto real = [](int64_t size) { return static_cast<double>(size); };
  switch (instruction.operation_case()) {
  case proto::Instruction::kLaunch:
    return cost.getKernelSeconds(instruction.launch().bytes(), instruction.launch().operations());
  case proto::Instruction::kMatmul: {
    const proto::Matmul &op = instruction.matmul();
    double batch = real(llvm::product_of(op.batch())), width = real(getByteWidth(op.dtype()));
    double resultWidths = (op.widens() ? sizeof(float) : width) * (op.accumulates() ? 2 : 1);
    double extraBytes = batch * real(op.m() * op.n()) * (resultWidths - width) +
                        real(op.epilogue().tensor().bytes());
    return cost.getSeconds(CostModel::Matmul{op.dtype(), batch, real(op.m()), real(op.n()),
                                             real(op.k()), op.tf32(), extraBytes});
  }
  case proto::Instruction::kLibrary: {
    const proto::LibraryCall &call = instruction.library();
    const proto::LibraryCall::Cost &work = call.cost();
    double seconds = work.bytes() > 0 ? cost.getKernelSeconds(work.bytes(), work.operations()) : 0;
    if (work.batch() > 0)
      seconds += cost.getSeconds(CostModel::Matmul{call.inputs(0).dtype(), work.batch(), work.m(),
                                                   work.n(), work.k(), call.tf32()});
    return seconds;
  }
  case proto::Instruction::kAttention:
    return getAttentionSeconds(instruction.attention(), cost);
  case proto::Instruction::kCopy:
    return cost.getKernelSeconds(2 * real(instruction.copy().target().bytes()), 0);
  case proto::Instruction::kZero:
    return cost.getKernelSeconds(real(instruction.zero().bytes()), 0);
  default:
    return 0;
  }
}

namespace {

struct Context {
  const CostModel &job;
  Collectives collectives;
  std::map<std::pair<const Collectives::Pattern *, int>, CostModel::Route> routes;
};

/// One rank, as it runs a list of instructions.
class Runner {
public:
  Runner(Context &context, const proto::Entry &entry, const Instructions &list, int rank)
      : context(context), cost(context.job.onRank(rank)), entry(entry), list(list), rank(rank) {}

  /// Runs up to the next collective that other stages take part in, and returns those. Without
  /// `synchronizes` it never waits for another stage.
  const std::vector<int> *advance(bool synchronizes) {
    for (; next < list.size(); ++next) {
      const proto::Instruction &instruction = list[next];
      if (instruction.has_start()) {
        const Collectives::Pattern &pattern = context.collectives.find(instruction.start());
        if (synchronizes && pattern.stages.size() > 1)
          return &pattern.stages;
        start(getReadyTime());
      } else if (instruction.has_wait()) {
        wait(running[instruction.wait()]);
      } else if (instruction.has_repeat()) {
        runBody(instruction.repeat(), instruction.repeat().count(), "micro-batches");
      } else if (const proto::Call &call = instruction.call(); instruction.has_call()) {
        const proto::Repeat &task = entry.tasks(call.task());
        runBody(task, 1, task.name() + "." + std::to_string(call.micro_batch()));
      } else {
        double seconds = getWorkSeconds(instruction, cost);
        compute += seconds;
        spend("compute", seconds + addInterference(seconds));
      }
    }
    return nullptr;
  }

  /// When this rank could begin the collective at which it stands.
  double getReadyTime() { return cost.isGpu() ? std::max(now, getStreamEnd()) : now; }

  /// Starts that collective, which begins once all its ranks are ready, and goes on.
  void startCollective(double begin) {
    start(begin);
    ++next;
  }

  double now = 0, compute = 0, communication = 0;
  std::vector<StepTime::Span> spans;

private:
  struct Running {
    double begin = 0, seconds = 0;
  };

  double &getStreamEnd() {
    const proto::Collective &collective = list[next].start();
    return streamEnds[collective.kind() == proto::Collective::EXCHANGE ? -1
                                                                       : collective.communicator()];
  }

  void start(double begin) {
    const proto::Collective &collective = list[next].start();
    const Collectives::Pattern &pattern = context.collectives.find(collective);
    auto [route, isNew] = context.routes.try_emplace({&pattern, rank});
    if (isNew)
      route->second = cost.getRoute(context.collectives.getGroup(pattern, rank));
    // A group is one collective of all its members' bytes, which begins with the last of them.
    group.push_back(next);
    groupBytes += Collectives::getBytes(collective);
    if (collective.joins_next())
      return;
    std::vector<int> members = std::exchange(group, {});
    double seconds = cost.getSeconds(pattern.kind, route->second, std::exchange(groupBytes, 0));
    // A CPU's receiver does the copying.
    if (!cost.isGpu() && collective.target().bytes() == 0)
      seconds = 0;
    if (route->second.isMixed) {
      communication += seconds;
      spend("communication", std::exchange(seconds, 0));
    }
    for (int member : members)
      running[member] = {begin, seconds};
    getStreamEnd() = begin + seconds;
    // Time behind another stage is idle, and time behind this rank's own collectives is not.
    if (pattern.stages.size() < 2) {
      local.insert_range(members);
      busyUntil = std::max(busyUntil, begin + seconds);
    }
  }

  /// Collectives take multiprocessors and memory bandwidth from the work that begins now. Returns
  /// how much longer it takes, which counts as communication.
  double addInterference(double work) {
    double lost = cost.getInterference();
    double delay = lost * std::clamp(busyUntil - now, 0.0, work / (1 - lost));
    communication += delay;
    return delay;
  }

  void wait(const Running &collective) {
    bool isLocal = local.contains(list[next].wait());
    double end =
        collective.seconds + (cost.isGpu() ? collective.begin : std::max(now, collective.begin));
    if (!isLocal)
      now = std::max(now, collective.begin);
    communication += std::max(end - now, 0.0);
    spend("communication", std::max(end - now, 0.0));
  }

  void runBody(const proto::Repeat &body, int count, const std::string &name) {
    auto [known, isNew] = bodies.try_emplace(&body);
    if (isNew) {
      Runner inner(context, entry, body.body(), rank);
      inner.advance(/*synchronizes=*/false);
      known->second = {inner.compute, inner.now - inner.compute};
    }
    auto [work, rest] = known->second;
    compute += count * work;
    communication += count * rest;
    spend(name, count * (work + rest) + addInterference(count * work));
  }

  void spend(const std::string &name, double seconds) {
    if (!spans.empty() && spans.back().end == now && spans.back().name == name)
      spans.back().end = now + seconds;
    else if (seconds > 0)
      spans.push_back({name, now, now + seconds});
    now += seconds;
  }

  Context &context;
  CostModel cost;
  const proto::Entry &entry;
  const Instructions &list;
  int rank, next = 0;
  std::map<int, double> streamEnds;
  /// When the collectives within this stage will have ended.
  double busyUntil = 0;
  /// By the index of the start.
  DenseMap<int, Running> running;
  DenseSet<int> local;
  /// The starts of the group that is being collected.
  std::vector<int> group;
  double groupBytes = 0;
  DenseMap<const proto::Repeat *, std::pair<double, double>> bodies;
};

/// A stage's walk stops at a rendezvous, though its clock does not, until all members have come.
/// The executable's proof against deadlock says that they do.
void runTogether(MutableArrayRef<Runner> stages) {
  std::vector<const std::vector<int> *> waitingFor(stages.size());
  auto ready = llvm::to_vector(llvm::seq<int>(static_cast<int>(stages.size())));
  while (!ready.empty()) {
    int stage = ready.pop_back_val();
    const std::vector<int> *members = waitingFor[stage] =
        stages[stage].advance(/*synchronizes=*/true);
    if (members == nullptr || !llvm::all_of(*members, [&](int other) {
          return waitingFor[other] != nullptr && *waitingFor[other] == *members;
        }))
      continue;
    double begin = 0;
    for (int member : *members)
      begin = std::max(begin, stages[member].getReadyTime());
    for (int member : *members) {
      stages[member].startCollective(begin);
      waitingFor[member] = nullptr;
      ready.push_back(member);
    }
  }
}

struct Busiest {
  const proto::Program *program = nullptr;
  int rank = 0;
  double seconds = 0;
};

/// For each stage, the rank that computes longest.
std::vector<Busiest> findBusiest(const proto::Executable &executable, Context &context,
                                 StepTime::Imbalance &imbalance) {
  std::map<int, Busiest> byStage, idlest;
  for (const proto::Program &program : executable.programs()) {
    const proto::Entry &step = *findStep(program);
    for (int rank : context.job.pickOneOfEachKind(program.ranks())) {
      Runner alone(context, step, step.instructions(), rank);
      alone.advance(/*synchronizes=*/false);
      int stage = context.collectives.getMesh().getStage(rank);
      Busiest own{&program, rank, alone.compute};
      Busiest &most = byStage.try_emplace(stage, own).first->second;
      Busiest &least = idlest.try_emplace(stage, own).first->second;
      most = own.seconds > most.seconds ? own : most;
      least = own.seconds < least.seconds ? own : least;
      if (context.job.getNumKinds() > 1 &&
          most.seconds - least.seconds > imbalance.slowSeconds - imbalance.fastSeconds)
        imbalance = {most.rank, least.rank, most.seconds, least.seconds};
    }
  }
  auto all = llvm::make_second_range(byStage);
  return {all.begin(), all.end()};
}

} // namespace

StepTime predictStep(const proto::Executable &executable, const CostModel &cost,
                     const std::map<std::string, double> &shares) {
  Context context{cost, Collectives(executable)};
  StepTime time;
  std::vector<Busiest> busiest = findBusiest(executable, context, time.imbalance);
  auto add = [&](const std::string &name, double share) {
    std::vector<Runner> stages;
    for (const Busiest &own : busiest)
      if (const proto::Entry *entry = findEntry(*own.program, name))
        stages.emplace_back(context, *entry, entry->instructions(), own.rank);
    runTogether(stages);
    double end = 0, each = share / static_cast<double>(busiest.size());
    bool isFirst = time.timeline.empty();
    for (Runner &stage : stages) {
      end = std::max(end, stage.now);
      time.computeSeconds += each * stage.compute;
      time.communicationSeconds += each * stage.communication;
      if (isFirst)
        time.timeline.push_back(std::move(stage.spans));
    }
    time.seconds += share * end;
  };
  add(findStep(*busiest.front().program)->name(), 1);
  for (const auto &[name, share] : shares)
    add(name, share);
  time.idleSeconds = std::max(time.seconds - time.computeSeconds - time.communicationSeconds, 0.0);
  return time;
}

} // namespace autopar
