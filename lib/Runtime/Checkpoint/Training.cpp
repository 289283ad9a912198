#include "Training.h"

#include "autopar/Support/Error.h"

#include <nlohmann/json.hpp>

namespace autopar::checkpoint {

using Json = nlohmann::json;

Training::Training(const LoadedExecutable &executable) : mesh(executable.getMesh()) {
  Json report = Json::parse(executable.getMessage().report(), nullptr, /*allow_exceptions=*/false);
  if (!report.contains("strategy"))
    return;
  try {
    const Json &options = report.at("strategy");
    strategy = options.dump();
    merge.steps =
        std::max<int64_t>(options.value("/gradient_merge/k_steps"_json_pointer, int64_t{1}), 1);
    merge.initialLossScale = options.value("/amp/init_loss_scaling"_json_pointer, 1.0);
    if (options.contains("/communication/local_sgd"_json_pointer))
      for (int axis = 0; axis < mesh.getNumAxes(); ++axis)
        if (AxisRole role = mesh.getRole(axis);
            role == AxisRole::Data || role == AxisRole::Sharding)
          localAxes.push_back(mesh.getAxis(axis));
  } catch (const Json::exception &error) {
    throw Error(std::string("the strategy in the executable's report is malformed: ") +
                error.what());
  }
}

int64_t getReplica(const Mesh &mesh, const Axes &axes, int rank) {
  int64_t replica = 0;
  for (const Axis &axis : axes)
    replica = replica * axis.size + mesh.getCoordinate(rank, axis);
  return replica;
}

bool hasTerms(const TensorSpec &spec) {
  const std::string &name = spec.getName();
  return spec.role == proto::Tensor::OPTIMIZER && !spec.shape.empty() &&
         spec.shape.front() == getGroupSize(spec.layout.dims.front().getAxes()) &&
         (name.ends_with(gradientSumSuffix) || name.ends_with(".velocity") ||
          name.ends_with(".held"));
}

} // namespace autopar::checkpoint
