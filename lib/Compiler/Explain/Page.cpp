#include "Facts.h"

namespace autopar {

static constexpr StringLiteral head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --rule: #8884; --faint: #8882 }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 16px; margin: 22px 0 6px }
h3, summary { font-size: 14px; font-weight: 600; margin: 8px 0 2px } summary { cursor: pointer }
p { margin: 6px 0 } .table { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: 2px 14px 2px 0; border-bottom: 1px solid var(--rule) }
td { font-variant-numeric: tabular-nums; vertical-align: top } td.short { white-space: nowrap }
td.long { overflow-wrap: anywhere; min-width: 14em }
.warning { border-left: 4px solid #e69f00; background: var(--faint); padding: 4px 10px }
svg { width: 100%; display: block; font-size: 12px } svg text { fill: currentColor }
svg .label { fill: #000; text-anchor: middle; dominant-baseline: central; pointer-events: none }
</style>
)";

std::string escape(StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(text, stream);
  return escaped;
}

static std::string printTable(const Table &table) {
  constexpr size_t longestUnbroken = 28;
  std::string html = "<div class=\"table\"><table>";
  for (const std::vector<std::string> &row : table) {
    html += "<tr>";
    for (const std::string &cell : row)
      html += &row == table.data()            ? "<th>" + escape(cell) + "</th>"
              : cell.size() > longestUnbroken ? "<td class=\"long\">" + escape(cell) + "</td>"
                                              : "<td class=\"short\">" + escape(cell) + "</td>";
    html += "</tr>\n";
  }
  return html + "</table></div>";
}

/// The short form, with the full one folded away beneath it.
static std::string printTables(const Table &joined, const Table &full) {
  if (full.size() < 2)
    return "<p>None.</p>";
  if (joined.size() == full.size())
    return printTable(full);
  return printTable(joined) + "<details><summary>All " + std::to_string(full.size() - 1) +
         "</summary>" + printTable(full) + "</details>";
}

std::string printPage(const Facts &all) {
  std::string title = escape(all.getText("summary"));
  std::string html = head.str() + "<title>" + title + "</title></head><body>\n<h1>" + title +
                     "</h1><p>" + escape(describeStep(all)) + "</p>\n";
  for (StringRef warning : all.getTexts("warnings"))
    html += "<p class=\"warning\">" + escape(warning) + "</p>\n";
  auto addSection = [&](const std::string &id, const std::string &name, const std::string &body) {
    html += "<section id=\"" + id + "\"><h2>" + name + "</h2>\n" + body + "</section>\n";
  };
  std::vector<Facts> programs = all.getList("programs");
  const Facts &fullest = *llvm::max_element(programs, [](const Facts &a, const Facts &b) {
    return a.getNumber("peak_bytes") / a.getNumber("memory_limit") <
           b.getNumber("peak_bytes") / b.getNumber("memory_limit");
  });
  addSection("mesh", "Mesh", drawMesh(all));
  addSection("timeline", "Schedule", drawTimeline(all));
  addSection("memory", "Memory over the step, on " + escape(describeRanks(fullest)),
             drawMemory(fullest, fullest.getNumber("memory_limit")) + printTable(listMemory(all)));
  Table alternatives = listAlternatives(all);
  addSection("alternatives", "Runners-up",
             alternatives.size() > 1 ? printTable(alternatives)
                                     : "<p>None. The key <code>auto</code> lets the planner choose "
                                       "among the keys that are unset.</p>");
  addSection("parameters", "Layouts",
             printTables(listParameters(all, true), listParameters(all, false)));
  if (Table attention = listAttention(all, true); attention.size() > 1)
    addSection("attention", "Attention", printTables(attention, listAttention(all, false)));
  if (Table experts = listExperts(all, true); experts.size() > 1)
    addSection("experts", "Experts of a rank", printTables(experts, listExperts(all, false)));
  std::string collectives;
  for (const Facts &program : programs)
    collectives += std::string(collectives.empty() ? "<details open>" : "<details>") +
                   "<summary>Stage " + std::to_string(int(program.getNumber("stage"))) + ", " +
                   escape(describeRanks(program)) + "</summary>" +
                   printTables(listCollectives(program, true), listCollectives(program, false)) +
                   "</details>\n";
  addSection("collectives", "Collectives", collectives);
  return html + "</body></html>\n";
}

} // namespace autopar
