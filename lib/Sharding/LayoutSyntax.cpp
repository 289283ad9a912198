#include "autopar/Sharding/Layout.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Scanner.h"

#include <algorithm>
#include <cctype>

namespace autopar {

/// The keyword of each Reduction.
static constexpr std::string_view partialWords[] = {"partial", "partial_max", "partial_min"};
/// Leaves room to count the bytes of any element type in an int64_t.
static constexpr int64_t maxElements = int64_t{1} << 59;

namespace {
class LayoutParser : Scanner {
public:
  LayoutParser(std::string_view text, const Mesh &mesh) : Scanner(text), mesh(mesh) {}

  Layout parse() {
    Layout layout;
    expect("[");
    if (!accept("]")) {
      do
        layout.dims.push_back(parseDim());
      while (accept(","));
      expect("]");
    }
    for (Reduction reduction : {Reduction::Max, Reduction::Min, Reduction::Sum}) {
      if (!accept(partialWords[static_cast<int>(reduction)]))
        continue;
      layout.reduction = reduction;
      expect("(");
      layout.partial = parseAxes(",");
      expect(")");
      break;
    }
    if (accept("stages"))
      parseStages(layout);
    if (!isAtEnd())
      fail("'partial', 'stages' or the end");
    return layout.canonical();
  }

private:
  [[noreturn]] void fail(const std::string &expected) const {
    throw Error("expected " + expected + " at " + (rest.empty() ? "the end" : quote(rest)));
  }

  void expect(std::string_view token) {
    if (!accept(token))
      fail(quote(token));
  }

  int64_t parseNumber() {
    std::optional<int64_t> value = acceptCount();
    if (!value)
      fail("a number from 0 to 2^59");
    return *value;
  }

  Axis parseAxis() {
    rest = trim(rest);
    auto end = std::ranges::find_if_not(
        rest, [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '/' || c == '%'; });
    std::string_view word(rest.begin(), end);
    if (word.empty())
      fail("an axis");
    rest.remove_prefix(word.size());
    Axis axis = mesh.parseAxis(word);
    for (const Axis &other : used)
      if (other.overlaps(axis))
        throw Error("axis " + quote(mesh.getName(axis.index)) + " is used twice");
    used.push_back(axis);
    return axis;
  }

  Axes parseAxes(std::string_view separator) {
    Axes axes;
    do
      axes.push_back(parseAxis());
    while (accept(separator));
    return axes;
  }

  DimLayout parseDim() {
    DimLayout dim;
    do {
      Factor &factor = dim.factors.emplace_back();
      factor.size = parseNumber();
      if (factor.size > maxElements / elements)
        throw Error("has more than 2^59 elements");
      elements *= std::max<int64_t>(factor.size, 1);
      if (accept(":"))
        factor.axes = parseAxes("+");
    } while (accept("x"));
    return dim;
  }

  void parseStages(Layout &layout) {
    std::optional<Axis> pipeline = mesh.findAxis(AxisRole::Pipeline);
    if (!pipeline)
      throw Error("names stages, but mesh " + quote(mesh.str()) + " has no pipeline axis");
    expect("(");
    do {
      int64_t stage = parseNumber();
      if (stage >= pipeline->size)
        throw Error("there is no stage " + std::to_string(stage) + " among " +
                    std::to_string(pipeline->size));
      if (!layout.stages.empty() && stage <= layout.stages.back())
        throw Error("stages must ascend");
      layout.stages.push_back(static_cast<int>(stage));
    } while (accept(","));
    expect(")");

    Axes stageAxis = {*pipeline};
    if (std::ssize(layout.stages) == pipeline->size)
      layout.stages.clear();
    else if (overlap(layout.getSplitAxes(), stageAxis) ||
             (overlap(layout.partial, stageAxis) && !subtract(stageAxis, layout.partial).empty()))
      throw Error("with stages, axis " + quote(mesh.str(*pipeline)) +
                  " can split no dimension, and no part of it alone can be partial");
  }

  const Mesh &mesh;
  Axes used;
  int64_t elements = 1;
};
} // namespace

Layout Layout::parse(std::string_view text, const Mesh &mesh) {
  try {
    return LayoutParser(text, mesh).parse();
  } catch (const Error &error) {
    throw Error("layout " + quote(text) + ": " + error.what());
  }
}

template <typename Item, typename Print>
static std::string join(const std::vector<Item> &items, std::string_view separator, Print print) {
  std::string text;
  for (const Item &item : items) {
    if (&item != &items.front())
      text += separator;
    text += print(item);
  }
  return text;
}

std::string Layout::str(const Mesh &mesh) const {
  auto printAxis = [&](const Axis &axis) { return mesh.str(axis); };
  auto printFactor = [&](const Factor &factor) {
    return std::to_string(factor.size) + (factor.axes.empty() ? "" : ":") +
           join(factor.axes, "+", printAxis);
  };
  auto printDim = [&](const DimLayout &dim) {
    return dim.isSplit() ? join(dim.factors, " x ", printFactor) : std::to_string(dim.getSize());
  };
  std::string text = "[" + join(dims, ", ", printDim) + "]";
  if (!partial.empty())
    text += " " + std::string(partialWords[static_cast<int>(reduction)]) + "(" +
            join(partial, ", ", printAxis) + ")";
  if (!stages.empty())
    text += " stages(" + join(stages, ", ", [](int stage) { return std::to_string(stage); }) + ")";
  return text;
}

} // namespace autopar
