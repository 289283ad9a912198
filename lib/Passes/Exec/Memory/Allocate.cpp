#include "Accounting.h"
#include "autopar/Passes/Passes.h"
#include "autopar/Support/Interrupt.h"

#include <deque>

namespace autopar {

#define GEN_PASS_DEF_ALLOCATEPASS
#include "autopar/Passes/Passes.h.inc"

namespace {

using exec::BufferAttr;
using exec::Space;

/// Plans the memory of a rank's program or of an expansion.
class Allocator {
public:
  /// Lays out the globals. Inputs lie at the start of the scratch arena, and those of an expansion
  /// are its caller's.
  Allocator(Operation *program, bool recordsUsage)
      : context(program->getContext()), symbols(program), recordsUsage(recordsUsage),
        scratch(isa<exec::ExpansionOp>(program) ? Space::Workspace : Space::Scratch) {
    int64_t stateEnd = 0;
    int frame = 0;
    for (ap::GlobalOp global : program->getRegion(0).getOps<ap::GlobalOp>()) {
      RankedTensorType type = global.getType();
      int64_t bytes = type.getNumElements() * getByteWidth(type.getElementType());
      if (scratch == Space::Workspace) {
        setBuffers(global, BufferAttr::get(context, Space::Scratch, 0, bytes, ++frame));
        continue;
      }
      int64_t &end = global.isState() ? stateEnd : scratchStart;
      setBuffers(global, BufferAttr::get(context, global.isState() ? Space::State : scratch, end,
                                         bytes, 0));
      end += alignBytes(bytes);
    }
  }

  void allocate(ap::EntryOp entry) {
    Timeline timeline(*entry.getBody());
    std::deque<PipelineSteps> pipelines;
    for (ArrayRef<dist::RepeatOp> chunks : findPipelines(*entry.getBody()))
      pipelines.emplace_back(chunks);
    Placement placement(entry, timeline, kernels);
    std::vector<Frames> frames(pipelines.size());
    std::vector<int> frameOf(placement.lifetimes.size());
    // All frames of a pipeline together are one lifetime among those outside it.
    std::vector<Lifetime> allFrames;
    for (auto [pipeline, own] : llvm::zip_equal(pipelines, frames)) {
      own.plan(pipeline, timeline, placement.lifetimes, frameOf, [&](Value value) {
        auto place = placement.places.find(getStorage(value));
        return place == placement.places.end() ? std::nullopt
                                               : std::optional(place->second.lifetime);
      });
      allFrames.push_back(own.getAll());
    }
    SmallVector<Lifetime *> outside(llvm::make_pointer_range(allFrames));
    for (auto [lifetime, frame] : llvm::zip_equal(placement.lifetimes, frameOf))
      if (frame == 0)
        outside.push_back(&lifetime);
    dist::setNumber(entry, exec::scratchName, packArena(outside, scratchStart));

    auto getPlanned = [&](Value value) -> Attribute {
      if (auto global = placement.inState.find(value); global != placement.inState.end())
        return getGlobal(global->second);
      auto [lifetime, offset] = placement.places.at(value);
      return BufferAttr::get(context, scratch, placement.lifetimes[lifetime].offset + offset,
                             bytesOf(value), frameOf[lifetime]);
    };
    for (Operation *op : timeline.getOps())
      if (auto read = dyn_cast<ap::ReadOp>(op))
        setBuffers(op, getGlobal(read.getGlobal()));
      else if (exec::needsBuffers(op) && op->getNumResults() > 0)
        setBuffers(op, llvm::map_to_vector(op->getResults(), getPlanned));
    for (auto [pipeline, own, all] : llvm::zip_equal(pipelines, frames, allFrames))
      for (dist::RepeatOp loop : pipeline.getChunks())
        loop->setAttr(exec::framesName,
                      DenseI64ArrayAttr::get(context, own.getOffsets(loop, all.offset)));

    Accounting accounting(timeline, placement, symbols);
    dist::setNumber(entry, exec::activationsName,
                    accounting.countActivations(*entry.getBody(),
                                                pipelines.empty() ? nullptr : &pipelines.back()));
    if (recordsUsage) {
      SmallVector<int64_t> series;
      for (const Usage &usage :
           accounting.getUsage(ArrayRef(outside).drop_front(frames.size()), frames))
        llvm::append_range(series, usage);
      entry->setAttr(exec::usageName, DenseI64ArrayAttr::get(context, series));
    }
    for (Operation *op : timeline.getOps())
      addMoves(op);
  }

private:
  void setBuffers(Operation *op, ArrayRef<Attribute> buffers) {
    op->setAttr(exec::buffersName, ArrayAttr::get(context, buffers));
  }

  BufferAttr getGlobal(StringRef name) const { return exec::getBuffer(symbols.lookup(name)); }

  static void copy(TensorBuilder &builder, Value source, BufferAttr target) {
    if (bytesOf(source) > 0 && findBuffer(source) != target)
      exec::CopyOp::create(builder, source, target);
  }

  /// Adds the copies and zeros that put the op's tensors where it needs them.
  void addMoves(Operation *op) {
    TensorBuilder builder(op, op);
    if (auto fusion = dyn_cast<ap::FusionOp>(op); fusion && !fusion.getOps<CombiningOp>().empty()) {
      for (OpResult result : op->getResults())
        if (kernels.get(fusion).accumulatesInto(
                static_cast<int>(op->getNumOperands() + result.getResultNumber())))
          exec::ZeroOp::create(builder, findBuffer(result));
    } else if (auto start = dyn_cast<exec::StartOp>(op); start && start.isPacked()) {
      for (auto [input, result] : llvm::zip_equal(start.getInputs(), start.getWait().getResults()))
        copy(builder, input, findBuffer(result));
    } else if (auto join = dyn_cast<exec::JoinOp>(op)) {
      BufferAttr all = findBuffer(join);
      for (int64_t offset = all.getOffset(); Value piece : join.getPieces()) {
        copy(builder, piece,
             BufferAttr::get(context, all.getSpace(), offset, bytesOf(piece), all.getFrame()));
        offset += bytesOf(piece);
      }
    } else if (auto library = dyn_cast<LibraryOp>(op)) {
      for (OpResult result : op->getResults())
        if (OpOperand *total = library.getTotal(result))
          copy(builder, total->get(), findBuffer(result));
    } else if (auto write = dyn_cast<ap::WriteOp>(op)) {
      copy(builder, write.getValue(), getGlobal(write.getGlobal()));
    } else if (auto loop = dyn_cast<dist::RepeatOp>(op)) {
      // A total is current when its task ends, since another micro-batch's may be next.
      for (auto [next, total] :
           llvm::zip_equal(loop.getBody()->getTerminator()->getOperands(), loop.getTotals())) {
        Operation *end = getViewBase(next).getDefiningOp();
        for (end = end ? end : &loop.getBody()->front(); !isa<dist::SuspendOp, ap::YieldOp>(end);)
          end = end->getNextNode();
        builder.setInsertionPoint(end);
        copy(builder, getViewBase(next), findBuffer(total));
      }
    }
  }

  MLIRContext *context;
  SymbolTable symbols;
  KernelCache kernels;
  bool recordsUsage;
  Space scratch;
  int64_t scratchStart = 0;
};

struct Allocate : impl::AllocatePassBase<Allocate> {
  using AllocatePassBase::AllocatePassBase;

  LogicalResult apply(ModuleOp module, const proto::Strategy &) override {
    auto ownsTotals = [](dist::RepeatOp loop) {
      DenseSet<Value> seen;
      return llvm::all_of(loop.getTotals(), [&](Value total) {
        Value storage = getStorage(total);
        return sizeOf(total) == 0 ||
               (exec::needsBuffers(storage.getDefiningOp()) && seen.insert(storage).second);
      });
    };
    WalkResult result = module.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto loop = dyn_cast<dist::RepeatOp>(op); loop && !ownsTotals(loop))
        return WalkResult(op->emitOpError("needs totals that the entry computes, each apart"));
      if (isa<CompositeOp, dist::RedistributionOp, dist::BucketOp>(op) ||
          op->hasAttr(exec::buffersName) || (isa<ap::EntryOp>(op) && op->getParentOp() == module))
        return WalkResult(op->emitOpError("cannot be allocated; --ap-allocate takes what "
                                          "--ap-overlap gives"));
      return isa<exec::StartOp>(op) || op->hasTrait<KernelRegion>() ? WalkResult::skip()
                                                                    : WalkResult::advance();
    });
    if (result.wasInterrupted())
      return failure();
    auto allocate = [&](Operation *program) {
      checkInterrupt();
      Allocator allocator(program, recordsUsage);
      for (ap::EntryOp entry : program->getRegion(0).getOps<ap::EntryOp>())
        allocator.allocate(entry);
    };
    for (dist::ProgramOp program : module.getOps<dist::ProgramOp>()) {
      allocate(program);
      llvm::for_each(program.getOps<exec::ExpansionOp>(), allocate);
    }
    return success();
  }
};

} // namespace

} // namespace autopar
