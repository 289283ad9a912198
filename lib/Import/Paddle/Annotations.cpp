#include "Annotations.h"

#include "autopar/Dialect/Dist.h"

namespace autopar::paddle {

static std::string printMesh(const Placement &placement) {
  require(placement.axisNames.size() == placement.axisSizes.size() && !placement.ranks.empty(),
          "a ProcessMesh is damaged");
  SmallVector<std::string> axes;
  for (auto [name, size] : llvm::zip_equal(placement.axisNames, placement.axisSizes)) {
    require(llvm::all_of(name, [](char letter) { return llvm::isAlnum(letter) || letter == '_'; }),
            "the mesh's axis " + cite(name) + " needs a name of letters, digits and '_'");
    axes.push_back(name + "=" + std::to_string(size));
  }
  return llvm::join(axes, ",");
}

std::string findMesh(Graph &graph) {
  std::vector<const Placement *> placements;
  for (const Weight &weight : llvm::make_second_range(graph.weights))
    placements.push_back(weight.placement.get());
  for (const Body &body : graph.bodies)
    for (const Op &op : body.ops)
      placements.push_back(op.placement.get());
  std::erase(placements, nullptr);
  if (placements.empty())
    return "";

  const Placement &largest = **std::ranges::max_element(placements, {}, [](auto *own) {
    return std::pair(own->ranks.size(), own->axisNames.size());
  });
  std::string text = printMesh(largest);
  Mesh mesh = Mesh::parse(text);
  std::set<int64_t> ranks;
  for (const Placement *own : placements) {
    std::string other = printMesh(*own);
    for (auto [name, size] : llvm::zip_equal(own->axisNames, own->axisSizes))
      require(
          llvm::is_contained(llvm::zip(largest.axisNames, largest.axisSizes), std::tie(name, size)),
          "the program has the meshes " + cite(text) + " and " + cite(other) +
              ", but autopar needs one mesh, or one for each pipeline stage of the same shape");
    ranks.insert(own->ranks.begin(), own->ranks.end());
  }
  // Paddle gives each stage of a pipeline a mesh of other ranks.
  size_t stages = ranks.size() / largest.ranks.size();
  require(stages > 0 && ranks.size() % largest.ranks.size() == 0 &&
              (stages == 1 || !mesh.findAxis(AxisRole::Pipeline)),
          "the program's meshes overlap, so they are not the stages of a pipeline");
  if (stages == 1)
    return mesh.str();
  graph.warnings.insert("the program's " + std::to_string(stages) +
                        " meshes become the axis 'pp'; the compiler chooses where its stages are "
                        "cut, unless the strategy says so");
  return Mesh::parse("pp=" + std::to_string(stages) + "," + text).str();
}

/// The axes of each dimension, joined by "+".
static SmallVector<std::string> nameAxes(const Placement &placement, int64_t rank) {
  require(std::ssize(placement.dims) == rank, "a placement does not fit its tensor's dimensions");
  SmallVector<std::string> entries;
  for (const Dims &axes : placement.dims) {
    for (int64_t axis : axes)
      require(axis >= 0 && axis < std::ssize(placement.axisNames),
              "a placement names an axis that its mesh lacks");
    entries.push_back(llvm::join(pick(placement.axisNames, axes), "+"));
  }
  return entries;
}

bool placeGlobal(ap::GlobalOp global, const Placement &placement) {
  SmallVector<std::string> entries = nameAxes(placement, global.getType().getRank());
  llvm::replace(entries, std::string(), std::string("_"));
  auto axes = StringAttr::get(global.getContext(), llvm::join(entries, ","));
  if (!global->hasAttr(dist::axesName))
    global->setAttr(dist::axesName, axes);
  return global->getAttr(dist::axesName) == axes;
}

Tensor constrain(const Tensor &x, const Placement &placement) {
  SmallVector<std::string> entries = nameAxes(placement, x.rank());
  for (auto [entry, size] : llvm::zip_equal(entries, x.shape()))
    entry = std::to_string(size) + (entry.empty() ? "" : ":") + entry;
  TensorBuilder &builder = x.getBuilder();
  StringAttr layout = builder.getStringAttr("[" + llvm::join(entries, ", ") + "]");
  return {builder, dist::ConstrainOp::create(builder, x, layout, placement.isPartial)};
}

} // namespace autopar::paddle
