// Formulas rank all candidates, or those that a Metropolis walk visits. The most promising one is
// then compiled, which gives its exact memory and its simulated time. Each trial corrects the
// formulas for the candidates most like it, and the next trial is chosen anew. The number of trials
// follows from the program's size and not from a clock, so the same inputs give the same plan.
// Further threads only compile ahead what is likely to be chosen next.

#include "autopar/Planner/Search.h"

#include "Estimator.h"
#include "SweepShare.h"
#include "autopar/Planner/Mapper.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Interrupt.h"
#include "llvm/Support/FormatVariadic.h"

#include <future>

namespace autopar {
namespace {

/// Trials go on until about this many ops have been compiled.
constexpr int64_t trialOps = 40'000, fewestTrials = 3, mostTrials = 32;
constexpr int mostRefusals = 32, walkSteps = 20'000;
/// In the walk, a candidate that is this much slower is accepted about one time in three.
constexpr double temperature = 0.15;
/// Each option in use must gain this much, so that of equal plans the simpler wins.
constexpr double priceOfOption = 0.002;
constexpr int numOptions = 8;
/// A CPU leaves the rows with an ignored label out of the head. Ranks that divide the samples wait
/// for the one with the most labels, which in a padded batch has about this share of its rows more.
constexpr double labelImbalance = 0.1;
constexpr size_t mostAlternatives = 8;

MemoryLimit findLimit(const proto::Strategy &given) {
  MemoryLimit limit;
  if (given.auto_().has_memory_limit())
    limit.given = given.auto_().memory_limit();
  if (given.recompute().auto_())
    limit.most = given.recompute().memory_limit();
  return limit;
}

class Search {
public:
  Search(const proto::Strategy &given, const Profile &profile, const CostModel &cost,
         CompileTrial compile, int numThreads)
      : given(given), limit(findLimit(given)),
        space(given, profile, cost, estimateSpeeds(given, profile, cost)),
        estimator(given, profile, space, cost, limit), compile(compile), numThreads(numThreads),
        budget(
            std::clamp(trialOps / std::max<int64_t>(profile.numOps, 1), fewestTrials, mostTrials)),
        priceOfReplicas(hasGpus(given) ? 0 : labelImbalance * profile.headShare) {}

  Plan run() {
    for (const Candidate &candidate :
         given.auto_().algorithm() == "mcmc" ? walk() : space.getAll()) {
      checkInterrupt();
      Estimate estimate = estimator.estimate(candidate);
      open.push_back({candidate, estimate, estimate});
    }
    // With trials to spare, those that the formulas narrowly rule out get one too.
    double slack = budget > 2 * fewestTrials ? 1.15 : 1;
    for (int refusals = 0; !open.empty() && refusals < mostRefusals;) {
      auto next = llvm::min_element(open, [&](const Open &a, const Open &b) {
        return getRank(a, slack) < getRank(b, slack);
      });
      auto [excess, seconds] = getRank(*next, slack);
      int64_t done = std::ssize(trials);
      // A plan that the formulas put at twice the limit, even after corrections, will not fit.
      if (best ? done >= budget || (done >= 2 && (excess > 0 || seconds > slack * getScore(*best)))
               : done >= 2 * budget || (done >= fewestTrials && excess > 1))
        break;
      Open chosen = *next;
      open.erase(next);
      if (!ahead.contains(chosen.candidate) && done + 1 < budget)
        compileAhead(slack);
      refusals += attempt(chosen) ? 0 : 1;
    }
    if (!best)
      explainFailure();
    return {trials[best.value()].outcome, limit, listAlternatives()};
  }

private:
  struct Open {
    Candidate candidate;
    Estimate raw, corrected;
    /// The distance to the trial that has corrected it.
    int distance = INT_MAX;
  };
  struct Trial {
    Candidate candidate;
    Outcome outcome;
  };

  /// The options for which the compiler might refuse a model.
  std::array<int, numOptions> getOptions(const Candidate &candidate) const {
    const Space::MeshChoice &mesh = space.getMesh(candidate);
    return {mesh.stages * space.getSchedule(candidate).chunks - 1,
            mesh.tensor > 1,
            mesh.context > 1,
            mesh.experts > 1,
            candidate.microBatches > 1,
            candidate.stage,
            candidate.recomputedQuarters > 0,
            candidate.sequenceParallel};
  }

  double withPrice(double seconds, const Candidate &candidate) const {
    auto options = llvm::count_if(getOptions(candidate), [](int option) { return option > 0; });
    return seconds * (1 + priceOfOption * static_cast<double>(options) +
                      (space.getMesh(candidate).data > 1 ? priceOfReplicas : 0));
  }
  double getScore(size_t trial) const {
    return withPrice(trials[trial].outcome.time.seconds, trials[trial].candidate);
  }
  /// By how much it misses the limit, as a share of that, and then its time.
  std::pair<double, double> getRank(const Open &entry, double slack) const {
    return {std::max(entry.corrected.peakBytes / entry.corrected.limit - slack, 0.0),
            withPrice(entry.corrected.seconds, entry.candidate)};
  }

  std::vector<Candidate> walk() {
    std::mt19937_64 random(given.seed());
    auto getEnergy = [&](const Candidate &candidate) {
      Estimate own = estimator.estimate(candidate);
      return std::log(own.seconds) + 2 * std::log(std::max(own.peakBytes / own.limit, 1.0));
    };
    Candidate current = space.getNeighbour({}, random);
    std::set<Candidate> visited{current};
    double energy = getEnergy(current);
    for (int step = 0; step < walkSteps; ++step) {
      checkInterrupt();
      Candidate next = space.getNeighbour(current, random);
      visited.insert(next);
      double draw = static_cast<double>(random() >> 11) * 0x1p-53;
      if (double other = getEnergy(next); draw < std::exp((energy - other) / temperature))
        std::tie(current, energy) = std::pair(next, other);
    }
    return {visited.begin(), visited.end()};
  }

  int getDistance(const Candidate &a, const Candidate &b) const {
    const Space::MeshChoice &first = space.getMesh(a), &second = space.getMesh(b);
    return (first.stages != second.stages) + (first.tensor != second.tensor) +
           (first.context != second.context) + (first.experts != second.experts) +
           (a.mesh != b.mesh) + 2 * (a.schedule != b.schedule) +
           (a.microBatches != b.microBatches) + 2 * (a.stage != b.stage) +
           (a.recomputedQuarters != b.recomputedQuarters) +
           (a.sequenceParallel != b.sequenceParallel);
  }

  void compileAhead(double slack) {
    for (auto &[candidate, outcome] : ahead)
      outcome.wait();
    for (int thread = 1; thread < numThreads; ++thread) {
      const Open *next = nullptr;
      for (const Open &entry : open)
        if (space.getMesh(entry.candidate).context == 1 && !ahead.contains(entry.candidate) &&
            (next == nullptr || getRank(entry, slack) < getRank(*next, slack)))
          next = &entry;
      if (next == nullptr ||
          (best && getRank(*next, slack) > std::pair(0.0, slack * getScore(*best))))
        return;
      ahead[next->candidate] =
          std::async(std::launch::async,
                     [=, this, candidate = next->candidate, interrupt = Interrupt::getCurrent()] {
                       Interrupt::setCurrent(interrupt);
                       return compile(space.getStrategy(candidate), thread);
                     });
    }
  }

  /// Returns false if the compiler refuses it.
  bool attempt(const Open &chosen) {
    try {
      auto started = ahead.extract(chosen.candidate);
      trials.push_back({chosen.candidate, started
                                              ? started.mapped().get()
                                              : compile(space.getStrategy(chosen.candidate), 0)});
    } catch (const Error &error) {
      refusal = error.what();
      // More options may save memory. For any other reason they would be refused too.
      if (StringRef(refusal).starts_with("recompute.memory_limit"))
        return false;
      std::erase_if(open, [&, options = getOptions(chosen.candidate)](const Open &other) {
        return std::ranges::equal(getOptions(other.candidate), options, std::greater_equal());
      });
      return false;
    }
    const Outcome &outcome = trials.back().outcome;
    MemoryUse fullest = outcome.findFullest(limit);
    if (fullest.fits() && (!best || getScore(trials.size() - 1) < getScore(*best)))
      best = trials.size() - 1;
    double slower = outcome.time.seconds / chosen.raw.seconds;
    double larger = fullest.getFill() * chosen.raw.limit / std::max(chosen.raw.peakBytes, 1.0);
    for (Open &other : open) {
      if (int distance = getDistance(other.candidate, chosen.candidate);
          distance <= other.distance) {
        other.distance = distance;
        other.corrected = {other.raw.seconds * slower, other.raw.peakBytes * larger,
                           other.raw.limit};
      }
    }
    return true;
  }

  [[noreturn]] void explainFailure() const {
    if (trials.empty())
      throw Error(refusal);
    const Outcome &smallest = std::ranges::min_element(trials, {}, [&](const Trial &trial) {
                                return trial.outcome.findFullest(limit).getFill();
                              })->outcome;
    MemoryUse least = smallest.findFullest(limit);
    auto print = [](int64_t bytes) { return printBytes(static_cast<double>(bytes)); };
    int64_t named = least.parameterBytes + least.optimizerBytes + least.activationBytes;
    throw Error(llvm::formatv(
        "auto: no plan fits in {0} of memory a rank. The smallest found ({1}) needs {2} bytes, or "
        "{3}: {4} of parameters, {5} of optimizer state, {6} of activations, and {7} of gradients "
        "and temporaries. Use more devices, a smaller batch with gradient_merge, or amp",
        print(least.limit), summarize(smallest.strategy), least.peakBytes, print(least.peakBytes),
        print(least.parameterBytes), print(least.optimizerBytes), print(least.activationBytes),
        print(std::max<int64_t>(least.peakBytes - named, 0))));
  }

  /// `excess` is by how many bytes the fullest rank misses its limit.
  std::string compare(double seconds, double excess, const StepTime *time) const {
    if (excess > 0)
      return printBytes(excess) + " over the limit";
    const StepTime &chosen = trials[best.value()].outcome.time;
    double slower = seconds / chosen.seconds - 1;
    if (time != nullptr && priceOfReplicas > 0 && slower < -priceOfOption * numOptions)
      return "faster only if its replicas have equally many labels";
    if (slower < 0.0005)
      return time != nullptr ? "as fast, and no simpler" : "no trial was left for it";
    std::string text = llvm::formatv("{0:f1}% slower", 100 * slower);
    if (time == nullptr)
      return text;
    auto [more, what] =
        std::max({std::pair{time->computeSeconds - chosen.computeSeconds, StringRef("computation")},
                  {time->communicationSeconds - chosen.communicationSeconds, "communication"},
                  {time->idleSeconds - chosen.idleSeconds, "idle time"}});
    return text + ", with " + printSeconds(more) + " more " + what.str();
  }

  std::vector<Alternative> listAlternatives() {
    std::vector<Alternative> list;
    DenseSet<int> meshes;
    for (auto [number, trial] : llvm::enumerate(trials)) {
      const Outcome &own = trial.outcome;
      meshes.insert(trial.candidate.mesh);
      MemoryUse fullest = own.findFullest(limit);
      if (number != best)
        list.push_back(
            {own.strategy, own.time.seconds, own.peakBytes, /*isExact=*/true,
             compare(own.time.seconds, static_cast<double>(fullest.peakBytes - fullest.limit),
                     &own.time)});
    }
    auto isFaster = [](const auto &a, const auto &b) { return a.seconds < b.seconds; };
    llvm::stable_sort(list, isFaster);
    list.resize(std::min(list.size(), mostAlternatives - 3));
    // The rest are the best of the meshes that had no trial.
    llvm::stable_sort(open, [&](auto &a, auto &b) { return getRank(a, 1) < getRank(b, 1); });
    for (const auto &[candidate, raw, estimate, distance] : open) {
      if (list.size() == mostAlternatives || !meshes.insert(candidate.mesh).second)
        continue;
      try {
        list.push_back({space.getStrategy(candidate), estimate.seconds,
                        static_cast<int64_t>(estimate.peakBytes), /*isExact=*/false,
                        compare(estimate.seconds, estimate.peakBytes - estimate.limit, nullptr)});
      } catch (const Error &) {
        // It conflicts with a key that is set, and so is no alternative.
        continue;
      }
    }
    llvm::stable_sort(list, isFaster);
    return list;
  }

  const proto::Strategy &given;
  MemoryLimit limit;
  Space space;
  Estimator estimator;
  CompileTrial compile;
  int numThreads;
  int64_t budget;
  double priceOfReplicas;
  std::vector<Open> open;
  std::vector<Trial> trials;
  /// The compiler's latest error.
  std::string refusal;
  /// The index of the best trial.
  std::optional<size_t> best;
  /// It is destroyed first, and waits for its threads.
  std::map<Candidate, std::future<Outcome>> ahead;
};

int countRanks(const proto::Strategy &given) {
  const proto::Auto &options = given.auto_();
  if (!given.mesh().empty())
    return Mesh::parse(given.mesh()).getNumRanks();
  if (options.has_devices())
    return static_cast<int>(options.devices());
  if (std::optional<int> size = findLauncherSize())
    return *size;
  if (isMixed(given))
    return given.target_size();
  if (hasGpus(given) && given.cluster().empty())
    throw Error("auto: the number of GPUs is unknown; give 'cluster', 'auto.devices' or 'mesh'");
  size_t count = findUsableDevices(findCluster(given)).size();
  if (count == 0)
    throw Error("auto: CUDA_VISIBLE_DEVICES leaves none of the cluster's GPUs");
  return static_cast<int>(count);
}

/// The planner's meshes for CPUs and GPUs all begin with `dp`, and so agree on each rank's device.
proto::Strategy withAnyMesh(proto::Strategy strategy, int numRanks) {
  int positions = strategy.target_size();
  if (numRanks % positions != 0)
    throw Error(llvm::formatv("auto: {0} ranks cannot be divided among the {1} positions on 'dp' "
                              "that 'target' lists",
                              numRanks, positions));
  if (strategy.mesh().empty())
    strategy.set_mesh(llvm::formatv("dp={0},rest={1}", positions, numRanks / positions));
  return strategy;
}

} // namespace

MemoryUse Outcome::findFullest(const MemoryLimit &limit) const {
  MemoryUse fullest;
  for (MemoryUse use : memory) {
    use.limit = limit.get(use.limit);
    if (use.getFill() >= fullest.getFill())
      fullest = use;
  }
  return fullest;
}

Plan searchPlan(ModuleOp factorized, const proto::Strategy &given, CompileTrial compile,
                int numThreads) {
  proto::Strategy sized = given;
  int numRanks = countRanks(given);
  sized.mutable_auto_()->set_devices(numRanks);
  Cluster cluster = findCluster(sized);
  CostModel cost = isMixed(sized) ? CostModel(cluster, withAnyMesh(sized, numRanks))
                                  : CostModel(cluster, numRanks);
  Profile profile = findProfile(factorized);
  // Other models seldom need a sweep, and the trials then correct the formulas.
  if (profile.numExperts > 0)
    profile.sweepShare = findSweepShare(factorized, given.experts());
  return Search(sized, profile, cost, compile, numThreads).run();
}

} // namespace autopar
