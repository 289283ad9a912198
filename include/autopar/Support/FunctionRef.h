#ifndef AUTOPAR_SUPPORT_FUNCTIONREF_H
#define AUTOPAR_SUPPORT_FUNCTIONREF_H

#include <type_traits>

namespace autopar {

template <typename Signature>
class FunctionRef;

/// A callable that is borrowed, so that passing one never allocates.
template <typename Result, typename... Arguments>
class FunctionRef<Result(Arguments...)> {
public:
  template <typename Callable>
    requires std::is_invocable_r_v<Result, const Callable &, Arguments...>
  FunctionRef(const Callable &target)
      : callable(&target), call([](const void *erased, Arguments... arguments) -> Result {
          return (*static_cast<const Callable *>(erased))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return call(callable, arguments...); }

private:
  const void *callable;
  Result (*call)(const void *, Arguments...);
};

} // namespace autopar

#endif // AUTOPAR_SUPPORT_FUNCTIONREF_H
