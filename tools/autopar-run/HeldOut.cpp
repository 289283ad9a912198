#include "HeldOut.h"

#include "Scalars.h"
#include "autopar/Core/Means.h"
#include "autopar/Support/Error.h"

#include <cmath>

namespace autopar::run {

/// The tolerance, relative to a full batch. It allows for an output that is rounded to bf16.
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

/// An executable takes only full batches. So the short one is padded with copies of one sample, and
/// a batch of nothing but such copies shows how much to subtract. If the output is a sum over
/// samples, another filler gives the same result, and a batch of both fillers lies between theirs.
HeldOutMeans::Totals HeldOutMeans::measureWithFillers(int64_t first) {
  int64_t end = data.getNumSamples(), size = data.getBatchSize(), half = size / 2;
  double fillerShare = static_cast<double>(size - (end - first)) / static_cast<double>(size);
  double halfShare = static_cast<double>(half) / static_cast<double>(size);
  Totals copies = measure(data.getFilledBatch(end, end - 1));
  Totals filled = measure(data.getFilledBatch(first, end - 1));
  Totals otherCopies = measure(data.getFilledBatch(end, 0));
  Totals otherFilled = measure(data.getFilledBatch(first, 0));
  Totals terms;
  for (const auto &[key, mixed] : measure(data.getMixedBatch(0, half, end - 1))) {
    double gap = otherCopies[key].sum - copies[key].sum;
    double limit =
        roundingLimit * std::max(std::abs(filled[key].sum) + std::abs(copies[key].sum),
                                 std::abs(otherFilled[key].sum) + std::abs(otherCopies[key].sum));
    if (std::abs(otherFilled[key].sum - filled[key].sum - fillerShare * gap) <= limit &&
        std::abs(mixed.sum - copies[key].sum - halfShare * gap) <= limit)
      terms[key] = {filled[key].sum - fillerShare * copies[key].sum,
                    filled[key].count - fillerShare * copies[key].count};
  }
  return terms;
}

void HeldOutMeans::addShortBatch(int64_t first) {
  double share =
      static_cast<double>(data.getNumSamples() - first) / static_cast<double>(data.getBatchSize());
  Totals exact;
  try {
    exact = measureWithFillers(first);
  } catch (const Error &) {
    // A check that couples the samples may refuse their copies. Any other failure recurs below.
  }
  for (const auto &[key, full] : measure(data.getBatch(first, std::nullopt))) {
    bool isExact = exact.contains(key);
    Fraction term = isExact ? exact[key] : Fraction{share * full.sum, share * full.count};
    if (!isExact && std::isfinite(term.sum))
      inexactOutput = key.first;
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
