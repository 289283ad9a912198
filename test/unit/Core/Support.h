#ifndef AUTOPAR_TEST_UNIT_CORE_SUPPORT_H
#define AUTOPAR_TEST_UNIT_CORE_SUPPORT_H

#include "autopar/Support/Error.h"

#include <gmock/gmock.h>

namespace autopar {

/// Matches a function that throws an Error whose message has all of `parts`.
template <typename... Parts>
auto refuses(const Parts &...parts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(parts)...));
}

} // namespace autopar

#endif // AUTOPAR_TEST_UNIT_CORE_SUPPORT_H
