#ifndef AUTOPAR_CORE_MEANS_H
#define AUTOPAR_CORE_MEANS_H

#include <string_view>

// A loss such as the cross entropy divides by a count that differs between batches. To average the
// scalar output NAME over batches, the entry "evaluate" has hidden outputs for each term I of it:
//
//   ap.mean.term.I.NAME    The term. Absent if there is only one, which is then the output.
//   ap.mean.count.I.NAME   What it is divided by. Absent if that is the same in every batch.

namespace autopar {

constexpr std::string_view meanPartPrefix = "ap.mean.";
constexpr std::string_view meanTermPrefix = "ap.mean.term.";
constexpr std::string_view meanCountPrefix = "ap.mean.count.";

} // namespace autopar

#endif // AUTOPAR_CORE_MEANS_H
