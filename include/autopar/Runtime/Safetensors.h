#ifndef AUTOPAR_RUNTIME_SAFETENSORS_H
#define AUTOPAR_RUNTIME_SAFETENSORS_H

#include "autopar/Runtime/FunctionRef.h"
#include "autopar/Runtime/HostTensor.h"

#include <memory>

namespace autopar {

/// A safetensors file, mapped into memory, so that only the parts that are used get read.
class SafetensorsFile {
public:
  /// Throws Error, naming the file, unless its tensors tile its data exactly.
  explicit SafetensorsFile(const std::string &path);
  SafetensorsFile(const SafetensorsFile &) = delete;
  SafetensorsFile &operator=(const SafetensorsFile &) = delete;

  /// Dense, read only, in the order of their names, and alive as long as this object.
  std::span<const NamedTensor> getTensors() const { return tensors; }

private:
  void parse(std::string_view bytes);

  std::shared_ptr<char> mapping;
  std::vector<std::pair<std::string, Shape>> descriptions;
  std::vector<NamedTensor> tensors;
};

/// Replaces the file at once. Takes names, dtypes and shapes from `tensors`, and has
/// `produce(index, target)` write each one's elements, the widest types first and otherwise in
/// order. Throws Error.
void writeSafetensors(const std::string &path, std::span<const NamedTensor> tensors,
                      FunctionRef<void(size_t, std::byte *)> produce);

} // namespace autopar

#endif // AUTOPAR_RUNTIME_SAFETENSORS_H
