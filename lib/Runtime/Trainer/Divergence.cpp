#include "Divergence.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <limits>
#include <set>

namespace autopar {
namespace {

struct Counts {
  uint64_t nans = 0, infinities = 0, elements = 0;
};

/// Without its sign, a NaN is a larger integer than `infinity`.
template <typename Bits>
Counts count(const Executor &executor, const proto::Buffer &buffer, Bits infinity) {
  Counts counts{.elements = buffer.bytes() / sizeof(Bits)};
  for (Bits bits :
       std::span(reinterpret_cast<const Bits *>(executor.read(buffer)), counts.elements)) {
    bits &= std::numeric_limits<Bits>::max();
    counts.infinities += bits == infinity ? 1 : 0;
    counts.nans += bits > infinity ? 1 : 0;
  }
  return counts;
}

Counts countShard(const Executor &executor, const proto::Buffer &buffer, proto::DType dtype) {
  switch (dtype) {
  case proto::F16:
    return count<int16_t>(executor, buffer, 0x7c00);
  case proto::BF16:
    return count<int16_t>(executor, buffer, 0x7f80);
  case proto::F32:
    return count<int32_t>(executor, buffer, 0x7f800000);
  case proto::F64:
    return count<int64_t>(executor, buffer, 0x7ff0000000000000);
  default:
    return {};
  }
}

/// By state tensor, the totals of all ranks; 0 where `isWanted` does not hold.
std::vector<Counts> countState(LocalRanks &ranks, FunctionRef<bool(const TensorSpec &)> isWanted) {
  const LoadedExecutable &executable = ranks.getExecutable();
  std::span<const TensorSpec> state = executable.getState();
  auto countShards = [&](const Executor &executor) {
    const proto::Program &program = executable.getProgram(executor.getRank());
    Numbers own;
    for (int i = 0; i < std::ssize(state); ++i) {
      Counts counts =
          isWanted(state[i]) ? countShard(executor, program.state(i), state[i].dtype) : Counts();
      own.insert(own.end(), {counts.nans, counts.infinities, counts.elements});
    }
    return own;
  };
  std::vector<Counts> totals(state.size());
  for (const Numbers &own : collect(ranks, "looking for NaNs in the state", countShards)) {
    for (size_t i = 0; i < totals.size(); ++i) {
      totals[i].nans += own.at(3 * i);
      totals[i].infinities += own.at(3 * i + 1);
      totals[i].elements += own.at(3 * i + 2);
    }
  }
  return totals;
}

/// Whether an update is skipped when its gradients overflow.
bool skipsOverflows(const LoadedExecutable &executable) {
  return std::ranges::any_of(executable.getProgram(0).entries(), [](const proto::Entry &entry) {
    return std::ranges::count(entry.outputs(), "skipped", &proto::Output::name) > 0;
  });
}

/// If a merge under loss scaling has overflowed, the tensors that its skipped update will reset.
std::set<size_t> findDoomed(const LoadedExecutable &executable, std::span<const Counts> totals) {
  std::set<size_t> doomed;
  bool hasOverflowed = false;
  for (size_t i = 0; i < totals.size(); ++i) {
    const TensorSpec &spec = executable.getState()[i];
    if (spec.slot == proto::Tensor::BEFORE_MERGE) {
      doomed.insert(spec.owner);
    } else if (spec.slot == proto::Tensor::GRADIENT_SUM) {
      doomed.insert(i);
      hasOverflowed |= totals[i].nans + totals[i].infinities > 0;
    }
  }
  return hasOverflowed && skipsOverflows(executable) ? doomed : std::set<size_t>();
}

} // namespace

void DivergenceCheck::accept(LocalRanks &ranks, bool isTrusted) {
  std::vector<Counts> totals =
      countState(ranks, [](const TensorSpec &spec) { return spec.isWeight(); });
  for (size_t i = 0; i < totals.size(); ++i) {
    const TensorSpec &spec = ranks.getExecutable().getState()[i];
    auto [nans, infinities, elements] = totals[i];
    if (nans + infinities == 0)
      continue;
    for (const std::string &name : spec.names) {
      Allowance &allowance = allowances[name];
      allowance.hasInfinities |= infinities > 0;
      if (spec.role != proto::Tensor::PARAMETER && nans > 0)
        allowance.nans = elements;
      else if (isTrusted && nans + infinities < elements)
        allowance.nans = nans;
    }
  }
}

std::string DivergenceCheck::find(LocalRanks &ranks, StateScope scope) const {
  std::vector<Counts> totals = countState(ranks, [&](const TensorSpec &spec) {
    return spec.isWeight() || (scope == StateScope::All && spec.role == proto::Tensor::OPTIMIZER);
  });
  std::span<const TensorSpec> state = ranks.getExecutable().getState();
  std::set<size_t> doomed = findDoomed(ranks.getExecutable(), totals);
  for (size_t i = 0; i < totals.size(); ++i) {
    const TensorSpec &spec = state[i];
    if (doomed.contains(i))
      continue;
    // The optimizer's state may be a copy of its owner.
    auto found = allowances.find((spec.owner < 0 ? spec : state[spec.owner]).getName());
    Allowance allowance = found != allowances.end() ? found->second : Allowance();
    bool hasNewNans = totals[i].nans > allowance.nans;
    if (hasNewNans || (totals[i].infinities > 0 && !allowance.hasInfinities))
      return (spec.role == proto::Tensor::PARAMETER ? "the weight "
              : spec.isWeight()                     ? "the buffer "
                                                    : "the optimizer's state ") +
             quote(spec.getName()) + (hasNewNans ? " holds a NaN" : " holds an infinity");
  }
  return "";
}

void DivergenceCheck::require(LocalRanks &ranks, StateScope scope,
                              std::string_view consequence) const {
  if (std::string fault = find(ranks, scope); !fault.empty())
    throw Error("training has diverged: " + fault + "; " + std::string(consequence));
}

} // namespace autopar
