#include "Job.h"

thread_local int64_t autopar::test::numAllocations = 0;

void *operator new(size_t bytes, const std::nothrow_t &) noexcept {
  ++autopar::test::numAllocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}
void *operator new(size_t bytes) {
  if (void *memory = operator new(bytes, std::nothrow))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }
