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
  explicit LayoutParser(std::string_view text) : Scanner(text) {}

  NamedLayout parse() {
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
    return {std::move(layout), std::move(names)};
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
    names.emplace_back(word);
    return {static_cast<int>(names.size()) - 1};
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
    expect("(");
    do {
      int64_t stage = parseNumber();
      if (!layout.stages.empty() && stage <= layout.stages.back())
        throw Error("stages must ascend");
      layout.stages.push_back(static_cast<int>(std::min<int64_t>(stage, Mesh::maxRanks)));
    } while (accept(","));
    expect(")");
  }

  std::vector<std::string> names;
  int64_t elements = 1;
};
} // namespace

static void resolveStages(Layout &layout, const Mesh &mesh) {
  std::optional<Axis> pipeline = mesh.findAxis(AxisRole::Pipeline);
  if (!pipeline)
    throw Error("names stages, but mesh " + quote(mesh.str()) + " has no pipeline axis");
  if (layout.stages.back() >= pipeline->size)
    throw Error("there is no stage " + std::to_string(layout.stages.back()) + " among " +
                std::to_string(pipeline->size));
  Axes axes = {*pipeline};
  if (std::ssize(layout.stages) == pipeline->size)
    layout.stages.clear();
  else if (overlap(layout.getSplitAxes(), axes) ||
           (overlap(layout.partial, axes) && !subtract(axes, layout.partial).empty()))
    throw Error("with stages, axis " + quote(mesh.str(*pipeline)) +
                " can split no dimension, and no part of it alone can be partial");
}

NamedLayout NamedLayout::parse(std::string_view text) try {
  return LayoutParser(text).parse();
} catch (const Error &error) {
  throw Error("layout " + quote(text) + ": " + error.what());
}

Layout NamedLayout::resolve(const Mesh &mesh, std::string_view text) const try {
  Axes used;
  for (const std::string &name : axisNames) {
    Axis axis = mesh.parseAxis(name);
    if (overlap(used, {{axis}}))
      throw Error("axis " + quote(mesh.getName(axis.index)) + " is used twice");
    used.push_back(axis);
  }
  Layout layout = structure;
  auto lookUp = [&](Axes &axes) {
    for (Axis &axis : axes)
      axis = used[axis.index];
  };
  for (DimLayout &dim : layout.dims)
    for (Factor &factor : dim.factors)
      lookUp(factor.axes);
  lookUp(layout.partial);
  if (!layout.stages.empty())
    resolveStages(layout, mesh);
  return layout.canonical();
} catch (const Error &error) {
  throw Error("layout " + quote(text) + ": " + error.what());
}

Layout Layout::parse(std::string_view text, const Mesh &mesh) {
  return NamedLayout::parse(text).resolve(mesh, text);
}

std::string Layout::str(const Mesh &mesh) const {
  auto printAxis = [&](const Axis &axis) { return mesh.str(axis); };
  auto printFactor = [&](const Factor &factor) {
    return std::to_string(factor.size) + (factor.axes.empty() ? "" : ":") +
           joinWith(factor.axes, "+", printAxis);
  };
  auto printDim = [&](const DimLayout &dim) {
    return dim.isSplit() ? joinWith(dim.factors, " x ", printFactor)
                         : std::to_string(dim.getSize());
  };
  std::string text = "[" + joinWith(dims, ", ", printDim) + "]";
  if (!partial.empty())
    text += " " + std::string(partialWords[static_cast<int>(reduction)]) + "(" +
            joinWith(partial, ", ", printAxis) + ")";
  if (!stages.empty())
    text +=
        " stages(" + joinWith(stages, ", ", [](int stage) { return std::to_string(stage); }) + ")";
  return text;
}

} // namespace autopar
