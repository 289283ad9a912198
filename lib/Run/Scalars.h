#ifndef AUTOPAR_LIB_RUN_SCALARS_H
#define AUTOPAR_LIB_RUN_SCALARS_H

#include "autopar/Run/Event.h"
#include "autopar/Runtime/HostTensor.h"

namespace autopar::run {

template <typename T>
T readScalar(const DLTensor &tensor, proto::DType dtype) {
  T value{};
  extractShard(tensor, Shard(), dtype, reinterpret_cast<std::byte *>(&value));
  return value;
}

inline std::vector<Field> readScalars(std::span<const NamedTensor> outputs) {
  std::vector<Field> fields;
  for (const auto &[name, tensor] : outputs) {
    if (tensor.ndim != 0)
      continue;
    if (tensor.dtype.code == boolTypeCode)
      fields.push_back({name, readScalar<bool>(tensor, proto::BOOL)});
    else if (tensor.dtype.code == kDLInt || tensor.dtype.code == kDLUInt)
      fields.push_back({name, readScalar<int64_t>(tensor, proto::I64)});
    else
      fields.push_back({name, readScalar<double>(tensor, proto::F64)});
  }
  return fields;
}

/// The mean of each scalar over the calls that had it.
class Means {
public:
  void add(const std::vector<Field> &scalars) {
    for (const Field &field : scalars) {
      auto &[sum, count] = totals[field.name];
      const auto &value = field.value;
      sum += std::holds_alternative<double>(value) ? std::get<double>(value)
             : std::holds_alternative<bool>(value) ? static_cast<double>(std::get<bool>(value))
                                                   : static_cast<double>(std::get<int64_t>(value));
      ++count;
    }
  }

  std::vector<Field> get() const {
    std::vector<Field> means;
    for (const auto &[name, total] : totals)
      means.push_back({name, total.first / total.second});
    return means;
  }

private:
  std::map<std::string, std::pair<double, double>> totals;
};

} // namespace autopar::run

#endif // AUTOPAR_LIB_RUN_SCALARS_H
