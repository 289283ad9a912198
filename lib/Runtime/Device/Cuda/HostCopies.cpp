#include "HostCopies.h"

#include <cstring>

namespace autopar::cuda {

HostCopies::HostCopies(const Gpu &gpu) : gpu(gpu) {
  for (Buffer &buffer : buffers)
    buffer = {gpu.allocatePinned(bufferBytes), gpu.createEvent()};
}

void HostCopies::markBusy(Buffer &buffer) const {
  getDriver().cuEventRecord(buffer.done.get(), gpu.getStream());
  buffer.isBusy = true;
}

void HostCopies::awaitFree(Buffer &buffer) const {
  if (buffer.isBusy)
    gpu.wait(buffer.done.get());
  buffer.isBusy = false;
}

void HostCopies::begin(std::byte *target) {
  next = target;
  sent = used = (used + 63) / 64 * 64;
}

std::span<std::byte> HostCopies::reserve(size_t bytes) {
  if (used == bufferBytes) {
    flush();
    markBusy(buffers[current]);
    current = 1 - current;
    sent = used = 0;
    awaitFree(buffers[current]);
  }
  std::span<std::byte> place(buffers[current].memory.get() + used,
                             std::min(bytes, bufferBytes - used));
  used += place.size();
  return place;
}

void HostCopies::flush() {
  if (used == sent)
    return;
  getDriver().cuMemcpyHtoDAsync(toDevice(next), buffers[current].memory.get() + sent, used - sent,
                                gpu.getStream());
  next += used - sent;
  sent = used;
}

void HostCopies::upload(std::byte *target, std::span<const std::byte> source) {
  begin(target);
  while (!source.empty()) {
    std::span<std::byte> place = reserve(source.size());
    std::memcpy(place.data(), source.data(), place.size());
    source = source.subspan(place.size());
  }
  flush();
}

void HostCopies::upload(std::byte *target, const DLTensor &tensor, const Shard &shard,
                        proto::DType dtype) {
  begin(target);
  streamShard(tensor, shard, dtype, [&](size_t bytes) { return reserve(bytes); });
  flush();
}

void HostCopies::download(std::byte *target, std::span<const std::byte> source) {
  size_t count = (source.size() + bufferBytes - 1) / bufferBytes;
  auto getSize = [&](size_t piece) {
    return std::min(bufferBytes, source.size() - piece * bufferBytes);
  };
  // The stream runs these after the uploads that still read the buffers.
  for (size_t piece = 0; piece <= count; ++piece) {
    if (piece < count) {
      Buffer &buffer = buffers[piece % 2];
      getDriver().cuMemcpyDtoHAsync(buffer.memory.get(), toDevice(&source[piece * bufferBytes]),
                                    getSize(piece), gpu.getStream());
      markBusy(buffer);
    }
    if (piece > 0) {
      Buffer &buffer = buffers[(piece - 1) % 2];
      awaitFree(buffer);
      std::memcpy(target + (piece - 1) * bufferBytes, buffer.memory.get(), getSize(piece - 1));
    }
  }
}

void HostCopies::finish() {
  gpu.wait();
  sent = used = 0;
  for (Buffer &buffer : buffers)
    buffer.isBusy = false;
}

} // namespace autopar::cuda
