#ifndef AUTOPAR_TOOLS_RUN_HELDOUT_H
#define AUTOPAR_TOOLS_RUN_HELDOUT_H

#include "Dataset.h"
#include "Event.h"
#include "autopar/Runtime/Trainer.h"

namespace autopar::run {

/// The means of a program's scalar outputs over held-out batches. Each term of an output is weighed
/// by the count that divides it, so a loss is what one batch with all the samples would give.
class HeldOutMeans {
public:
  HeldOutMeans(Trainer &trainer, Dataset &data) : trainer(trainer), data(data) {}

  /// The last batch may be short. Throws Error.
  void addBatch(int64_t index);
  std::vector<Field> get() const;
  /// The name of an output in which samples depend on each other, or "". For such an output the
  /// short batch was padded with the first samples, and weighted by its share of real ones.
  const std::string &getInexactOutput() const { return inexactOutput; }

private:
  /// A mean's numerator and denominator, both of which add up over samples.
  struct Fraction {
    double sum = 0, count = 0;
  };
  /// The totals, by the output's name and then by the number of its term.
  using Totals = std::map<std::pair<std::string, std::string>, Fraction>;

  Totals measure(std::span<const NamedTensor> batch);
  /// The terms of the samples from `first` on, for the outputs that are sums over samples.
  Totals measureWithFillers(int64_t first);
  void addShortBatch(int64_t first);

  Trainer &trainer;
  Dataset &data;
  Outputs outputs;
  Totals totals;
  std::string inexactOutput;
};

} // namespace autopar::run

#endif // AUTOPAR_TOOLS_RUN_HELDOUT_H
