#include "EntryWriter.h"

#include "autopar/Target/Executable/Writer.h"
#include "llvm/ADT/TypeSwitch.h"

namespace autopar {

proto::DType getDType(Type element) {
  if (element.isBF16())
    return proto::BF16;
  if (element.isInteger(1))
    return proto::BOOL;
  std::string name = element.isFloat() ? "F" : element.isUnsignedInteger() ? "U" : "I";
  proto::DType dtype = proto::DTYPE_UNSPECIFIED;
  proto::DType_Parse(name + std::to_string(element.getIntOrFloatBitWidth()), &dtype);
  return dtype;
}

proto::Buffer toMessage(exec::BufferAttr buffer) {
  proto::Buffer message = makeBuffer(static_cast<proto::Buffer::Space>(buffer.getSpace()),
                                     buffer.getOffset(), buffer.getBytes());
  message.set_frame(buffer.getFrame());
  return message;
}

EntryWriter::EntryWriter(ap::EntryOp entry, ProgramWriter &program, ArrayRef<int64_t> alignments)
    : entry(entry), program(program), alignments(alignments) {
  if (isa<exec::ExpansionOp>(entry->getParentOp()))
    program.backend.takeWorkspace(workspaceStart,
                                  dist::getNumber(entry, exec::scratchName).value_or(0));
}

proto::Entry EntryWriter::write() {
  message.set_name(entry.getLabel().str());
  write(llvm::to_vector(llvm::make_pointer_range(*entry.getBody())));
  return std::move(message);
}

void EntryWriter::write(ArrayRef<Operation *> ops) {
  for (Operation *op : ops)
    TypeSwitch<Operation *>(op)
        .Case<ap::FusionOp, exec::BatchOp, ap::DotOp, exec::FusedMatmulOp, ap::AttentionOp,
              ap::AttentionGradOp, LibraryOp, exec::CopyOp, exec::ZeroOp, exec::StartOp,
              exec::WaitOp, dist::RepeatOp, ap::OutputOp, ap::ThenOp, ap::CheckIndexOp,
              dist::TapOp>([&](auto known) { write(known); });
}

proto::Instruction &EntryWriter::addInstruction(Operation *op) {
  proto::Instruction &instruction = *list->Add();
  instruction.set_location(describe(op));
  return instruction;
}

proto::Buffer EntryWriter::getBuffer(exec::BufferAttr buffer) const {
  proto::Buffer own = toMessage(buffer);
  if (!alignments.empty() && own.frame() > 0)
    own.set_offset(own.offset() + alignments[own.frame() - 1]);
  return own;
}

proto::Buffer EntryWriter::getBuffer(Value value) {
  Value stored = getStorage(value);
  if (auto constant = stored.getDefiningOp<ap::ConstantOp>())
    return program.constants.add(cast<DenseElementsAttr>(constant.getValue()));
  if (auto table = stored.getDefiningOp<dist::PerRankOp>())
    return program.constants.addRankTable(table.getValuesAttr());
  return getBuffer(findBuffer(stored));
}

proto::View EntryWriter::getView(Value value) {
  StridedView strided = getStridedView(value).value_or(StridedView());
  proto::View view;
  proto::Buffer &buffer = *view.mutable_buffer() = getBuffer(value);
  int64_t skipped = strided.offset * getByteWidth(elementOf(value));
  buffer.set_offset(buffer.offset() + skipped);
  buffer.set_bytes(buffer.bytes() - skipped);
  view.mutable_strides()->Assign(strided.strides.begin(), strided.strides.end());
  return view;
}

KernelCall EntryWriter::bind(const Kernel &kernel, ValueRange tensors, size_t numOutputs) {
  KernelCall call{&kernel, {}, numOutputs};
  if (!kernel.parameters.empty())
    call.arguments.push_back(
        program.constants.add(Builder(entry.getContext()).getI64TensorAttr(kernel.parameters)));
  for (auto [number, tensor] : llvm::enumerate(tensors)) {
    call.arguments.push_back(getBuffer(tensor));
    if (tensor.use_empty())
      call.unused.push_back(static_cast<int>(number));
  }
  return call;
}

std::vector<proto::Launch> EntryWriter::launch(const Kernel &kernel, ValueRange tensors,
                                               size_t numOutputs) {
  return program.backend.launch(bind(kernel, tensors, numOutputs), workspaceStart);
}

void EntryWriter::write(ap::FusionOp op) {
  auto tensors = llvm::to_vector(llvm::concat<Value>(op.getInputs(), op.getOutputs()));
  for (proto::Launch &own : launch(program.kernels.get(op), tensors, op.getNumResults()))
    *addInstruction(op).mutable_launch() = std::move(own);
}

void EntryWriter::write(exec::BatchOp op) {
  std::vector<KernelCall> calls;
  for (ap::FusionOp member : op.getOps<ap::FusionOp>()) {
    auto tensors = llvm::map_to_vector(llvm::concat<Value>(member.getInputs(), member.getOutputs()),
                                       [&](Value inner) { return op.getOuter(inner); });
    calls.push_back(bind(program.kernels.get(member), tensors, member.getNumResults()));
  }
  for (proto::Launch &own : program.backend.launch(calls, workspaceStart))
    *addInstruction(op).mutable_launch() = std::move(own);
}

void EntryWriter::addCopy(Operation *op, const proto::Buffer &source, const proto::Buffer &target) {
  proto::Copy &copy = *addInstruction(op).mutable_copy();
  *copy.mutable_source() = source;
  *copy.mutable_target() = target;
}

void EntryWriter::write(exec::CopyOp op) {
  addCopy(op, getBuffer(op.getInput()), getBuffer(op.getTarget()));
}

void EntryWriter::write(exec::ZeroOp op) {
  *addInstruction(op).mutable_zero() = getBuffer(op.getTarget());
}

proto::Collective &EntryWriter::addStart(Operation *op, StepKind kind, Type element,
                                         dist::ShardingAttr layouts, const proto::Buffer &source,
                                         const proto::Buffer &target) {
  proto::Collective &collective = *addInstruction(op).mutable_start();
  proto::Collective::Kind named = proto::Collective::KIND_UNSPECIFIED;
  proto::Collective::Kind_Parse(StringRef(getName(kind)).upper(), &named);
  collective.set_kind(named);
  collective.set_dtype(getDType(element));
  collective.set_source_layout(layouts.getOperands().front().getText().str());
  collective.set_target_layout(layouts.getResults().front().getText().str());
  *collective.mutable_source() = source;
  *collective.mutable_target() = target;
  collective.set_communicator(
      static_cast<int32_t>(dist::getNumber(op, dist::communicatorName).value_or(0)));
  collective.set_shift(static_cast<int32_t>(dist::getNumber(op, dist::shiftName).value_or(0)));
  return collective;
}

void EntryWriter::write(exec::StartOp start) {
  auto add = [&](dist::RedistributionOp op, dist::ShardingAttr layouts, const proto::Buffer &source,
                 const proto::Buffer &target) {
    starts[start].push_back(list->size());
    addStart(op, op.getStepKind(), elementOf(op->getResult(0)), layouts, source, target)
        .set_joins_next(program.target.isGpu && !isa<ap::YieldOp>(op->getNextNode()));
  };
  auto collectives = llvm::to_vector(start.getCollectives());
  ValueRange results = start.getWait().getResults();
  if (!start.isPacked()) {
    for (auto [op, input, result] : llvm::zip_equal(collectives, start.getInputs(), results)) {
      bool isPart = sizeOf(input) < sizeOf(getViewBase(input));
      proto::Buffer source = isPart ? getView(input).buffer() : getBuffer(input);
      source.set_bytes(isPart ? bytesOf(input) : source.bytes());
      add(op, op.getSharding(), source, getBuffer(result));
    }
    return;
  }
  // The members of a group hold equal shards, so the bucket is one vector to them.
  dist::RedistributionOp last = collectives.back();
  proto::Buffer all = getBuffer(results.front());
  all.set_bytes(llvm::sum_of(llvm::map_range(results, bytesOf)));
  dist::Layouts layouts(start);
  Layout flat = Layout::replicated({{all.bytes() / getByteWidth(elementOf(results.front()))}});
  flat.stages = layouts.getStep(last).source.stages;
  Layout partial = flat;
  partial.partial = normalize(layouts.getAxes(last));
  partial.reduction = layouts.getStep(last).source.reduction;
  add(last, layouts.getAttr(partial, flat), all, all);
}

void EntryWriter::write(exec::WaitOp op) {
  for (int start : starts.at(op.getStart())) {
    proto::Instruction &wait = *list->Add();
    wait.set_location(list->Get(start).location());
    wait.set_wait(start);
  }
}

void EntryWriter::write(ap::ThenOp op) {
  proto::Follower &follower = *message.add_followers();
  follower.set_entry(op.getLabel().str());
  *follower.mutable_condition() = getBuffer(op.getCondition());
}

void EntryWriter::write(dist::TapOp op) {
  proto::Tap &tap = *addInstruction(op).mutable_tap();
  tap.set_number(static_cast<int32_t>(op.getNumber()));
  *tap.mutable_buffer() = getBuffer(op.getInput());
}

void EntryWriter::write(ap::OutputOp op) {
  proto::Output &output = *message.add_outputs();
  output.set_name(op.getLabel().str());
  output.set_dtype(getDType(elementOf(op.getValue())));
  for (int64_t size : shapeOf(op.getValue()))
    output.add_shape(size);
  *output.mutable_buffer() = getBuffer(op.getValue());
}

void EntryWriter::write(ap::CheckIndexOp op) {
  proto::IndexCheck &check = *message.add_checks();
  *check.mutable_worst() = getBuffer(op.getInput());
  check.set_limit(op.getLimit());
  check.set_subject(op.getSubject().value_or("the model").str());
  check.set_location(describe(op));
  check.set_message(op.getMessage().value_or("").str());
}

} // namespace autopar
