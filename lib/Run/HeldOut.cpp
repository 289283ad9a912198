#include "HeldOut.h"

#include "Scalars.h"
#include "autopar/Core/Means.h"

#include <cmath>

namespace autopar::run {

/// Relative to a whole batch. It allows for an output that is rounded to bf16.
constexpr double roundingLimit = 1.0 / 128;

static double toNumber(const Field &field) {
  if (const double *number = std::get_if<double>(&field.value))
    return *number;
  if (const bool *flag = std::get_if<bool>(&field.value))
    return *flag ? 1 : 0;
  return static_cast<double>(std::get<int64_t>(field.value));
}

/// The output and the number in "I.NAME".
static std::pair<std::string, std::string> parseTerm(const std::string &name) {
  size_t dot = name.find('.');
  return {name.substr(dot + 1), name.substr(0, dot)};
}

HeldOutMeans::Totals HeldOutMeans::measure(std::span<const NamedTensor> batch) {
  trainer.evaluate(batch, outputs);
  Totals terms;
  for (const Field &output : readScalars(outputs.getTensors()))
    terms[{output.name, "0"}] = {toNumber(output), 1};
  std::vector<Field> parts = readScalars(outputs.getMeanParts());
  for (const Field &part : parts)
    if (part.name.starts_with(meanTermPrefix))
      terms[parseTerm(part.name.substr(meanTermPrefix.size()))] = {toNumber(part), 1};
  for (const Field &part : parts) {
    if (!part.name.starts_with(meanCountPrefix))
      continue;
    Fraction &term = terms[parseTerm(part.name.substr(meanCountPrefix.size()))];
    // The mean of no tokens is NaN, and adds nothing.
    double count = toNumber(part);
    term = {count == 0 ? 0 : term.sum * count, count};
  }
  return terms;
}

void HeldOutMeans::addBatch(int64_t index) {
  int64_t first = index * data.getBatchSize();
  if (index == data.getNumBatches())
    return addShortBatch(first);
  for (const auto &[key, term] : measure(data.getBatch(first, std::nullopt))) {
    totals[key].sum += term.sum;
    totals[key].count += term.count;
  }
}

/// An executable takes only whole batches. So copies of one sample fill this one up, and a batch
/// of nothing but such copies shows how much to take away again. If the output is a sum over
/// samples, another filler gives the same.
void HeldOutMeans::addShortBatch(int64_t first) {
  int64_t end = data.getNumSamples();
  double share = static_cast<double>(end - first) / static_cast<double>(data.getBatchSize());
  struct Estimate {
    Fraction value;
    double magnitude;
  };
  auto estimateWith = [&](int64_t filler) {
    Totals copies = measure(data.getFilledBatch(end, filler));
    std::map<Totals::key_type, Estimate> estimates;
    for (const auto &[key, filled] : measure(data.getFilledBatch(first, filler)))
      estimates[key] = {{filled.sum - (1 - share) * copies[key].sum,
                         filled.count - (1 - share) * copies[key].count},
                        std::abs(filled.sum) + std::abs(copies[key].sum)};
    return estimates;
  };
  auto others = estimateWith(0);
  Totals wrapped;
  for (const auto &[key, estimate] : estimateWith(end - 1)) {
    const Estimate &other = others[key];
    Fraction term = estimate.value;
    if (!(std::abs(term.sum - other.value.sum) <=
          roundingLimit * std::max(estimate.magnitude, other.magnitude))) {
      if (wrapped.empty())
        wrapped = measure(data.getBatch(first, std::nullopt));
      term = {share * wrapped[key].sum, share * wrapped[key].count};
      if (std::isfinite(term.sum))
        inexactOutput = key.first;
    }
    totals[key].sum += term.sum;
    totals[key].count += term.count;
  }
}

std::vector<Field> HeldOutMeans::get() const {
  std::map<std::string, double> sums;
  for (const auto &[key, total] : totals)
    sums[key.first] += total.sum / total.count;
  std::vector<Field> means;
  means.reserve(sums.size());
  for (const auto &[name, mean] : sums)
    means.push_back({name, mean});
  return means;
}

} // namespace autopar::run
