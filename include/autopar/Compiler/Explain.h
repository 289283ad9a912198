#ifndef AUTOPAR_COMPILER_EXPLAIN_H
#define AUTOPAR_COMPILER_EXPLAIN_H

#include "autopar/Compiler/Compiler.h"
#include "autopar/Strategy/Mapping.h"

namespace autopar {

// Neither function generates kernels. Both take a strategy as `compile` does, and throw Error.

struct Planned {
  /// The strategy is complete, so compiling with it searches no more.
  proto::Strategy strategy;
  /// One line on the plan, its time and its memory.
  std::string summary;
  std::optional<Mapping> mapping;
};

Planned plan(const Source &program, const std::optional<proto::Strategy> &strategy, bool maps);

/// One explanation, as JSON, text and HTML.
struct Explanation {
  /// The report, with more keys.
  std::string json;
  std::string text;
  /// One page that loads nothing else.
  std::string html;
};

Explanation explain(const Source &program, const std::optional<proto::Strategy> &strategy);

} // namespace autopar

#endif // AUTOPAR_COMPILER_EXPLAIN_H
