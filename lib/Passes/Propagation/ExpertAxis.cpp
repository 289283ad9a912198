#include "ExpertAxis.h"

#include "Analysis/StackedWeights.h"
#include "autopar/Analysis/Activations.h"
#include "autopar/Dialect/Dist.h"

namespace autopar {

/// Returns whether the weight is split over the axis.
static bool addExpertAxis(ap::GlobalOp weight, int64_t dim, const Axis &axis,
                          dist::Layouts &layouts) {
  if (const Layout *given = layouts.get(weight))
    return dist::uses(*given, {axis});
  std::vector<Axes> dims(weight.getType().getRank());
  if (auto text = weight->getAttrOfType<StringAttr>(dist::axesName))
    dims = dist::parseDimAxes(text, layouts.getMesh());
  if (llvm::none_of(dims, [&](const Axes &axes) { return overlap(axes, {{axis}}); }))
    dims[dim].push_back(axis);
  dist::setDimAxes(weight, dims, layouts.getMesh());
  return true;
}

static StringRef explainUnsplit(ArrayRef<ap::ExpertsOp> layers) {
  if (layers.empty())
    return "the model has none; autopar.experts() makes them of your own layer";
  if (llvm::all_of(layers, [](ap::ExpertsOp op) { return shapeOf(op.getUp()).front() == 1; }))
    return "a layer has only one";
  return "their matrices are not stacked in one parameter";
}

void splitOverExpertAxis(ModuleOp module, Factors &factors) {
  dist::Layouts layouts(module);
  Axes axes = dist::getExpertAxes(layouts.getMesh());
  ap::EntryOp entry = ap::findStep(module);
  if (!entry)
    return;
  auto layers = llvm::to_vector(entry.getOps<ap::ExpertsOp>());
  if (layers.empty() && module->hasAttr(dist::strategyName) &&
      dist::getStrategy(module).experts().has_capacity())
    emitWarning(module.getLoc(), "experts.capacity has no effect: the model has no mixture of "
                                 "experts; autopar.experts() makes one of your own layer");
  if (axes.empty())
    return;
  SymbolTable symbols(module);
  DenseSet<Operation *> activations = findActivationOps(entry, symbols);
  int64_t mostExperts = 0;
  for (ap::ExpertsOp op : layers)
    for (ap::GlobalOp weight : findExpertWeights(op, symbols, activations))
      if (std::optional<int64_t> dim = findExpertDim(op, 'e', weight, factors);
          dim && addExpertAxis(weight, *dim, axes.front(), layouts))
        mostExperts = std::max(mostExperts, shapeOf(op.getUp()).front());
  std::string name = layouts.getMesh().str(axes.front());
  int64_t ranks = axes.front().size;
  if (mostExperts == 0)
    emitWarning(module.getLoc()) << "the axis '" << name << "' splits the batch, but no experts: "
                                 << explainUnsplit(layers);
  else if (mostExperts < ranks)
    emitWarning(module.getLoc()) << "no experts are left for " << ranks - mostExperts << " of the "
                                 << ranks << " ranks along '" << name << "': a layer has "
                                 << mostExperts << "; give those ranks to another axis";
}

/// With dp=2 and ep=2, `8:dp+ep+micro` becomes `2:dp x 2 x 2:micro`.
Layout gatherOver(Layout layout, const Axes &axes) {
  for (DimLayout &dim : layout.dims) {
    std::vector<Factor> factors;
    for (Factor rest : dim.factors) {
      while (true) {
        auto lost = llvm::find_if(rest.axes, [&](const Axis &x) { return overlap({{x}}, axes); });
        if (lost == rest.axes.end())
          break;
        Axes major(rest.axes.begin(), lost), minor(lost + 1, rest.axes.end());
        int64_t before = getGroupSize(major), size = lost->size;
        if (minor.empty() || !divideEvenly({rest.axes.begin(), lost + 1}, rest.size)) {
          rest.axes = major;
          break;
        }
        factors.insert(factors.end(), {{before, major}, {size, {}}});
        rest = {rest.size / before / size, minor};
      }
      factors.push_back(rest);
    }
    dim.factors = std::move(factors);
  }
  return layout.canonical();
}

} // namespace autopar
