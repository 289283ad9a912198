#ifndef AUTOPAR_TEST_RUNTIME_DEVICEHARNESS_H
#define AUTOPAR_TEST_RUNTIME_DEVICEHARNESS_H

#include "TestSupport.h"
#include "autopar/Runtime/Device/Device.h"

#include <random>

namespace autopar::test {

/// Runs single instructions on a CPU device whose memory starts as NaN.
class DeviceHarness {
public:
  DeviceHarness(proto::DType dtype, int numThreads);

  proto::Buffer allocate(int64_t bytes);
  std::byte *getAddress(const proto::Buffer &buffer) const { return bindings.getAddress(buffer); }
  /// `order` lists dimensions from major to minor; those it leaves out have stride 0. `padding`
  /// elements follow each run of the minor one.
  proto::View makeView(const Shape &shape, const std::vector<int> &order, int64_t padding = 0);
  /// The same, filled with random values in [-1, 1].
  proto::View makeRandomView(const Shape &shape, const std::vector<int> &order,
                             int64_t padding = 0);

  double get(const proto::View &view, std::initializer_list<int64_t> index) const;
  void set(const proto::View &view, std::initializer_list<int64_t> index, double value);
  /// The distance from 1 to the next value of the dtype.
  double getEpsilon() const;

  /// Validates the instruction, runs it, and expects it to stay inside its workspace.
  void run(const proto::Instruction &instruction);

  std::mt19937 random{1};

private:
  std::byte *getElement(const proto::View &view, std::initializer_list<int64_t> index) const;
  void store(std::byte *element, double value) const;

  proto::DType dtype;
  std::unique_ptr<Device> device;
  Bindings bindings;
  int64_t used = 0;
};

} // namespace autopar::test

#endif // AUTOPAR_TEST_RUNTIME_DEVICEHARNESS_H
