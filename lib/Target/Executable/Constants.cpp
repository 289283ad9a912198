#include "Constants.h"

namespace autopar {

proto::Buffer Constants::add(DenseElementsAttr value) {
  auto [entry, isNew] = tables.try_emplace(value);
  if (!isNew)
    return entry->second;
  std::string &bytes = *message.mutable_constants();
  int64_t offset = exec::alignBytes(std::ssize(bytes));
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

proto::Buffer Constants::addRankTable(DenseI64ArrayAttr values) {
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
