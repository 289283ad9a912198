#include "Caller.h"

#include "autopar/Support/Error.h"

namespace autopar::cuda {

static bool isDefault(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

int chooseGpu(const GpuOptions &options) {
  if (options.ordinal)
    return *options.ordinal;
  const Driver &driver = getDriver();
  CUcontext context = nullptr;
  if (auto *stream = static_cast<CUstream>(options.stream); isDefault(stream))
    driver.cuCtxGetCurrent(&context);
  else
    driver.cuStreamGetCtx(stream, &context);
  if (context == nullptr)
    return 0;
  CUdevice device = 0;
  driver.cuCtxPushCurrent(context);
  CUresult status = driver.cuCtxGetDevice.unchecked(&device);
  driver.cuCtxPopCurrent(&context);
  driver.cuCtxGetDevice.check(status);
  // The search ends with an error beyond the last GPU.
  for (int ordinal = 0;; ++ordinal) {
    CUdevice candidate = 0;
    driver.cuDeviceGet(&candidate, ordinal);
    if (candidate == device)
      return ordinal;
  }
}

Caller::Caller(const Gpu &gpu, HostCopies &copies, void *given)
    : gpu(gpu), copies(copies), stream(static_cast<CUstream>(given)), event(gpu.createEvent()) {
  if (isDefault(stream))
    return;
  CUcontext context = nullptr;
  getDriver().cuStreamGetCtx(stream, &context);
  if (context != gpu.getHandle())
    throw Error("the given stream does not belong to the primary context of " + gpu.describe() +
                ", on which this rank runs");
}

void Caller::follow() const {
  getDriver().cuEventRecord(event.get(), stream);
  getDriver().cuStreamWaitEvent(gpu.getStream(), event.get(), CU_EVENT_WAIT_DEFAULT);
}

bool Caller::isOnThisGpu(const std::byte *address) const {
  const auto &getAttribute = getDriver().cuPointerGetAttribute;
  unsigned type = 0;
  CUresult status =
      getAttribute.unchecked(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, toDevice(address));
  if (status == CUDA_ERROR_INVALID_VALUE)
    return false;
  getAttribute.check(status);
  int ordinal = -1;
  getAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, toDevice(address));
  return type == CU_MEMORYTYPE_DEVICE && ordinal == gpu.getOrdinal();
}

Memory Caller::borrow(const Allocator &allocator, int64_t bytes, std::string_view purpose) const {
  Memory memory = allocator(bytes);
  std::string wanted = std::to_string(bytes) + " bytes for " + std::string(purpose);
  if (memory == nullptr)
    throw Error("not enough memory: the allocator refuses " + wanted);
  if (!isOnThisGpu(memory.get()))
    throw Error("the allocator's " + wanted + " are not in the memory of " + gpu.describe());
  if (toDevice(memory.get()) % 256 != 0)
    throw Error("the allocator's " + wanted + " do not start at a multiple of 256");
  // A caching allocator hands out memory that its stream still uses, and hands it on at once.
  follow();
  return gpu.own(memory.get(), [memory, &gpu = gpu](std::byte *) mutable {
    gpu.drain();
    memory.reset();
  });
}

std::string Caller::admit(const DLTensor &tensor) const {
  if (tensor.device.device_type != kDLCUDA)
    return "is neither in the CPU's memory nor in a GPU's own; move it to either";
  if (tensor.device.device_id != gpu.getOrdinal())
    return "is on GPU " + std::to_string(tensor.device.device_id) + ", but this rank runs on " +
           gpu.describe();
  if (std::ranges::count(getShape(tensor), 0) > 0)
    return "";
  if (!isOnThisGpu(getData(tensor)))
    return "is said to be on " + gpu.describe() + ", but its data is not there";
  follow();
  return "";
}

DLTensor Caller::fetch(const DLTensor &tensor, std::vector<std::byte> &storage) const {
  DLTensor copy = tensor;
  copy.device = {kDLCPU, 0};
  if (std::ranges::count(getShape(tensor), 0) > 0)
    return copy;
  // The bytes around the first element that hold all others. Strides may be negative.
  int64_t width = tensor.dtype.bits / 8, before = 0, after = width;
  for (int dim = 0; dim < tensor.ndim; ++dim) {
    int64_t reach = (tensor.shape[dim] - 1) * getStride(tensor, dim) * width;
    (reach < 0 ? before : after) += std::abs(reach);
  }
  storage.resize(before + after);
  copies.download(storage.data(), {getData(tensor) - before, storage.size()});
  copy.data = storage.data();
  copy.byte_offset = before;
  return copy;
}

void Caller::copyShard(std::byte *target, const DLTensor &tensor, const Shard &shard,
                       proto::DType dtype) const {
  if (shard.getNumElements() == 0)
    return;
  bool hasRows = isDense(tensor) || getStride(tensor, tensor.ndim - 1) == 1;
  if (!hasRows || !isSameType(tensor.dtype, getHostType(dtype))) {
    // The driver's copies neither convert nor transpose, and the runtime has no kernels.
    std::vector<std::byte> storage;
    return copies.upload(target, fetch(tensor, storage), shard, dtype);
  }
  // Rows of one length at even distances go in one copy.
  std::span<const std::byte> first;
  ptrdiff_t pitch = 0, count = 0;
  auto flush = [&] {
    gpu.copyRows(target, first.size(), first.data(), pitch, first.size(), count);
    target += first.size() * count;
  };
  forEachRow(tensor, shard, [&](std::span<const std::byte> row) {
    if (count == 1)
      pitch = row.data() - first.data();
    if (row.size() == first.size() && pitch >= std::ssize(row) &&
        row.data() - first.data() == pitch * count) {
      ++count;
      return;
    }
    if (count > 0)
      flush();
    first = row;
    count = 1;
  });
  flush();
}

} // namespace autopar::cuda
