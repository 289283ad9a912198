#ifndef AUTOPAR_LIB_CAPI_RUNTIME_SUPPORT_H
#define AUTOPAR_LIB_CAPI_RUNTIME_SUPPORT_H

#include "autopar-c/Runtime.h"
#include "autopar/Runtime/Trainer.h"
#include "autopar/Support/Error.h"

#include <span>
#include <string>

struct AutoparOptions {
  autopar::TrainerOptions options;
};

struct AutoparTrainer {
  explicit AutoparTrainer(std::unique_ptr<autopar::Trainer> made)
      : trainer(std::move(made)), ranks(trainer->getRanks()) {}

  std::unique_ptr<autopar::Trainer> trainer;
  std::vector<int> ranks;
};

namespace autopar::capi {

/// Runs `body`, and turns what it throws into a status and the thread's last error.
AutoparStatus guard(FunctionRef<void()> body) noexcept;

template <typename T>
T *require(T *pointer, const char *name) {
  if (pointer == nullptr)
    throw Error(std::string(name) + " is NULL");
  return pointer;
}

/// Stores the new object that `make` returns. Clears the result first, so that a failure leaves
/// NULL.
template <typename T, typename Make>
AutoparStatus createObject(T **result, const char *name, const Make &make) {
  return guard([&] {
    *require(result, name) = nullptr;
    *result = make();
  });
}

/// The caller's array, once it is known to have room for `count` results.
template <typename T>
T *requireRoom(T *array, size_t capacity, size_t count) {
  if (capacity < count)
    throw Error("the result has " + std::to_string(count) + " elements, but its array holds " +
                std::to_string(capacity));
  return count == 0 ? array : require(array, "the result's array");
}

template <typename T>
const T *expose(std::span<const T> list, size_t *count) {
  if (count != nullptr)
    *count = list.size();
  return list.data();
}

} // namespace autopar::capi

#endif // AUTOPAR_LIB_CAPI_RUNTIME_SUPPORT_H
