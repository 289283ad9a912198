#include "ProgramMemory.h"

#include "Arena.h"

namespace autopar {

ProgramMemory::ProgramMemory(dist::ProgramOp op, proto::Program &message) : message(message) {
  for (int64_t rank : op.getRanks()) {
    message.add_ranks(static_cast<int32_t>(rank));
    message.add_rank_tables();
  }
  int64_t stateEnd = 0;
  for (ap::GlobalOp global : op.getOps<ap::GlobalOp>()) {
    RankedTensorType type = global.getType();
    int64_t &end = global.isState() ? stateEnd : scratchStart;
    proto::Buffer buffer =
        makeBuffer(global.isState() ? proto::Buffer::STATE : proto::Buffer::SCRATCH, end,
                   type.getNumElements() * getByteWidth(type.getElementType()));
    end += alignBytes(buffer.bytes());
    *(global.isState() ? message.add_state() : message.add_inputs()) = buffer;
    globals[global.getSymName()] = buffer;
  }
  message.set_state_bytes(stateEnd);
  message.set_scratch_bytes(scratchStart);
}

proto::Buffer ProgramMemory::addConstant(DenseElementsAttr value) {
  if (whole)
    return whole->addConstant(value);
  auto [entry, isNew] = tables.try_emplace(value);
  if (!isNew)
    return entry->second;
  std::string &bytes = *message.mutable_constants();
  int64_t offset = alignBytes(std::ssize(bytes));
  bytes.resize(offset);
  if (value.getElementType().isInteger(1)) {
    for (bool element : value.getValues<bool>())
      bytes += static_cast<char>(element);
  } else {
    ArrayRef<char> raw = value.getRawData();
    for (int64_t copy = value.isSplat() ? value.size() : 1; copy > 0; --copy)
      bytes.append(raw.begin(), raw.end());
  }
  return entry->second = makeBuffer(proto::Buffer::CONSTANTS, offset, std::ssize(bytes) - offset);
}

proto::Buffer ProgramMemory::addRankTable(DenseI64ArrayAttr values) {
  auto [entry, isNew] = tables.try_emplace(values);
  if (!isNew)
    return entry->second;
  constexpr int64_t width = sizeof(int64_t);
  int64_t offset = message.rank_tables(0).values_size() * width;
  // Within a loop there is one value for each micro-batch.
  int ranks = message.rank_tables_size();
  for (auto [number, value] : llvm::enumerate(values.asArrayRef()))
    message.mutable_rank_tables(static_cast<int>(number) % ranks)->add_values(value);
  entry->second = makeBuffer(proto::Buffer::RANK_TABLE, offset, width);
  entry->second.set_step(values.size() > ranks ? width : 0);
  return entry->second;
}

} // namespace autopar
