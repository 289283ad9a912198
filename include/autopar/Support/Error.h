#ifndef AUTOPAR_SUPPORT_ERROR_H
#define AUTOPAR_SUPPORT_ERROR_H

#include <stdexcept>
#include <string>

namespace autopar {

/// A refusal by the core or the runtime. Its message names the cause and the place.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Returns what `body` does, and puts `context` in front of the message of an Error that it throws.
template <typename Body>
auto withContext(const std::string &context, const Body &body) {
  try {
    return body();
  } catch (const Error &error) {
    throw Error(context + ": " + error.what());
  }
}

} // namespace autopar

#endif // AUTOPAR_SUPPORT_ERROR_H
