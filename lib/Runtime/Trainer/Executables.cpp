#include "autopar/Runtime/Trainer/Executables.h"

#include "Strategy/Json.h"
#include "autopar/Core/Executable.h"
#include "autopar/IO/HostTensor.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <map>
#include <set>

namespace autopar {
namespace {

using Json = nlohmann::json;

bool onlyReads(const LoadedExecutable &executable) {
  return findEntry(executable.getProgram(0), "train") == nullptr ||
         executable.getMessage().strategy().optimizer().type() == "gradients";
}

/// The index of each state tensor, by its first name.
std::map<std::string_view, int> indexState(const LoadedExecutable &executable) {
  std::map<std::string_view, int> indices;
  for (const TensorSpec &spec : executable.getAllState())
    indices.emplace(spec.getName(), indices.size());
  return indices;
}

/// The first executable and a later one.
class Comparison {
public:
  Comparison(const Executables &all, size_t index)
      : first(*all.front()), other(*all[index]), number(std::to_string(index)) {}

  void requireReadable() const {
    compareDevices();
    requireAll(other, first, number);
    std::map<std::string_view, int> indices = indexState(first);
    for (const TensorSpec &spec : other.getAllState()) {
      auto own = indices.find(spec.getName());
      if (own == indices.end() || first.getAllState()[own->second].names != spec.names)
        refuse(quote(spec.getName()) + " is tied otherwise in the other");
      // It would renew only its own copies, and leave the rest stale.
      if (spec.slot == proto::Tensor::ROUNDED)
        refuse("one that only reads the state needs amp.resident_weights to be false");
      compareTensors(first.getAllState()[own->second], spec);
    }
  }

  void run() const {
    compareDevices();
    requireAll(first, other, "0");
    requireAll(other, first, number);
    for (size_t i = 0; i < first.getAllState().size(); ++i)
      comparePlaces(static_cast<int>(i));
    // These give the counters and sums their meaning. The other keys only arrange a step's work.
    Json own = toJson(first.getMessage().strategy()),
         others = toJson(other.getMessage().strategy());
    // The tensors show whether the weights are resident, and an older strategy does not say.
    for (Json *all : {&own, &others})
      if (all->contains("amp"))
        (*all)["amp"].erase("resident_weights");
    for (std::string key : {"optimizer", "amp", "gradient_merge", "seed", "communication/local_sgd",
                            "communication/dgc"}) {
      Json::json_pointer place("/" + key);
      auto print = [&](const Json &all) {
        return all.contains(place) ? dumpJson(all[place]) : "unset";
      };
      std::ranges::replace(key, '/', '.');
      compare("the strategy's " + quote(key), print(own), print(others));
    }
  }

private:
  static std::string getTarget(const LoadedExecutable &executable) {
    if (!isMixed(executable.getMessage()))
      return isForGpu(executable.getMessage()) ? "'cuda'" : "'cpu'";
    std::vector<std::string> ranks;
    for (int rank = 0; rank < executable.getMesh().getNumRanks(); ++rank)
      if (executable.isOnGpu(rank))
        ranks.push_back(std::to_string(rank));
    return "'cuda' for the ranks {" + joinWith(ranks, ", ") + "}";
  }

  void compareDevices() const {
    compare("the mesh", quote(first.getMesh().strWithShares()),
            quote(other.getMesh().strWithShares()));
    compare("the target", getTarget(first), getTarget(other));
  }

  [[noreturn]] void refuse(const std::string &difference) const {
    throw Error("executables 0 and " + number + " cannot share one state: " + difference +
                "; import one model for all, and compile the others with the first one's complete "
                "strategy, report()[\"strategy\"]");
  }

  void compare(const std::string &subject, const std::string &own,
               const std::string &others) const {
    if (own != others)
      refuse(subject + " is " + own + " in the first and " + others + " in the other");
  }

  void requireAll(const LoadedExecutable &holder, const LoadedExecutable &rest,
                  const std::string &holderNumber) const {
    std::set<std::string_view> names;
    for (const TensorSpec &spec : rest.getAllState())
      names.insert(spec.names.begin(), spec.names.end());
    for (const TensorSpec &spec : holder.getAllState())
      for (const std::string &name : spec.names)
        if (!names.contains(name))
          refuse("only executable " + holderNumber + " has " + quote(name) +
                 (spec.slot == proto::Tensor::ROUNDED ? ", a copy for amp.resident_weights" : ""));
  }

  void comparePlaces(int index) const {
    const TensorSpec &own = first.getAllState()[index];
    std::string name = quote(own.getName());
    if (index >= std::ssize(other.getAllState()) || other.getAllState()[index].names != own.names)
      refuse(name + " is tied or placed otherwise in the other");
    compareTensors(own, other.getAllState()[index]);
    for (int rank = 0; rank < first.getMesh().getNumRanks(); ++rank)
      if (first.getProgram(rank).state(index).offset() !=
          other.getProgram(rank).state(index).offset())
        refuse(name + " is placed otherwise in the memory of rank " + std::to_string(rank));
  }

  void compareTensors(const TensorSpec &own, const TensorSpec &others) const {
    std::string name = quote(own.getName());
    auto printRole = [](const TensorSpec &spec) {
      return toLower(proto::Tensor::Role_Name(spec.role));
    };
    compare("the role of " + name, printRole(own), printRole(others));
    compare("the type of " + name, getName(getHostType(own.dtype)),
            getName(getHostType(others.dtype)));
    compare("the shape of " + name, printShape(own.shape), printShape(others.shape));
    const Mesh &mesh = first.getMesh();
    // Two layouts may differ in their factors only.
    for (int rank = 0; own.layout != others.layout && rank < mesh.getNumRanks(); ++rank)
      if (getShard(own.layout, mesh, rank) != getShard(others.layout, mesh, rank))
        compare("the layout of " + name, own.layout.str(mesh), others.layout.str(mesh));
  }

  const LoadedExecutable &first, &other;
  std::string number;
};

} // namespace

std::string describeBatch(const LoadedExecutable &executable) {
  std::set<std::string> inputs;
  for (const TensorSpec &spec : executable.getInputs())
    if (spec.role == proto::Tensor::BATCH)
      inputs.insert(spec.getName() + " " + printShape(spec.shape));
  return inputs.empty() ? "no input" : joinWith(inputs, ", ");
}

void requireAddable(const Executables &executables) {
  Comparison comparison(executables, executables.size() - 1);
  if (onlyReads(*executables.back()))
    comparison.requireReadable();
  else
    comparison.run();
}

std::map<int64_t, int64_t> findStateShifts(const LoadedExecutable &holder,
                                           const LoadedExecutable &other, int rank) {
  std::map<int64_t, int64_t> shifts;
  if (&other == &holder || !onlyReads(other))
    return shifts;
  std::map<std::string_view, int> indices = indexState(holder);
  for (int i = 0; i < std::ssize(other.getAllState()); ++i)
    if (const proto::Buffer &own = other.getProgram(rank).state(i); own.bytes() > 0)
      shifts[own.offset()] =
          holder.getProgram(rank).state(indices.at(other.getAllState()[i].getName())).offset() -
          own.offset();
  return shifts;
}

void requireSharedState(const Executables &executables) {
  std::map<std::string, size_t> takers;
  for (size_t index = 0; index < executables.size(); ++index) {
    if (index > 0)
      Comparison(executables, index).run();
    if (auto [earlier, isNew] = takers.try_emplace(describeBatch(*executables[index]), index);
        !isNew)
      throw Error("executables " + std::to_string(earlier->second) + " and " +
                  std::to_string(index) + " take batches of the same shape (" + earlier->first +
                  "); give one for each shape");
  }
}

} // namespace autopar
