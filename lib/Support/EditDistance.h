#ifndef AUTOPAR_LIB_SUPPORT_EDITDISTANCE_H
#define AUTOPAR_LIB_SUPPORT_EDITDISTANCE_H

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

namespace autopar {

/// Insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
inline size_t getEditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

} // namespace autopar

#endif // AUTOPAR_LIB_SUPPORT_EDITDISTANCE_H
