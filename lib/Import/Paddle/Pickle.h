#ifndef AUTOPAR_LIB_IMPORT_PADDLE_PICKLE_H
#define AUTOPAR_LIB_IMPORT_PADDLE_PICKLE_H

#include "Import/Support.h"

#include <deque>

namespace autopar::paddle {

/// A pickle as plain data. Where Python would import or call something, this keeps only the name
/// and the arguments, so no code of a file's choosing ever runs.
class Pickle {
public:
  enum class Kind : uint8_t { None, Integer, Real, Text, Bytes, List, Dict, Global, Call };

  struct Object {
    /// The value of a key that is text, or null.
    const Object *find(StringRef key) const;
    /// Refuses an item that is missing or of another kind.
    const Object &at(size_t position, Kind wanted) const;

    Kind kind = Kind::None;
    int64_t integer = 0;
    /// Text and bytes point into the file. A global or a call has the name without its module.
    StringRef text;
    /// The items of a list or a tuple, or the arguments of a call.
    std::vector<const Object *> items;
    /// A call has entries too if it makes an OrderedDict.
    std::vector<std::pair<const Object *, const Object *>> entries;
    const Object *state = nullptr;
  };

  /// Throws Error.
  explicit Pickle(StringRef bytes);
  const Object &getRoot() const { return *stack.back(); }

private:
  void run(char opcode);
  StringRef take(uint64_t count);
  uint64_t takeNumber(size_t width);
  StringRef takeLine();
  Object &push(Kind kind, StringRef text = {});
  Object &top();
  Object *pop();
  std::vector<const Object *> popAll(size_t count);
  std::vector<const Object *> popToMark();
  void addEntries(const std::vector<const Object *> &pairs);
  void recall(uint64_t key);

  StringRef rest;
  std::deque<Object> objects;
  std::vector<Object *> stack;
  std::vector<size_t> marks;
  std::map<uint64_t, Object *> memo;
};

} // namespace autopar::paddle

#endif // AUTOPAR_LIB_IMPORT_PADDLE_PICKLE_H
