#include "HostGather.h"

#include <algorithm>
#include <cstring>

namespace autopar::nccl {

using cuda::getDriver;
using cuda::toDevice;

static constexpr size_t bufferBytes = size_t{8} << 20, pieceAlignment = 16;

HostGather::HostGather(const CommStream &commStream, Communicator &everyone, Watchdog &watchdog,
                       const std::vector<int> &ranks, int position)
    : commStream(commStream), everyone(everyone), watchdog(watchdog),
      wait{.group = ranks, .needsAll = true}, numRanks(ranks.size()), position(position),
      pieceBytes((bufferBytes / numRanks / pieceAlignment + 1) * pieceAlignment),
      pinned(commStream.allocatePinned(pieceBytes * numRanks)),
      onGpu(commStream.allocate(pieceBytes * numRanks, "the transport's messages")),
      numbers(numRanks) {}

void HostGather::gatherPieces(std::string_view own, size_t bytes) {
  const cuda::Driver &driver = getDriver();
  std::byte *place = onGpu.get() + position * bytes;
  std::memset(pinned.get(), 0, bytes);
  own.copy(reinterpret_cast<char *>(pinned.get()), bytes);
  driver.cuMemcpyHtoDAsync(toDevice(place), pinned.get(), bytes, commStream.getStream());
  everyone.call(wait, [&](ncclComm_t handle) {
    getNccl().ncclAllGather(place, onGpu.get(), bytes, ncclUint8, handle, commStream.getStream());
  });
  driver.cuMemcpyDtoHAsync(pinned.get(), toDevice(onGpu.get()), bytes * numRanks,
                           commStream.getStream());
  watchdog.await(wait, [&] {
    CUresult status = driver.cuStreamQuery.unchecked(commStream.getStream());
    if (status != CUDA_ERROR_NOT_READY)
      driver.cuStreamQuery.check(status);
    return status == CUDA_SUCCESS;
  });
}

std::span<const int64_t> HostGather::gatherNumbers(int64_t own, std::string_view purpose) {
  cuda::Context::Scope scope(commStream);
  wait.description = purpose;
  gatherPieces({reinterpret_cast<const char *>(&own), sizeof(own)}, sizeof(own));
  std::memcpy(numbers.data(), pinned.get(), numRanks * sizeof(own));
  return numbers;
}

std::vector<std::string> HostGather::gatherBytes(std::string_view own,
                                                 std::span<const int64_t> sizes) {
  cuda::Context::Scope scope(commStream);
  const auto *pieces = reinterpret_cast<const char *>(pinned.get());
  std::vector<std::string> parts;
  parts.reserve(numRanks);
  for (int64_t size : sizes)
    parts.emplace_back(size, '\0');
  size_t longest = std::ranges::max(sizes);
  for (size_t done = 0; done < longest; done += pieceBytes) {
    size_t bytes = std::min(pieceBytes, longest - done);
    gatherPieces(own.substr(std::min(done, own.size())), bytes);
    for (size_t rank = 0; rank < numRanks; ++rank)
      if (std::string &part = parts[rank]; done < part.size())
        std::memcpy(&part[done], pieces + rank * bytes, std::min(bytes, part.size() - done));
  }
  return parts;
}

} // namespace autopar::nccl
