#include "Buffers.h"

#include "autopar/Support/Error.h"

namespace autopar::validation {

void require(bool condition, std::string_view subject, std::string_view problem) {
  if (!condition)
    throw Error(std::string(subject) + " " + std::string(problem));
}

int64_t countElements(std::span<const int64_t> shape, std::string_view name) {
  int64_t count = 1;
  for (int64_t size : shape)
    require(size >= 0 && !__builtin_mul_overflow(count, size, &count) && count <= sizeLimit, name,
            "has a size that is negative or too large");
  return count;
}

void BufferValidator::requireGpu(bool isUsed, std::string_view feature) const {
  require(isForGpu || !isUsed, feature, "is for GPUs, but the executable is for CPUs");
}
void BufferValidator::requireCpu(bool isUsed, std::string_view feature) const {
  require(!isForGpu || !isUsed, feature, "is for CPUs, but the executable is for GPUs");
}

void BufferValidator::checkLasting(const proto::Buffer &buffer, std::string_view name) {
  require(buffer.space() != proto::Buffer::WORKSPACE, name, "is in the workspace");
}

int64_t BufferValidator::getMemorySize(proto::Buffer::Space space) const {
  switch (space) {
  case proto::Buffer::SCRATCH:
    return program.scratch_bytes();
  case proto::Buffer::STATE:
    return program.state_bytes();
  case proto::Buffer::CONSTANTS:
    return std::ssize(program.constants());
  case proto::Buffer::RANK_TABLE:
    return program.rank_tables().empty() ? 0 : int64_t{8} * program.rank_tables(0).values_size();
  case proto::Buffer::WORKSPACE:
    requireGpu(true, "a buffer in the workspace");
    return workspaceSize;
  default:
    throw Error("a buffer is in an unknown memory");
  }
}

void BufferValidator::checkBuffer(const proto::Buffer &buffer, Access access,
                                  std::string_view name) const {
  int64_t size = getMemorySize(buffer.space());
  require(buffer.step() == 0, name, "has a step outside a Repeat or task");
  require(buffer.frame() == 0, name, "has a frame outside a task");
  require(buffer.offset() >= 0 && buffer.bytes() >= 0 && buffer.bytes() <= size - buffer.offset(),
          name, "lies outside its memory");
  require(access == Access::Read || buffer.bytes() == 0 ||
              (buffer.space() != proto::Buffer::CONSTANTS &&
               buffer.space() != proto::Buffer::RANK_TABLE),
          name, "is in read-only memory");
}

void BufferValidator::checkArray(const proto::Buffer &buffer, int64_t elements, int64_t width,
                                 Access access, std::string_view name) const {
  checkBuffer(buffer, access, name);
  require(elements <= buffer.bytes() / width, name, "reaches beyond its buffer");
  require(elements == 0 || buffer.offset() % width == 0, name, "is misaligned");
}

void BufferValidator::checkView(const proto::View &view, const Shape &shape, int64_t width,
                                Access access, std::string_view name) const {
  require(countElements(shape, name) > 0, name, "is empty");
  require(view.strides_size() == std::ssize(shape), name, "has the wrong number of strides");
  int64_t last = 0;
  for (int dim = 0; dim < view.strides_size(); ++dim) {
    last += countElements(Shape{view.strides(dim), shape[dim] - 1}, name);
    require(last < sizeLimit, name, "reaches beyond its buffer");
  }
  checkArray(view.buffer(), last + 1, width, access, name);
}

} // namespace autopar::validation
