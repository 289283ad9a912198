#include "autopar/IO/HostTensor.h"

#include "Conversion.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <algorithm>
#include <cstring>

namespace autopar {
namespace {

/// Visits a shard's elements in order, from dimension `dim` on. A null shard is the full tensor.
void forEachRun(const DLTensor &tensor, const Shard *shard, int dim, const std::byte *data,
                FunctionRef<void(Run)> visit) {
  int64_t width = tensor.dtype.bits / 8;
  if (tensor.ndim == 0)
    return visit({data, width, 1});
  int64_t stride = getStride(tensor, dim) * width;
  const Interval full{0, tensor.shape[dim]};
  for (Interval range : shard != nullptr ? std::span(shard->dims[dim]) : std::span(&full, 1)) {
    if (dim + 1 == tensor.ndim)
      visit({data + range.begin * stride, stride, range.size()});
    else
      for (int64_t index = range.begin; index < range.end; ++index)
        forEachRun(tensor, shard, dim + 1, data + index * stride, visit);
  }
}

void copyRun(Run run, int64_t width, std::byte *target) {
  if (run.strideBytes == width)
    std::memcpy(target, run.data, run.count * width);
  else
    for (int64_t i = 0; i < run.count; ++i)
      std::memcpy(target + i * width, run.data + i * run.strideBytes, width);
}

} // namespace

DLDataType getHostType(proto::DType dtype) {
  auto bits = static_cast<uint8_t>(8 * getByteWidth(dtype));
  switch (dtype) {
  case proto::F16:
  case proto::F32:
  case proto::F64:
    return {kDLFloat, bits, 1};
  case proto::BF16:
    return {kDLBfloat, bits, 1};
  case proto::U8:
  case proto::U16:
  case proto::U32:
  case proto::U64:
    return {kDLUInt, bits, 1};
  case proto::BOOL:
    return {boolTypeCode, bits, 1};
  default:
    return {kDLInt, bits, 1};
  }
}

bool isSameType(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

std::string getName(DLDataType type) {
  std::string width = std::to_string(type.bits);
  if (type.lanes != 1)
    width += "x" + std::to_string(type.lanes);
  switch (type.code) {
  case kDLInt:
    return "i" + width;
  case kDLUInt:
    return "u" + width;
  case kDLFloat:
    return "f" + width;
  case kDLBfloat:
    return "bf" + width;
  case kDLComplex:
    return "complex" + width;
  case boolTypeCode:
    return width == "8" ? "bool" : "bool" + width;
  default:
    return "unsupported (" + width + " bits)";
  }
}

std::string printShape(std::span<const int64_t> shape) {
  return "[" + joinWith(shape, ", ", [](int64_t size) { return std::to_string(size); }) + "]";
}

DLTensor makeTensor(const void *data, DLDataType type, std::span<const int64_t> shape) {
  return {.data = const_cast<void *>(data),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int>(shape.size()),
          .dtype = type,
          .shape = const_cast<int64_t *>(shape.data())};
}

std::span<const int64_t> getShape(const DLTensor &tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}

std::byte *getData(const DLTensor &tensor) {
  return static_cast<std::byte *>(tensor.data) + tensor.byte_offset;
}

int64_t getStride(const DLTensor &tensor, int dim) {
  if (tensor.strides != nullptr)
    return tensor.strides[dim];
  int64_t stride = 1;
  for (int64_t size : getShape(tensor).subspan(dim + 1))
    stride *= size;
  return stride;
}

bool isOnHost(const DLTensor &tensor) {
  return tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost;
}

bool isDense(const DLTensor &tensor) {
  bool matches = true;
  int64_t elements = 1;
  for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
    matches &= tensor.shape[dim] == 1 || getStride(tensor, dim) == elements;
    elements *= tensor.shape[dim];
  }
  return matches || elements == 0;
}

void checkTensor(const DLTensor &tensor, proto::DType dtype, std::span<const int64_t> shape,
                 Conversion conversion, std::string_view kind, std::string_view name,
                 DeviceTensors *device) {
  auto refuse = [&](const std::string &reason) {
    throw Error(std::string(kind) + " '" + std::string(name) + "' " + reason);
  };
  if (!isOnHost(tensor) && device == nullptr)
    refuse("is not in the CPU's memory; move it there");
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr))
    refuse("has no shape");
  if (!std::ranges::equal(getShape(tensor), shape))
    refuse("has shape " + printShape(getShape(tensor)) + ", but the program is compiled for " +
           printShape(shape));
  bool isEmpty = std::ranges::count(shape, 0) > 0;
  if (tensor.data == nullptr && !isEmpty)
    refuse("has no data");
  if (!isOnHost(tensor))
    if (std::string reason = device->admit(tensor); !reason.empty())
      refuse(reason);

  DLDataType type = getHostType(dtype);
  if (isSameType(tensor.dtype, type))
    return;
  if (findConverter(tensor.dtype, type, conversion) == nullptr)
    refuse("has dtype " + getName(tensor.dtype) + ", but the program is compiled for " +
           getName(type));
  if (isEmpty || !mayMisfit(tensor.dtype, type, conversion))
    return;
  std::vector<std::byte> storage;
  DLTensor onHost = isOnHost(tensor) ? tensor : device->fetch(tensor, storage);
  forEachRun(onHost, nullptr, 0, getData(onHost), [&](Run run) {
    if (std::string misfit = findMisfit(run, tensor.dtype, type); !misfit.empty())
      refuse("holds " + misfit + ", which does not fit the program's " + getName(type));
  });
}

void extractShard(const DLTensor &tensor, const Shard &shard, proto::DType dtype,
                  std::byte *target) {
  streamShard(tensor, shard, dtype, [&](size_t bytes) {
    target += bytes;
    return std::span(target - bytes, bytes);
  });
}

void streamShard(const DLTensor &tensor, const Shard &shard, proto::DType dtype,
                 FunctionRef<std::span<std::byte>(size_t)> reserve) {
  if (shard.getNumElements() == 0)
    return;
  DLDataType type = getHostType(dtype);
  int64_t width = getByteWidth(dtype);
  Converter convert = isSameType(tensor.dtype, type) ? nullptr : findConverter(tensor.dtype, type);
  forEachRun(tensor, &shard, 0, getData(tensor), [&](Run run) {
    for (int64_t done = 0; done < run.count;) {
      std::span<std::byte> target = reserve((run.count - done) * width);
      Run piece = {run.data + done * run.strideBytes, run.strideBytes, std::ssize(target) / width};
      if (convert != nullptr)
        convert(piece, target.data());
      else
        copyRun(piece, width, target.data());
      done += piece.count;
    }
  });
}

void forEachRow(const DLTensor &tensor, const Shard &shard,
                FunctionRef<void(std::span<const std::byte>)> visit) {
  if (shard.getNumElements() > 0)
    forEachRun(tensor, &shard, 0, getData(tensor), [&](Run run) {
      visit({run.data, static_cast<size_t>(run.count * (tensor.dtype.bits / 8))});
    });
}

} // namespace autopar
