// How an entry's writer turns loops over micro-batches into Repeats, and a pipeline into Calls.

#include "EntryWriter.h"

#include "autopar/Analysis/Kernel.h"
#include "autopar/Support/Error.h"

namespace autopar {

proto::Repeat EntryWriter::writeBody(dist::RepeatOp op, ArrayRef<Operation *> ops) {
  proto::Repeat repeat;
  repeat.set_first(static_cast<int32_t>(op.getFirst()));
  repeat.set_count(static_cast<int32_t>(op.getCount()));
  List outer = std::exchange(list, {repeat.mutable_body()});
  write(ops);
  // A total is current when its task ends, since another micro-batch's may be next.
  size_t begin = timeline.getTime(ops.front()), end = timeline.getTime(ops.back());
  for (auto [next, total] :
       llvm::zip_equal(op.getBody()->getTerminator()->getOperands(), op.getTotals())) {
    Operation *producer = getViewBase(next).getDefiningOp();
    if (size_t time = timeline.getTime(producer ? producer : &op.getBody()->front());
        begin <= time && time <= end)
      copy(op, memory.get(next), memory.get(total));
  }
  list = std::move(outer);
  return repeat;
}

void EntryWriter::write(dist::RepeatOp op) {
  if (!op.getChunk()) {
    proto::Repeat repeat = writeBody(op, llvm::to_vector(llvm::make_pointer_range(*op.getBody())));
    *addInstruction(op).mutable_repeat() = std::move(repeat);
  } else if (op == timeline.getChunks().back()) {
    writePipeline();
  }
}

proto::Buffer EntryWriter::getEnd(Operation *transfer, Value value, int microBatch) const {
  auto loop = cast<dist::RepeatOp>(transfer->getParentOp());
  proto::Buffer buffer = memory.get(value);
  int64_t frame = buffer.frame() == 0 ? 0 : memory.getFrames(loop, microBatch)[buffer.frame() - 1];
  return makeBuffer(buffer.space(),
                    buffer.offset() + frame + buffer.step() * (microBatch - loop.getFirst()),
                    buffer.bytes());
}

void EntryWriter::writePipeline() {
  // Tasks by their first ops, and the starts of the transfers that are under way.
  DenseMap<Operation *, int> tasks;
  DenseMap<std::pair<int, int>, int> starts;
  for (auto [action, loop, ops, send, receive] : pipeline.getSteps()) {
    int microBatch = action.task.microBatch;
    if (loop) {
      auto [task, isNew] = tasks.try_emplace(ops.front(), message.tasks_size());
      if (isNew) {
        proto::Repeat &body = *message.add_tasks() = writeBody(loop, ops);
        body.set_name(StringRef(action.task.str()).split('.').first.str());
      }
      proto::Call &call = *addInstruction(loop).mutable_call();
      call.set_task(task->second);
      call.set_micro_batch(microBatch);
      for (int64_t offset : memory.getFrames(loop, microBatch))
        call.add_frames(offset);
      continue;
    }

    Operation *op = send ? send.getOperation() : receive.getOperation();
    proto::Buffer source = send ? getEnd(send, send.getInput(), microBatch) : proto::Buffer();
    proto::Buffer target = receive ? getEnd(receive, receive, microBatch) : proto::Buffer();
    std::pair transfer{action.link, microBatch};
    if (action.kind == Action::Kind::Copy) {
      copy(op, source, target);
    } else if (action.kind != Action::Kind::Wait) {
      starts[transfer] = list.instructions->size();
      addStart(op, StepKind::Exchange, elementOf(send ? send.getInput() : receive.getResult()),
               send ? send.getSharding() : receive.getSharding(), source, target)
          .set_micro_batch(microBatch);
    } else if (starts.contains(transfer)) {
      addInstruction(op).set_wait(starts[transfer]);
    } else {
      throw Error("the schedule's '" + printActions({&action, 1}) + "' comes before its start");
    }
  }
}

} // namespace autopar
