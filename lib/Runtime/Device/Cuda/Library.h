#ifndef AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_LIBRARY_H
#define AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_LIBRARY_H

#include <string>

/// The symbol that NVIDIA's headers mean by a function's name: "cuMemAlloc_v2" for cuMemAlloc.
#define AUTOPAR_SYMBOL(name) AUTOPAR_SPELLING(name)
#define AUTOPAR_SPELLING(name) #name

namespace autopar::cuda {

/// One of NVIDIA's shared libraries. It stays loaded, since their threads and handlers outlive us.
class Library {
public:
  /// Throws Error, with `advice` at its end, if it cannot be opened.
  Library(std::string soname, std::string_view advice);

  /// Throws Error if the library lacks the symbol.
  void *find(const char *symbol) const;

private:
  std::string soname;
  void *handle;
};

template <typename Signature, auto Fail>
class Checked;

/// A library's function whose status is 0 on success. For any other, calling it has `Fail(status,
/// name)` throw.
template <typename Status, typename... Parameters, auto Fail>
class Checked<Status(Parameters...), Fail> {
public:
  Checked(const Library &library, const char *name, const char *symbol)
      : unchecked(reinterpret_cast<Status (*)(Parameters...)>(library.find(symbol))), name(name) {}

  void operator()(Parameters... arguments) const { check(unchecked(arguments...)); }
  void check(Status status) const {
    if (status != Status())
      Fail(status, name);
  }

  /// For destructors, and for statuses that are answers.
  Status (*const unchecked)(Parameters...);

private:
  const char *name;
};

} // namespace autopar::cuda

#endif // AUTOPAR_LIB_RUNTIME_DEVICE_CUDA_LIBRARY_H
