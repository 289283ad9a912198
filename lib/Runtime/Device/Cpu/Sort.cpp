// "sort": for each row of an input [..., n], the first k positions of its stable sort, as i64
// [..., k]. The parameter is 1 for descending order. NaN is the largest, and -0 equals +0.

#include "Runtime/Device/Routine.h"
#include "autopar/Runtime/Device/Cpu/Operations.h"

#include <cmath>

namespace autopar {

namespace {

/// The position breaks ties, so any sorting algorithm is stable, and none needs more memory.
struct SortItem {
  uint64_t key;
  int64_t position;

  bool operator<(const SortItem &other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// An unsigned number that is ordered like the value.
template <typename T>
uint64_t getSortKey(T value) {
  constexpr uint64_t sign = uint64_t{1} << 63;
  if constexpr (std::is_unsigned_v<T>) {
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(int64_t{value}) ^ sign;
  } else if constexpr (std::is_same_v<T, double>) {
    auto bits = std::bit_cast<uint64_t>(value == 0 ? 0.0 : value);
    return std::isnan(value) ? UINT64_MAX : bits < sign ? bits | sign : ~bits;
  } else {
    return getSortKey<double>(static_cast<float>(value));
  }
}

template <typename T>
void readSortItems(const std::byte *input, int64_t row, bool descends, std::span<SortItem> items) {
  const T *values = reinterpret_cast<const T *>(input) + row * items.size();
  for (int64_t i = 0; i < std::ssize(items); ++i)
    items[i] = {getSortKey(values[i]) ^ (descends ? UINT64_MAX : 0), i};
}

auto *chooseSortReader(proto::DType dtype) {
  switch (dtype) {
  case proto::F32:
    return &readSortItems<float>;
  case proto::F64:
    return &readSortItems<double>;
  case proto::F16:
    return &readSortItems<Float16>;
  case proto::BF16:
    return &readSortItems<BFloat16>;
  case proto::I8:
    return &readSortItems<int8_t>;
  case proto::I16:
    return &readSortItems<int16_t>;
  case proto::I32:
    return &readSortItems<int32_t>;
  case proto::I64:
    return &readSortItems<int64_t>;
  case proto::U16:
    return &readSortItems<uint16_t>;
  case proto::U32:
    return &readSortItems<uint32_t>;
  case proto::U64:
    return &readSortItems<uint64_t>;
  default:
    return &readSortItems<uint8_t>;
  }
}

void sortFirst(std::span<SortItem> items, int64_t k) {
  auto middle = items.begin() + k;
  // A small heap turns most items away with one comparison.
  if (16 * k <= std::ssize(items))
    return std::partial_sort(items.begin(), middle, items.end());
  std::nth_element(items.begin(), middle, items.end());
  std::sort(items.begin(), middle);
}

std::function<void()> prepareSort(const proto::LibraryCall &call, const Bindings &bindings,
                                  CpuContext &context) {
  RowSelection sizes(call);
  requireOfCall(call,
                call.parameters_size() == 1 && (call.parameters(0) == 0 || call.parameters(0) == 1),
                "one parameter, which is 0 or 1");
  int64_t rows = sizes.k == 0 ? 0 : sizes.rows;
  requireOfCall(call,
                rows == 0 || call.workspace().bytes() / int64_t{sizeof(SortItem)} >= sizes.length,
                "16 bytes of workspace for each element of a row");
  const std::byte *input = bindings.getAddress(call.inputs(0).view().buffer());
  auto *positions =
      reinterpret_cast<int64_t *>(bindings.getAddress(call.outputs(0).view().buffer()));
  auto *read = chooseSortReader(call.inputs(0).dtype());
  bool descends = call.parameters(0) == 1;
  // Sorting does more for each element than a kernel.
  return divide(context.workers, rows, 8 * rows * sizes.length / pieceElements,
                [=, &bindings](int64_t begin, int64_t end, int thread) {
                  std::span items(reinterpret_cast<SortItem *>(bindings.getWorkspace(thread)),
                                  sizes.length);
                  for (int64_t row = begin; row < end; ++row) {
                    read(input, row, descends, items);
                    sortFirst(items, sizes.k);
                    std::ranges::transform(items.first(sizes.k), positions + row * sizes.k,
                                           &SortItem::position);
                  }
                });
}

const Routine<CpuContext> sortRoutine("sort", prepareSort);

} // namespace

} // namespace autopar
