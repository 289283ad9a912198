#ifndef AUTOPAR_IO_HOSTTENSOR_H
#define AUTOPAR_IO_HOSTTENSOR_H

#include "autopar-c/Runtime.h"
#include "autopar/Sharding/Shard.h"
#include "autopar/Support/FunctionRef.h"
#include "autopar/executable.pb.h"

// A caller's tensors, which DLPack describes: any strides, any alignment.

namespace autopar {

/// Gives access to a caller's tensors that lie in a device's memory.
class DeviceTensors {
public:
  virtual ~DeviceTensors() = default;

  /// Accepts a caller's tensor that is not in the host's memory, and returns "". If it cannot, it
  /// returns the reason as the end of a sentence about the tensor.
  virtual std::string admit(const DLTensor &tensor) = 0;
  /// Returns a host tensor with the values of an admitted or host tensor. It may copy them into
  /// `storage`.
  virtual DLTensor fetch(const DLTensor &tensor, std::vector<std::byte> &storage) = 0;
};

using NamedTensor = AutoparNamedTensor;

/// DLPack's code for booleans, which older versions of its header lack.
constexpr uint8_t boolTypeCode = 6;

DLDataType getHostType(proto::DType dtype);
bool isSameType(DLDataType a, DLDataType b);
/// "f32", "u16", "bool", ...
std::string getName(DLDataType type);
/// "[2, 3]"
std::string printShape(std::span<const int64_t> shape);

/// A dense tensor that borrows `data` and `shape`.
DLTensor makeTensor(const void *data, DLDataType type, std::span<const int64_t> shape);
std::span<const int64_t> getShape(const DLTensor &tensor);
std::byte *getData(const DLTensor &tensor);
/// The stride of dimension `dim`, in elements.
int64_t getStride(const DLTensor &tensor, int dim);
bool isOnHost(const DLTensor &tensor);
bool isDense(const DLTensor &tensor);

/// Which types besides its own a tensor may be given in. Integers must fit exactly. `Numbers` also
/// takes integers and booleans for each other and for floats. A float never becomes an integer.
enum class Conversion : uint8_t { None, Integers, IntegersAndFloats, Numbers };

/// Throws Error unless `tensor` is on the CPU or `device` admits it, has this shape, and converts
/// to `dtype`. The message starts with `kind` and `name`: "input 'labels' has ...".
void checkTensor(const DLTensor &tensor, proto::DType dtype, std::span<const int64_t> shape,
                 Conversion conversion, std::string_view kind, std::string_view name,
                 DeviceTensors *device = nullptr);

/// Writes the elements of `shard` densely to `target`, from a tensor that checkTensor accepts.
void extractShard(const DLTensor &tensor, const Shard &shard, proto::DType dtype,
                  std::byte *target);
/// The same in pieces. `reserve(bytes)` gives the place of the next ones: at most that many, and a
/// positive number of whole elements.
void streamShard(const DLTensor &tensor, const Shard &shard, proto::DType dtype,
                 FunctionRef<std::span<std::byte>(size_t)> reserve);
/// Visits a shard's elements in order, without reading them. The tensor's last stride is 1.
void forEachRow(const DLTensor &tensor, const Shard &shard,
                FunctionRef<void(std::span<const std::byte>)> visit);

} // namespace autopar

#endif // AUTOPAR_IO_HOSTTENSOR_H
