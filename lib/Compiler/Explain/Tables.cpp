#include "Facts.h"
#include "autopar/Dialect/Origin.h"
#include "llvm/Support/Format.h"

namespace autopar {

static std::string describeSkewCost(const Facts &all) {
  if (!all.has("skew"))
    return "";
  Facts skew = all.getObject("skew");
  return " Experts count as evenly loaded. A rank that gets twice its share in every layer "
         "adds about " +
         skew.getSeconds("doubled_seconds") + ", and one that gets all it can adds about " +
         skew.getSeconds("worst_seconds") + "; neither takes more memory.";
}

static std::string describeRate(const Facts &all) {
  double samples = all.getNumber("samples_per_second");
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format(
      samples < 100 ? "That is %.3g samples a second, and an MFU of %.1f%%."
                    : "That is %.0f samples a second, and an MFU of %.1f%%.",
      samples, 100 * all.getNumber("mfu"));
  return text;
}

static std::string describeLimits(const Facts &all) {
  std::vector<Facts> programs = all.getList("programs");
  auto [least, most] = std::ranges::minmax_element(
      programs, {}, [](const Facts &program) { return program.getNumber("memory_limit"); });
  std::string low = least->getBytes("memory_limit"), high = most->getBytes("memory_limit");
  return low == high ? "A rank may use " + low + " of memory."
                     : "A rank may use from " + low + " to " + high + " of memory, by its device.";
}

std::string describeStep(const Facts &all) {
  return "A step is predicted to take " + all.getSeconds("predicted_step_seconds") + ": " +
         all.getSeconds("compute_seconds") + " of computation, " +
         all.getSeconds("communication_seconds") + " of communication that it does not hide, and " +
         all.getSeconds("idle_seconds") + " idle. " + describeRate(all) + " " +
         describeLimits(all) + describeSkewCost(all);
}

static std::string listRanks(const Facts &program) {
  constexpr size_t mostRuns = 4;
  std::vector<int64_t> ranks = program.getValues<int64_t>("ranks");
  SmallVector<std::string> runs;
  for (size_t begin = 0, end = 0; begin < ranks.size(); begin = end) {
    for (end = begin + 1; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;)
      ++end;
    runs.push_back(std::to_string(ranks[begin]) +
                   (end - begin > 1 ? "-" + std::to_string(ranks[end - 1]) : ""));
  }
  if (runs.size() > mostRuns)
    return std::to_string(ranks.size()) + " ranks: " + runs[0] + ", " + runs[1] + ", ...";
  return (ranks.size() == 1 ? "rank " : "ranks ") + llvm::join(runs, ", ");
}

std::string describeRanks(const Facts &program) {
  std::string target = program.getText("target");
  return listRanks(program) + (target.empty() ? "" : " (" + target + ")");
}

Table listMemory(const Facts &all) {
  Table table = {{"Ranks", "Stage", "Peak", "Parameters", "Gradients", "Optimizer", "Activations"}};
  for (const Facts &program : all.getList("programs"))
    table.push_back({describeRanks(program), std::to_string(int(program.getNumber("stage"))),
                     program.getBytes("peak_bytes"), program.getBytes("parameter_bytes"),
                     program.getBytes("gradient_bytes"), program.getBytes("optimizer_bytes"),
                     program.getBytes("activation_bytes")});
  return table;
}

Table listAlternatives(const Facts &all) {
  Table table = {{"Plan", "Step", "Peak", "Why it lost"}};
  for (const Facts &other : all.getList("alternatives")) {
    std::string about = other.getFlag("compiled") ? "" : "about ";
    table.push_back({other.getText("summary"), about + other.getSeconds("predicted_step_seconds"),
                     about + other.getBytes("peak_bytes"), other.getText("why_it_lost")});
  }
  return table;
}

/// Rows that are equal become one, and a last column adds up their counts.
static Table addCounts(std::vector<std::string> heading,
                       ArrayRef<std::pair<std::vector<std::string>, double>> rows, bool joins) {
  Table table = {std::move(heading)};
  std::map<std::vector<std::string>, size_t> places;
  std::vector<double> counts(1);
  for (const auto &[cells, count] : rows) {
    size_t place = joins ? places.try_emplace(cells, table.size()).first->second : table.size();
    if (place == table.size())
      table.push_back(cells);
    counts.resize(table.size());
    counts[place] += count;
  }
  for (auto [row, count] : llvm::drop_begin(llvm::zip_equal(table, counts)))
    llvm::raw_string_ostream(row.emplace_back()) << llvm::format("%g", count);
  return table;
}

Table listParameters(const Facts &all, bool joinsBlocks) {
  std::vector<std::pair<std::vector<std::string>, double>> rows;
  for (const Facts &own : all.getList("parameters"))
    rows.push_back({{joinsBlocks ? getModuleKind(own.getText("name")) : own.getText("name"),
                     own.getText("dtype"), own.getText("layout"), own.getBytes("bytes")},
                    1});
  return addCounts({"Parameter", "Type", "Layout", "On a rank", "Count"}, rows, joinsBlocks);
}

Table listAttention(const Facts &all, bool joinsBlocks) {
  std::vector<std::pair<std::vector<std::string>, double>> rows;
  std::set<std::vector<std::string>> listed;
  for (const Facts &program : all.getList("programs")) {
    for (const Facts &own : program.getList("attention")) {
      std::vector cells{own.getText("module"), own.getText("source"),
                        llvm::join(own.getTexts("mask"), ", "), own.getText("kernel"),
                        own.getText("reason")};
      if (!listed.insert(cells).second)
        continue;
      cells.front() = joinsBlocks ? getModuleKind(cells.front()) : cells.front();
      rows.emplace_back(std::move(cells), 1);
    }
  }
  return addCounts({"Module", "Source", "Mask", "Kernel", "Reason", "Count"}, rows, joinsBlocks);
}

Table listExperts(const Facts &all, bool joinsBlocks) {
  std::vector<std::pair<std::vector<std::string>, double>> rows;
  std::set<double> stages;
  for (const Facts &program : all.getList("programs")) {
    if (!stages.insert(program.getNumber("stage")).second)
      continue;
    for (const Facts &own : program.getList("experts")) {
      auto count = [&](const char *key) {
        return std::to_string(std::llround(own.getNumber(key)));
      };
      std::string module = own.getText("module");
      rows.push_back(
          {{joinsBlocks ? getModuleKind(module) : module, count("held") + " of " + count("total"),
            count("even_rows"), count("worst_rows"), count("capacity"), own.getBytes("bytes"),
            own.getSeconds("seconds"), "+" + own.getSeconds("doubled_seconds"),
            "+" + own.getSeconds("worst_seconds")},
           1});
    }
  }
  return addCounts({"Module", "Experts", "Even rows", "Most rows", "Capacity", "Traffic", "Time",
                    "If doubled", "At worst", "Count"},
                   rows, joinsBlocks);
}

Table listCollectives(const Facts &program, bool joinsBlocks) {
  std::vector<std::pair<std::vector<std::string>, double>> rows;
  for (const Facts &own : program.getList("collectives")) {
    std::string module = own.getText("module");
    rows.push_back(
        {{own.getText("phase"), own.getText("kind"), llvm::join(own.getTexts("axes"), "+"),
          own.getBytes("bytes"), joinsBlocks ? getModuleKind(module) : module,
          own.getText("source"), own.getText("reason")},
         own.getNumber("count")});
  }
  return addCounts({"Phase", "Kind", "Axes", "Bytes", "Module", "Source", "Reason", "In a step"},
                   rows, joinsBlocks);
}

} // namespace autopar
