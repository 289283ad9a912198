#ifndef AUTOPAR_IO_SAFETENSORS_H
#define AUTOPAR_IO_SAFETENSORS_H

#include "autopar/IO/HostTensor.h"
#include "autopar/Support/FunctionRef.h"
#include "autopar/Support/MappedFile.h"

#include <map>

namespace autopar {

/// What becomes of a tensor whose dtype the reader does not know.
enum class UnknownTypes : uint8_t { Refuse, Keep };

/// A safetensors file, mapped into memory, so that only the parts that are used get read.
class SafetensorsFile {
public:
  /// Throws Error, naming the file, unless its tensors cover its data with no gap or overlap.
  explicit SafetensorsFile(const std::string &path, Links links = Links::Follow,
                           UnknownTypes unknown = UnknownTypes::Refuse);
  SafetensorsFile(const SafetensorsFile &) = delete;
  SafetensorsFile &operator=(const SafetensorsFile &) = delete;

  /// The tensors, sorted by name. They are dense and read only, and live as long as this object.
  std::span<const NamedTensor> getTensors() const { return tensors; }
  /// The tensor with this name, or null.
  const NamedTensor *find(std::string_view name) const;
  /// Maps each tensor of an unknown dtype to the file's name for that dtype. Such a tensor's
  /// elements have 0 bits.
  const std::map<std::string, std::string> &getUnknownTypes() const { return unknownTypes; }
  int64_t getSize() const { return std::ssize(file.getBytes()); }

private:
  void parse(std::string_view bytes, UnknownTypes unknown);

  MappedFile file;
  std::vector<std::pair<std::string, Shape>> descriptions;
  std::vector<NamedTensor> tensors;
  std::map<std::string, std::string> unknownTypes;
};

/// Replaces the file at once, and returns its size. Takes names, dtypes and shapes from `tensors`.
/// `lend(index, bytes)` gives each one's elements, which need to last only until its next call: the
/// widest types first, and otherwise in order. Throws Error.
int64_t streamSafetensors(const std::string &path, std::span<const NamedTensor> tensors,
                          FunctionRef<const std::byte *(size_t, int64_t)> lend);
/// The same, where `produce(index, target)` writes the elements. Holds one tensor at a time.
void writeSafetensors(const std::string &path, std::span<const NamedTensor> tensors,
                      FunctionRef<void(size_t, std::byte *)> produce);

} // namespace autopar

#endif // AUTOPAR_IO_SAFETENSORS_H
