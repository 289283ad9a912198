#include "FactorClasses.h"

namespace autopar {

FactorClasses::Id FactorClasses::create(int64_t size) {
  auto id = static_cast<Id>(classes.size());
  classes.push_back({size, id});
  return id;
}

FactorClasses::Id FactorClasses::find(Id id) {
  while (classes[id].parent != id)
    id = classes[id].parent = classes[classes[id].parent].parent;
  return id;
}

void FactorClasses::appendLeaves(Id id, SmallVectorImpl<Id> &leaves) {
  id = find(id);
  if (classes[id].major != none) {
    appendLeaves(classes[id].major, leaves);
    appendLeaves(classes[id].minor, leaves);
  } else if (classes[id].size > 1) {
    leaves.push_back(id);
  }
}

void FactorClasses::tieEnds(SmallVectorImpl<Id> &a, SmallVectorImpl<Id> &b, bool fromMajor) {
  // Dividing a class may divide one that is already on a stack, so leaves are found late.
  auto expose = [&](SmallVectorImpl<Id> &stack) {
    while (!stack.empty()) {
      Class top = classes[stack.back() = find(stack.back())];
      if (top.major == none && top.size > 1)
        return true;
      stack.pop_back();
      if (top.major != none)
        stack.append({fromMajor ? top.minor : top.major, fromMajor ? top.major : top.minor});
    }
    return false;
  };
  while (expose(a) && expose(b)) {
    Id large = a.back(), small = b.back();
    if (classes[large].size < classes[small].size)
      std::swap(large, small);
    int64_t size = classes[large].size, part = classes[small].size;
    if (size % part != 0)
      return;
    if (size == part) {
      classes[large].isUnshardable |= classes[small].isUnshardable;
      classes[small].parent = large;
      a.pop_back();
      b.pop_back();
      continue;
    }
    Id major = create(fromMajor ? part : size / part),
       minor = create(fromMajor ? size / part : part);
    classes[major].isUnshardable = classes[minor].isUnshardable = classes[large].isUnshardable;
    classes[large].major = major;
    classes[large].minor = minor;
  }
}

void FactorClasses::tie(ArrayRef<Id> a, ArrayRef<Id> b) {
  SmallVector<Id> first(a), second(b);
  for (bool fromMajor : {true, false}) {
    std::ranges::reverse(first);
    std::ranges::reverse(second);
    tieEnds(first, second, fromMajor);
  }
}

void FactorClasses::markUnshardable(Id id) {
  SmallVector<Id> leaves;
  appendLeaves(id, leaves);
  for (Id leaf : leaves)
    classes[leaf].isUnshardable = true;
}

SmallVector<FactorClasses::Leaf> FactorClasses::getLeaves(Id id) {
  SmallVector<Id> leaves;
  appendLeaves(id, leaves);
  return llvm::map_to_vector(
      leaves, [&](Id leaf) { return Leaf{classes[leaf].size, classes[leaf].isUnshardable, leaf}; });
}

} // namespace autopar
