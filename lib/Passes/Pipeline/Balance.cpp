#include "Balance.h"

#include "autopar/Pipeline/Simulator.h"

namespace autopar {

/// For each chunk and then for the end, an index among the places where a chunk may start.
using Starts = std::vector<size_t>;
/// Gives a chunk's time for the pieces between two such places.
using GetCost = function_ref<double(int, size_t, size_t)>;

/// Makes the costliest chunk cheapest, and then the others most even.
static Starts evenChunks(size_t pieces, int chunks, GetCost getCost) {
  // best[c][end] is the least total of c chunks that end at `end`, none above the limit.
  struct Choice {
    double total = INFINITY;
    size_t begin = 0;
  };
  std::vector<std::vector<Choice>> best;
  auto solve = [&](double limit, function_ref<double(double, double)> addChunk) {
    best.assign(chunks + 1, std::vector<Choice>(pieces + 1));
    best[0][0].total = 0;
    for (int count = 1; count <= chunks; ++count)
      for (size_t end = 1; end <= pieces; ++end)
        for (size_t begin = 0; begin < end; ++begin)
          if (double cost = getCost(count - 1, begin, end); cost <= limit)
            if (double total = addChunk(best[count - 1][begin].total, cost);
                total < best[count][end].total)
              best[count][end] = {total, begin};
    return best.back().back().total;
  };
  double largest = solve(INFINITY, [](double total, double cost) { return std::max(total, cost); });
  solve(largest, [](double total, double cost) { return total + cost * cost; });

  Starts starts(chunks + 1, pieces);
  for (int count = chunks; count > 0; --count)
    starts[count - 1] = best[count][starts[count]].begin;
  return starts;
}

/// Even chunks can add up to uneven stages. So this moves runs of cuts by one piece for as long as
/// that shortens the simulated step, within a bound on the simulator's work.
static void evenStages(Starts &starts, const PipelineShape &shape, GetCost getCost) {
  int chunks = shape.getNumChunks(), microBatches = 4 * shape.stages;
  int64_t trials = (int64_t{1} << 19) / (int64_t{chunks} * microBatches);
  auto getTime = [&](const Starts &trial) {
    std::vector<ChunkCost> costs;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      double third = getCost(chunk, trial[chunk], trial[chunk + 1]) / 3;
      costs.push_back({third, third, third});
    }
    return simulate(makeSchedule(shape, microBatches, costs), costs).totalTime;
  };
  for (double time = trials > 0 ? getTime(starts) : 0, before = INFINITY; time < before;) {
    before = time;
    for (int length = 1; length < chunks; ++length)
      for (int first = 1; first + length <= chunks; ++first)
        for (int step : {-1, 1}) {
          if (trials <= 0)
            return;
          Starts trial = starts;
          for (size_t &start : MutableArrayRef(trial).slice(first, length))
            start += step;
          if (llvm::adjacent_find(trial, std::greater_equal()) != trial.end())
            continue;
          --trials;
          if (double other = getTime(trial); other < time * (1 - 1e-3))
            std::tie(starts, time) = std::pair(trial, other);
        }
  }
}

std::vector<Model::Cut> balance(const Model &model, ArrayRef<Model::Cut> cuts,
                                const PipelineShape &shape, ArrayRef<double> chunkSpeeds) {
  std::vector<size_t> places{0};
  for (const Model::Cut &cut : cuts)
    places.push_back(cut.position);
  places.push_back(model.getOps().size());
  auto getCost = [&](int chunk, size_t begin, size_t end) {
    return model.getCost(places[begin], places[end]) / chunkSpeeds[chunk];
  };

  Starts starts = evenChunks(cuts.size() + 1, shape.getNumChunks(), getCost);
  if (shape.chunksPerStage > 1)
    evenStages(starts, shape, getCost);
  std::vector<Model::Cut> chosen;
  for (size_t start : ArrayRef(starts).drop_front().drop_back())
    chosen.push_back(cuts[start - 1]);
  return chosen;
}

} // namespace autopar
