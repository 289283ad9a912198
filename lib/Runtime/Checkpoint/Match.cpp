#include "Match.h"

#include "IO/WeightNames.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Text.h"

#include <set>

namespace autopar::checkpoint {
namespace {

bool isCount(const TensorSpec &spec) {
  return spec.role == proto::Tensor::COUNTER && spec.dtype == proto::I64 && spec.shape.empty();
}

bool fits(const StoredTensor &tensor, const TensorSpec &spec) {
  std::span<const int64_t> stored = tensor.shape, wanted = spec.shape;
  return tensor.dtype == spec.dtype && (tensor.rows == Rows::PartialSums) == hasPartialSums(spec) &&
         std::ranges::equal(stored.subspan(tensor.rows == Rows::None ? 0 : 1),
                            wanted.subspan(hasPartialSums(spec) ? 1 : 0));
}

using Index = std::map<std::string_view, const StoredTensor *>;

Index indexNames(const Manifest &manifest) {
  Index index;
  for (const StoredTensor &tensor : manifest.tensors)
    for (const std::string &name : tensor.names)
      index[name] = &tensor;
  return index;
}

/// The entry for the first of the tensor's names that has one.
Index::const_iterator findAlias(const Index &index, const TensorSpec &spec) {
  auto name = std::ranges::find_if(spec.names,
                                   [&](const std::string &other) { return index.contains(other); });
  return name == spec.names.end() ? index.end() : index.find(*name);
}

class Matcher {
public:
  Matcher(const LoadedExecutable &executable, const Training &training, Reader &reader,
          bool isPartial)
      : state(executable.getState()), saved(reader.getManifest().merge), wanted(training.merge),
        reader(reader), isPartial(isPartial),
        trains(findEntry(executable.getProgram(0), "train") != nullptr),
        stored(indexNames(reader.getManifest())) {
    for (const StoredTensor &tensor : reader.getManifest().tensors)
      storedSlots[tensor.slot][tensor.owner] = &tensor;
    for (const TensorSpec &spec : state)
      if (spec.role == proto::Tensor::OPTIMIZER && stored.contains(spec.getName()))
        resumedSlots[spec.owner].insert(spec.slot);
  }

  std::vector<Source> run() {
    examineMerge();
    std::vector<Source> sources;
    sources.reserve(state.size());
    for (const TensorSpec &spec : state) {
      bool isDerived = spec.isCopy() && !stored.contains(spec.getName());
      sources.push_back(isDerived ? copyWeight(state[spec.owner]) : match(spec));
    }
    if (!isPartial)
      requireComplete();
    return sources;
  }

private:
  /// 0 if the checkpoint has no such counter.
  template <typename Value>
  Value readCounter(std::string_view name, proto::DType dtype) {
    Value value = 0;
    auto found = stored.find(name);
    if (found == stored.end())
      return value;
    if (found->second->dtype != dtype || !found->second->shape.empty())
      throw Error(quote(name) + " is not a scalar of type " + std::string(getName(dtype)));
    reader.verify(*found->second, Shard());
    reader.read(*found->second, Shard(), reinterpret_cast<std::byte *>(&value));
    return value;
  }

  /// Accumulated gradients go on only in an accumulation of the same length and loss scale.
  void examineMerge() {
    int64_t merged = readCounter<int64_t>(callsName, proto::I64) % saved.steps;
    if (merged == 0 || !trains) {
      keepsCalls = saved.steps == wanted.steps;
      return;
    }
    auto scale = readCounter<double>(lossScaleName, proto::F64);
    bool holdsScale = std::ranges::count(state, lossScaleName, &TensorSpec::getName) > 0;
    bool isSameScale = (scale != 0 ? scale : saved.initialLossScale) ==
                       (scale != 0 && holdsScale ? scale : wanted.initialLossScale);
    keepsCalls = keepsSums = saved.steps == wanted.steps && isSameScale;
    if (!keepsSums && !isPartial)
      throw Error("it holds the merged gradients of " + std::to_string(merged) + " of " +
                  std::to_string(saved.steps) + " steps, which this strategy's " +
                  (isSameScale ? "gradient_merge.k_steps" : "loss scale") +
                  " cannot continue; finish the merge under the strategy in its manifest and save "
                  "again, or ask for a partial load, which drops them");
  }

  /// A master that the checkpoint lacks follows its weight.
  Source copyWeight(const TensorSpec &weight) const {
    auto alias = findAlias(stored, weight);
    if (alias == stored.end() || !fits(*alias->second, weight))
      return {Source::Keep};
    return {Source::Stored, alias->second};
  }

  /// For an executable that has one count for all weights.
  int64_t readCommonCount() {
    std::set<int64_t> counts;
    const Index &steps = storedSlots[proto::Tensor::STEP];
    for (const TensorSpec &spec : state)
      if (spec.slot == proto::Tensor::EXP_AVG && stored.contains(spec.getName())) {
        auto step = steps.find(stored.at(spec.getName())->owner);
        counts.insert(step == steps.end()
                          ? 0
                          : readCounter<int64_t>(step->second->names.front(), proto::I64));
      }
    if (counts.size() > 1 && !isPartial)
      throw Error("its weights have had from " + std::to_string(*counts.begin()) + " to " +
                  std::to_string(*counts.rbegin()) +
                  " updates, but this executable keeps one count for all; compile it again");
    return counts.empty() ? 0 : *counts.rbegin();
  }

  /// The source of state that the checkpoint lacks.
  Source replace(const TensorSpec &spec) {
    const std::string &name = spec.getName();
    if (isCount(spec) && name == updatesName)
      return {Source::Count, nullptr, readCommonCount()};
    if (isCount(spec) && spec.slot == proto::Tensor::STEP &&
        resumedSlots[spec.owner].contains(proto::Tensor::EXP_AVG))
      return {Source::Count, nullptr, readCounter<int64_t>(updatesName, proto::I64)};
    // Version 1 has no state for a weight that got no gradient, where PyTorch may give it one.
    bool wasIdle = reader.getManifest().version == 1 && spec.owner >= 0 &&
                   resumedSlots[spec.owner].empty() && !storedSlots[spec.slot].empty();
    if (spec.role != proto::Tensor::COUNTER && spec.role != proto::Tensor::CONSTANT && !wasIdle)
      missing.push_back(name);
    return {spec.isWeight() ? Source::Keep : Source::Zero};
  }

  Source match(const TensorSpec &spec) {
    const std::string &name = spec.getName();
    if (!keepsSums && spec.slot == proto::Tensor::GRADIENT_SUM)
      return {Source::Zero};
    if (!keepsCalls && spec.role == proto::Tensor::COUNTER && name == callsName)
      return {Source::Zero};
    if (!keepsCalls && name == dgcCallsName && isCount(spec)) {
      // The ramp goes on at the same update.
      uint64_t updates = readCounter<int64_t>(name, proto::I64) / saved.steps;
      return {Source::Count, nullptr, static_cast<int64_t>(updates * wanted.steps)};
    }

    auto alias = findAlias(stored, spec);
    if (alias == stored.end())
      return replace(spec);
    const StoredTensor &tensor = *alias->second;
    used.insert(&tensor);
    if (fits(tensor, spec))
      return {Source::Stored, &tensor};
    // A constant may follow the batch's shape, and the trainer has its own.
    if (spec.role == proto::Tensor::CONSTANT)
      return {Source::Keep};
    throw Error(quote(alias->first) + " is " + std::string(getName(tensor.dtype)) + " " +
                printShape(tensor.shape) + " there, but " + std::string(getName(spec.dtype)) + " " +
                printShape(spec.shape) + " in the program");
  }

  bool matters(const StoredTensor &tensor) const {
    if (tensor.role == proto::Tensor::OPTIMIZER)
      return trains && tensor.slot != proto::Tensor::BEFORE_MERGE &&
             (keepsSums || tensor.slot != proto::Tensor::GRADIENT_SUM);
    return tensor.role == proto::Tensor::PARAMETER || tensor.role == proto::Tensor::BUFFER;
  }

  void requireComplete() const {
    std::vector<std::string> lost;
    for (const StoredTensor &tensor : reader.getManifest().tensors)
      if (!used.contains(&tensor) && matters(tensor))
        lost.push_back(tensor.names.front());
    std::string faults;
    if (!missing.empty())
      faults += "it lacks " + listNames(missing, 1) + "; ";
    if (!lost.empty())
      faults += "it holds " + listNames(lost, 1) + ", for which the program has no place; ";
    if (!faults.empty())
      throw Error(faults + "use the model and optimizer that saved it, or ask for a partial load, "
                           "which takes only the state that both have");
  }

  std::span<const TensorSpec> state;
  MergeSettings saved, wanted;
  Reader &reader;
  bool isPartial, trains;
  bool keepsCalls = false, keepsSums = false;
  Index stored;
  /// The stored tensors of each slot, by their owners' names.
  std::map<proto::Tensor::Slot, Index> storedSlots;
  /// For each of the program's weights, the optimizer's slots that the checkpoint fills.
  std::map<int, std::set<proto::Tensor::Slot>> resumedSlots;
  std::set<const StoredTensor *> used;
  std::vector<std::string> missing;
};

} // namespace

std::vector<Source> matchState(const LoadedExecutable &executable, const Training &training,
                               Reader &reader, bool isPartial) {
  return Matcher(executable, training, reader, isPartial).run();
}

std::vector<const StoredTensor *> findCandidates(const LoadedExecutable &executable,
                                                 const Manifest &manifest) {
  Index stored = indexNames(manifest);
  std::vector<const StoredTensor *> candidates;
  for (const TensorSpec &spec : executable.getState()) {
    auto alias = findAlias(stored, spec);
    candidates.push_back(alias != stored.end() && fits(*alias->second, spec) ? alias->second
                                                                             : nullptr);
  }
  return candidates;
}

} // namespace autopar::checkpoint
