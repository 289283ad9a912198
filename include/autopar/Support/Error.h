#ifndef AUTOPAR_SUPPORT_ERROR_H
#define AUTOPAR_SUPPORT_ERROR_H

#include <stdexcept>

namespace autopar {

/// A refusal by the core or the runtime. Its message names the cause and the place.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace autopar

#endif // AUTOPAR_SUPPORT_ERROR_H
