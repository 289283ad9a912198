#include "EntryWriter.h"

#include "Analysis/Matrices.h"
#include "autopar/Dialect/Location.h"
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

static Kernels buildKernels(const Timeline &timeline) {
  Kernels kernels;
  for (Operation *op : timeline.getOps())
    TypeSwitch<Operation *>(op)
        .Case([&](ap::FusionOp fusion) { kernels[op] = buildKernel(fusion); })
        .Case<ap::AttentionOp, ap::AttentionGradOp>([&](auto attention) {
          SmallVector<int64_t> scores(shapeOf(attention.getLogSumExp()));
          scores.push_back(shapeOf(attention.getKey())[1]);
          if (std::optional<Kernel> mask = buildMaskKernel(
                  attention.getMask(), attention.getMaskInputs(), attention.getMaskDims(), scores))
            kernels[op] = std::move(*mask);
        });
  return kernels;
}

EntryWriter::EntryWriter(ap::EntryOp entry, ProgramMemory &program, Backend &backend)
    : entry(entry), program(program), backend(backend), timeline(*entry.getBody()),
      pipeline(entry, timeline), kernels(buildKernels(timeline)),
      memory(entry, timeline, kernels, pipeline, program), list{message.mutable_instructions()} {}

proto::Entry EntryWriter::write() {
  message.set_name(entry.getLabel().str());
  write(llvm::to_vector(llvm::make_pointer_range(*entry.getBody())));
  for (ap::WriteOp op : entry.getOps<ap::WriteOp>())
    copy(op, memory.get(op.getValue()), program.getGlobal(op.getGlobal()));
  return std::move(message);
}

void EntryWriter::write(ArrayRef<Operation *> ops) {
  for (Operation *op : ops) {
    waitUntil(timeline.getTime(op));
    TypeSwitch<Operation *>(op)
        .Case<ap::FusionOp, ap::DotOp, ap::ConvolveOp, ap::AttentionOp, ap::AttentionGradOp,
              ap::TopKOp, dist::RedistributionOp, dist::RepeatOp, ap::OutputOp, ap::ThenOp,
              ap::CheckIndexOp, dist::TapOp>([&](auto known) { write(known); });
  }
  waitUntil(timeline.getOps().size());
}

void EntryWriter::waitUntil(size_t time) {
  llvm::erase_if(list.running, [&](auto running) {
    bool isDue = timeline.getWait(running.first) <= time;
    if (isDue)
      addInstruction(running.first).set_wait(running.second);
    return isDue;
  });
}

proto::Instruction &EntryWriter::addInstruction(Operation *op) {
  proto::Instruction &instruction = *list.instructions->Add();
  instruction.set_location(describe(op->getLoc()));
  return instruction;
}

SmallVector<proto::Buffer> EntryWriter::getArguments(Operation *op, ValueRange tensors) {
  SmallVector<proto::Buffer> arguments;
  if (const std::vector<int64_t> &parameters = kernels.at(op).parameters; !parameters.empty())
    arguments.push_back(
        program.addConstant(Builder(op->getContext()).getI64TensorAttr(parameters)));
  for (Value tensor : tensors)
    arguments.push_back(memory.get(tensor));
  return arguments;
}

int64_t EntryWriter::getWorkspaceStart() const {
  return program.getScratchSpace() == proto::Buffer::WORKSPACE ? memory.getScratchEnd() : 0;
}

proto::View EntryWriter::getView(Value value) const {
  StridedView strided = getStridedView(value).value_or(StridedView());
  proto::View view;
  proto::Buffer &buffer = *view.mutable_buffer() = memory.get(value);
  int64_t skipped = strided.offset * getByteWidth(elementOf(value));
  buffer.set_offset(buffer.offset() + skipped);
  buffer.set_bytes(buffer.bytes() - skipped);
  view.mutable_strides()->Assign(strided.strides.begin(), strided.strides.end());
  return view;
}

void EntryWriter::write(ap::FusionOp op) {
  auto tensors = llvm::to_vector(llvm::concat<Value>(op.getInputs(), op.getOutputs()));
  for (auto [argument, tensor] : llvm::enumerate(tensors))
    if (kernels.at(op).accumulatesInto(static_cast<int>(argument)))
      *addInstruction(op).mutable_zero() = memory.get(tensor);
  for (proto::Launch &launch :
       backend.launch(kernels.at(op), getArguments(op, tensors), getWorkspaceStart())) {
    if (!backend.isGpu())
      launch.set_read_only_arguments(launch.arguments_size() -
                                     static_cast<int>(op.getOutputs().size()));
    *addInstruction(op).mutable_launch() = std::move(launch);
  }
}

void EntryWriter::write(ap::DotOp op) {
  Matrices matrices(op);
  proto::Product &product = *addInstruction(op).mutable_product();
  product.set_dtype(getDType(elementOf(op.getLhs())));
  product.set_widens(elementOf(op) != elementOf(op.getLhs()));
  for (char letter : matrices.batch)
    product.add_batch(op.getSize(letter));
  product.set_m(matrices.getSize(matrices.m));
  product.set_n(matrices.getSize(matrices.n));
  product.set_k(matrices.getSize(matrices.k));
  auto getMatrices = [&](unsigned number, Value tensor) {
    proto::View view = getView(tensor);
    SmallVector<int64_t> strides(view.strides().begin(), view.strides().end());
    strides = matrices.getStrides(number, strides).value_or(SmallVector<int64_t>());
    view.mutable_strides()->Assign(strides.begin(), strides.end());
    return view;
  };
  *product.mutable_lhs() = getMatrices(0, op.getLhs());
  *product.mutable_rhs() = getMatrices(1, op.getRhs());
  *product.mutable_result() = getMatrices(2, op.getResult());
  if (op.getBias())
    *product.mutable_bias() = memory.get(op.getBias());
  backend.complete(product, getWorkspaceStart());
}

void EntryWriter::write(ap::ConvolveOp op) {
  proto::Convolution &convolution = *addInstruction(op).mutable_convolution();
  auto [input, weight, output] = op.getParts();
  convolution.set_dtype(getDType(elementOf(op)));
  convolution.set_result(static_cast<proto::Convolution::Part>(op.getPart()));
  convolution.set_batch(shapeOf(input)[0]);
  convolution.set_groups(shapeOf(weight)[0]);
  convolution.set_filters(shapeOf(weight)[1]);
  convolution.set_channels(shapeOf(weight).back());
  for (size_t dim = 0; dim < op.getStrides().size(); ++dim) {
    proto::Convolution::Dimension &own = *convolution.add_dimensions();
    own.set_input(shapeOf(input)[1 + dim]);
    own.set_window(shapeOf(weight)[2 + dim]);
    own.set_output(shapeOf(output)[1 + dim]);
    own.set_stride(op.getStrides()[dim]);
    own.set_padding(op.getPadding()[dim]);
    own.set_dilation(op.getDilations()[dim]);
  }
  *convolution.mutable_input() = memory.get(input);
  *convolution.mutable_weight() = memory.get(weight);
  *convolution.mutable_output() = memory.get(output);
  backend.complete(convolution, getWorkspaceStart());
}

void EntryWriter::write(ap::TopKOp op) {
  proto::TopK top;
  top.set_rows(llvm::product_of(shapeOf(op).drop_back()));
  top.set_length(shapeOf(op.getInput()).back());
  top.set_k(shapeOf(op).back());
  *top.mutable_input() = memory.get(op.getInput());
  *top.mutable_positions() = memory.get(op);
  addInstruction(op).MergeFrom(backend.select(top));
}

proto::Collective &EntryWriter::addStart(Operation *op, StepKind kind, Type element,
                                         dist::ShardingAttr layouts, const proto::Buffer &source,
                                         const proto::Buffer &target) {
  proto::Collective &collective = *addInstruction(op).mutable_start();
  proto::Collective::Kind named = proto::Collective::KIND_UNSPECIFIED;
  proto::Collective::Kind_Parse(StringRef(getName(kind)).upper(), &named);
  collective.set_kind(named);
  collective.set_dtype(getDType(element));
  collective.set_source_layout(layouts.getOperands().front().str());
  collective.set_target_layout(layouts.getResults().front().str());
  *collective.mutable_source() = source;
  *collective.mutable_target() = target;
  collective.set_communicator(
      static_cast<int32_t>(dist::getNumber(op, dist::communicatorName).value_or(0)));
  return collective;
}

void EntryWriter::write(dist::RedistributionOp op) {
  auto start = [&](dist::ShardingAttr layouts, const proto::Buffer &source,
                   const proto::Buffer &target) {
    list.running.emplace_back(op, list.instructions->size());
    addStart(op, op.getStepKind(), elementOf(op->getResult(0)), layouts, source, target);
  };
  if (!isPacked(op))
    return start(op.getSharding(), memory.get(op->getOperand(0)), memory.get(op->getResult(0)));
  if (op->getNextNode() && isPacked(op->getNextNode()) &&
      dist::getNumber(op->getNextNode(), dist::bucketName) == dist::getNumber(op, dist::bucketName))
    return;

  // The members of a group hold equal tiles, so the bucket is one vector to them.
  SmallVector<Operation *> bucket = getBucket(op);
  proto::Buffer all = memory.get(bucket.front()->getResult(0));
  all.set_bytes(0);
  for (Operation *member : bucket) {
    copy(member, memory.get(member->getOperand(0)), memory.get(member->getResult(0)));
    all.set_bytes(all.bytes() + bytesOf(member->getResult(0)));
  }
  dist::Layouts layouts(op);
  Layout flat = Layout::whole({{all.bytes() / getByteWidth(elementOf(op->getResult(0)))}});
  flat.stages = layouts.getStep(op).source.stages;
  Layout terms = flat;
  terms.partial = normalize(layouts.getAxes(op));
  terms.reduction = layouts.getStep(op).source.reduction;
  start(layouts.getAttr(terms, flat), all, all);
}

void EntryWriter::write(ap::ThenOp op) {
  proto::Follower &follower = *message.add_followers();
  follower.set_entry(op.getLabel().str());
  *follower.mutable_condition() = memory.get(op.getCondition());
}

void EntryWriter::write(dist::TapOp op) {
  proto::Tap &tap = *addInstruction(op).mutable_tap();
  tap.set_number(static_cast<int32_t>(op.getNumber()));
  *tap.mutable_buffer() = memory.get(op.getInput());
}

void EntryWriter::write(ap::OutputOp op) {
  proto::Output &output = *message.add_outputs();
  output.set_name(op.getLabel().str());
  output.set_dtype(getDType(elementOf(op.getValue())));
  for (int64_t size : shapeOf(op.getValue()))
    output.add_shape(size);
  *output.mutable_buffer() = memory.get(op.getValue());
}

void EntryWriter::write(ap::CheckIndexOp op) {
  proto::IndexCheck &check = *message.add_checks();
  *check.mutable_worst() = memory.get(op.getInput());
  check.set_limit(op.getLimit());
  check.set_subject(op.getSubject().value_or("the model").str());
  check.set_location(describe(op.getLoc()));
  check.set_message(op.getMessage().value_or("").str());
}

void EntryWriter::copy(Operation *op, const proto::Buffer &source, const proto::Buffer &target) {
  if (target.bytes() == 0 ||
      (source.space() == target.space() && source.offset() == target.offset() &&
       source.frame() == target.frame()))
    return;
  proto::Copy &copy = *addInstruction(op).mutable_copy();
  *copy.mutable_source() = source;
  *copy.mutable_target() = target;
}

} // namespace autopar
