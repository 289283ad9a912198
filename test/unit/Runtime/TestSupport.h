#ifndef AUTOPAR_TEST_RUNTIME_TESTSUPPORT_H
#define AUTOPAR_TEST_RUNTIME_TESTSUPPORT_H

#include "autopar/Core/Executable.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Support/Error.h"

#include <filesystem>
#include <gmock/gmock.h>

#define EXPECT_REFUSAL(statement, text)                                                            \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<autopar::Error>(testing::HasSubstr(text)))

namespace autopar::test {

/// The kernels of Kernels.c.
enum TestKernel : uint8_t { Identify, Increment, CopyMask, FindWorst, Pick, Descend, Call };
proto::KernelLibrary getTestKernels(int variant = 1);

proto::Launch makeLaunch(TestKernel kernel, const std::vector<proto::Buffer> &arguments,
                         int64_t tasks = 1);

/// A model on dp=`numRanks` whose loss is the sum of the weights that the input `ids`, i64 [4],
/// picks from `embed`, f32 [5], which is tied to `head`. It trains by SGD with lr 0.5. It also has
/// a buffer `table`, f32 [2, 3] split by columns; a constant `offset`, f32 []; and a counter
/// `steps`, i32 []. Every rank has its own program.
proto::Executable makePickModel(int numRanks);

/// makePickModel(2), whose "train" is followed by a fourth entry if the first id is not 0. That
/// entry, "again", computes the loss with the new weights, as the output `after`.
proto::Executable makeFollowedModel();

/// A tensor that owns its elements.
template <typename T>
struct Array {
  DLDataType type;
  Shape shape;
  std::vector<T> values;

  DLTensor getTensor() const { return makeTensor(values.data(), type, shape); }
};

inline Array<float> makeFloats(Shape shape, std::vector<float> values) {
  return {{kDLFloat, 32, 1}, std::move(shape), std::move(values)};
}
inline Array<int64_t> makeIntegers(Shape shape, std::vector<int64_t> values) {
  return {{kDLInt, 64, 1}, std::move(shape), std::move(values)};
}

/// The weights of makePickModel.
struct PickWeights {
  Array<float> embed = makeFloats({5}, {1, 2, 4, 8, 16});
  Array<float> table = makeFloats({2, 3}, {1, 2, 3, 4, 5, 6});
  Array<float> offset = makeFloats({}, {7});
  std::vector<NamedTensor> list = {
      {"embed", embed.getTensor()}, {"table", table.getTensor()}, {"offset", offset.getTensor()}};
};

/// Writes dense tensors as safetensors.
void saveTensors(const std::string &path, const std::vector<NamedTensor> &tensors);

class TemporaryFolder {
public:
  TemporaryFolder();
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string operator/(const std::string &name) const { return path + "/" + name; }

private:
  std::string path;
};

/// Sets an environment variable while it lives.
class Setting {
public:
  Setting(const char *name, const std::string &value) : name(name) {
    setenv(name, value.c_str(), 1);
  }
  ~Setting() { unsetenv(name); }

private:
  const char *name;
};

struct ThreadSetting : Setting {
  explicit ThreadSetting(const std::string &value) : Setting("AUTOPAR_THREADS", value) {}
};

} // namespace autopar::test

#endif // AUTOPAR_TEST_RUNTIME_TESTSUPPORT_H
