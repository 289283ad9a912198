#include "DeviceHarness.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/ExpertsCall.h"
#include "autopar/Support/Half.h"

#include <cmath>
#include <cstring>
#include <numeric>

namespace autopar::test {
namespace {

using testing::ElementsAre;

/// A library call on dense operands.
struct RoutineCall {
  explicit RoutineCall(int numThreads = 1) : harness(proto::F32, numThreads) {}

  void run(const char *routine, const Shape &parameters) {
    call.set_routine(routine);
    call.mutable_parameters()->Assign(parameters.begin(), parameters.end());
    harness.run(instruction);
  }

  std::byte *add(proto::LibraryCall::Operand *operand, proto::DType dtype, const Shape &shape) {
    operand->set_dtype(dtype);
    operand->mutable_shape()->Assign(shape.begin(), shape.end());
    proto::View &view = *operand->mutable_view();
    view.mutable_strides()->Resize(operand->shape_size(), 0);
    int64_t count = 1;
    for (int dim = operand->shape_size(); dim-- > 0; count *= shape[dim])
      view.set_strides(dim, count);
    *view.mutable_buffer() = harness.allocate(count * getByteWidth(dtype));
    return harness.getAddress(view.buffer());
  }

  DeviceHarness harness;
  proto::Instruction instruction;
  proto::LibraryCall &call = *instruction.mutable_library();
};

/// Runs "sort" if it has a parameter, and "top_k" otherwise.
template <typename T = float>
std::vector<int64_t> select(const std::vector<T> &values, int64_t k, const Shape &parameters = {},
                            proto::DType dtype = proto::F32, int64_t rows = 1) {
  RoutineCall own(rows > 1 ? 3 : 1);
  int64_t length = std::ssize(values) / rows;
  std::ranges::copy(values,
                    reinterpret_cast<T *>(own.add(own.call.add_inputs(), dtype, {rows, length})));
  auto *result =
      reinterpret_cast<int64_t *>(own.add(own.call.add_outputs(), proto::I64, {rows, k}));
  own.call.mutable_workspace()->set_bytes(parameters.empty() ? 0 : 16 * length);
  own.run(parameters.empty() ? "top_k" : "sort", parameters);
  return {result, result + rows * k};
}

std::vector<int64_t> selectBySorting(std::span<const float> row, int64_t k) {
  std::vector<int64_t> positions(row.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, std::greater(), [&](int64_t i) { return std::abs(row[i]); });
  positions.resize(k);
  std::ranges::sort(positions);
  return positions;
}

TEST(TopK, PrefersNanAndThenTheFirstOfEquals) {
  EXPECT_THAT(select({1, -3, 3, 2, 3}, 2), ElementsAre(1, 2));
  EXPECT_THAT(select({0, -0.0F, 1e-45F, 0}, 2), ElementsAre(0, 2));
  EXPECT_THAT(select({INFINITY, -NAN, std::nanf("7"), 5}, 1), ElementsAre(1));
  EXPECT_THAT(select({5, -INFINITY, NAN}, 2), ElementsAre(1, 2));
  EXPECT_THAT(select({}, 0), ElementsAre());
}

TEST(TopK, AgreesWithSortingWhereValuesDifferInAnyDigit) {
  std::mt19937 random(1);
  for (uint32_t varying : {0x3U, 0x800007ffU, 0x00401801U, 0xbfffffffU}) {
    std::vector<float> row(500);
    for (float &value : row)
      value = std::bit_cast<float>(static_cast<uint32_t>(0x3f000000U ^ (random() & varying)));
    for (int64_t k : {1, 7, 250, 500})
      EXPECT_EQ(select(row, k), selectBySorting(row, k)) << varying << " " << k;
  }
}

TEST(TopK, DividesRowsAmongThreads) {
  constexpr int64_t rows = 5, length = 10'000, k = 9;
  std::mt19937 random(1);
  std::vector<float> input(rows * length);
  std::ranges::generate(input, [&] { return std::normal_distribution<float>()(random); });
  std::vector<int64_t> result = select(input, k, {}, proto::F32, rows);
  for (int64_t row = 0; row < rows; ++row)
    EXPECT_EQ(std::vector(result.begin() + row * k, result.begin() + (row + 1) * k),
              selectBySorting({&input[row * length], length}, k));
}

TEST(Sort, PutsNanLastAndKeepsTiesInOrder) {
  std::vector<float> row{NAN, 0, -INFINITY, -0.0F, -NAN, INFINITY, -1e-45F};
  EXPECT_THAT(select(row, 7, {0}), ElementsAre(2, 6, 1, 3, 5, 0, 4));
  EXPECT_THAT(select(row, 7, {1}), ElementsAre(0, 4, 5, 1, 3, 6, 2));
  EXPECT_THAT(select(row, 0, {1}), ElementsAre());
}

TEST(Sort, OrdersEveryDtype) {
  auto expectOrder = [](proto::DType dtype, auto high, auto low) {
    EXPECT_THAT(select(std::vector{high, low, high}, 3, {0}, dtype), ElementsAre(1, 0, 2)) << dtype;
  };
  expectOrder(proto::F64, 1 + 0x1p-52, 1.0);
  expectOrder(proto::F16, Float16(-1.0F), Float16(-2.0F));
  expectOrder(proto::BF16, BFloat16(NAN), BFloat16(INFINITY));
  expectOrder(proto::I8, int8_t{1}, int8_t{-1});
  expectOrder(proto::I16, int16_t{1}, int16_t{-1});
  expectOrder(proto::I32, 1, -1);
  expectOrder(proto::I64, INT64_MIN + 1, INT64_MIN);
  expectOrder(proto::U8, uint8_t{200}, uint8_t{1});
  expectOrder(proto::U16, uint16_t{60000}, uint16_t{1});
  expectOrder(proto::U32, UINT32_MAX, uint32_t{1});
  expectOrder(proto::U64, UINT64_MAX, uint64_t{1});
  expectOrder(proto::BOOL, uint8_t{1}, uint8_t{0});
}

TEST(Sort, AgreesWithAStableSortOnSeveralThreads) {
  constexpr int64_t rows = 7, length = 2000;
  std::mt19937 random(1);
  std::vector<int32_t> input(rows * length);
  std::ranges::generate(input, [&] { return static_cast<int32_t>(random() % 300) - 150; });
  for (int64_t descends : {0, 1})
    for (int64_t k : {1, 50, 900, 2000}) {
      std::vector<int64_t> expected, order(length);
      for (int64_t row = 0; row < rows; ++row) {
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(
            order, {}, [&](int64_t i) { return input[row * length + i] * (1 - 2 * descends); });
        expected.insert(expected.end(), order.begin(), order.begin() + k);
      }
      EXPECT_EQ(select(input, k, {descends}, proto::I32, rows), expected) << k;
    }
}

/// Each check damages a copy of a valid call.
class RoutineTest : public testing::Test, protected RoutineCall {
protected:
  void start(const char *routine, const Shape &parameters) {
    run(routine, parameters);
    valid = call;
  }
  void expectRefusal(const std::string &message) {
    EXPECT_REFUSAL(harness.run(instruction), message);
    call = valid;
  }

  proto::LibraryCall valid;
};

TEST_F(RoutineTest, ChecksOperandsAndSelections) {
  add(call.add_inputs(), proto::F32, {2, 4});
  add(call.add_outputs(), proto::I64, {2, 1});
  start("top_k", {});
  call.mutable_outputs(0)->set_shape(1, 2);
  expectRefusal("output 0 reaches beyond its buffer");
  call.mutable_inputs(0)->set_shape(0, 3);
  expectRefusal("input 0 reaches beyond its buffer");
  *call.mutable_outputs(0)->mutable_view()->mutable_buffer() = call.inputs(0).view().buffer();
  expectRefusal("output 0 overlaps another operand");
  call.mutable_outputs(0)->mutable_view()->set_strides(0, 0);
  expectRefusal("output 0 is broadcast");
  call.mutable_inputs(0)->clear_dtype();
  expectRefusal("input 0 has an invalid dtype");
  call.mutable_workspace()->set_bytes(-1);
  expectRefusal("negative");
  call.set_tf32(true);
  expectRefusal("is for GPUs");

  call.set_routine("fft");
  expectRefusal("this device has no routine 'fft'");
  call.clear_inputs();
  expectRefusal("the routine 'top_k' needs 1 input");
  call.mutable_inputs(0)->mutable_view()->set_strides(0, 0);
  expectRefusal("dense operands");
  call.mutable_inputs(0)->set_dtype(proto::I32);
  expectRefusal("an f32 input");
  add(call.mutable_outputs(0), proto::I64, {2, 5});
  expectRefusal("with k at most n");
  call.set_routine("sort");
  expectRefusal("one parameter");
  call.set_routine("sort");
  call.add_parameters(0);
  expectRefusal("16 bytes of workspace");
}

TEST_F(RoutineTest, ChecksConvolutions) {
  // A window of 2 slides over 4 elements.
  add(call.add_inputs(), proto::F32, {1, 4, 1, 1});
  add(call.add_inputs(), proto::F32, {1, 1, 2, 1});
  add(call.add_outputs(), proto::F32, {1, 3, 1, 1});
  start("convolve", {2, 1, 0, 1});
  add(call.mutable_inputs(1), proto::F32, {1, 2, 2, 1});
  expectRefusal("agree about the batch, groups, channels and filters");
  call.mutable_inputs(0)->set_shape(0, 0);
  expectRefusal("not empty");
  call.set_parameters(2, 1);
  expectRefusal("as many windows as fit");
  call.set_parameters(1, 0);
  expectRefusal("too small or too large");
  call.mutable_parameters()->Truncate(1);
  expectRefusal("one to three dimensions");
  call.mutable_inputs(0)->set_dtype(proto::BF16);
  expectRefusal("one floating-point type");
  for (auto *operand : {call.mutable_inputs(0), call.mutable_inputs(1), call.mutable_outputs(0)})
    operand->set_dtype(proto::F16);
  expectRefusal("bf16, f32 or f64 on a CPU");
}

TEST_F(RoutineTest, ChecksExperts) {
  // Six tokens choose two of three experts, which have no second matrix.
  add(call.add_inputs(), proto::F32, {6, 4});
  add(call.add_inputs(), proto::F32, {3, 1, 5, 4});
  add(call.add_inputs(), proto::I64, {6, 2});
  add(call.add_inputs(), proto::F32, {6, 2});
  add(call.add_outputs(), proto::F32, {6, 5});
  call.set_routine("experts");
  for (int64_t parameter : {12, 0, 0, 0, 0b10011, 0, 0})
    call.add_parameters(parameter);
  auto describe = [&] { return ExpertsCall(call); };
  EXPECT_THROW(describe(), Error) << "it has no region";
  call.mutable_region()->set_tasks(1);
  EXPECT_EQ(describe().o, 5);

  const proto::LibraryCall valid = call;
  std::vector<std::function<void()>> damages{
      [&] { call.set_parameters(ExpertsCall::Capacity, 13); },
      [&] { call.set_parameters(ExpertsCall::IsUpTransposed, 1); },
      [&] { call.set_parameters(ExpertsCall::Present, 0b11011); },
      [&] { call.set_routine("experts_grad"); },
      [&] { call.mutable_inputs(2)->set_dtype(proto::I32); },
      [&] { call.mutable_inputs(3)->set_shape(0, 5); },
      [&] { call.clear_outputs(); }};
  for (const auto &damage : damages) {
    call = valid;
    damage();
    EXPECT_THROW(describe(), Error) << call.ShortDebugString();
  }
}

} // namespace
} // namespace autopar::test
