#include "Facts.h"
#include "autopar/Sharding/Mesh.h"
#include "llvm/Support/FormatVariadic.h"

namespace autopar {
namespace {

constexpr double width = 1100, margin = 70;
/// Okabe and Ito's palette, distinct under any colour vision, lightened to bear black text.
constexpr StringLiteral blue = "#7cc4ee", green = "#55bfa1", orange = "#eeb84d", red = "#e38e55",
                        pink = "#dba0c1", yellow = "#f3ea7a", grey = "#b5b5b5";

class Canvas {
public:
  void addBox(double x, double y, double w, double h, StringRef colour, StringRef tip,
              StringRef label = "") {
    body +=
        llvm::formatv(R"(<rect x="{0:f2}" y="{1:f2}" width="{2:f2}" height="{3:f2}" fill="{4}">)"
                      "<title>{5}</title></rect>",
                      x, y, w, h, colour, escape(tip));
    if (!label.empty() && w > 6.8 * static_cast<double>(label.size()) + 2 && h > 12)
      body += llvm::formatv(R"(<text class="label" x="{0:f1}" y="{1:f1}">{2}</text>)", x + w / 2,
                            y + h / 2, escape(label));
    body += "\n";
  }
  void addText(double x, double y, StringRef text, StringRef anchor = "start") {
    body += llvm::formatv(R"(<text x="{0:f1}" y="{1:f1}" text-anchor="{2}">{3}</text>)", x, y,
                          anchor, escape(text));
  }
  void addLegend(double y, ArrayRef<std::pair<StringRef, StringRef>> entries) {
    for (double x = margin; auto [name, colour] : entries) {
      addBox(x, y - 10, 11, 11, colour, name);
      addText(x + 16, y, name);
      x += 34 + 6.6 * static_cast<double>(name.size());
    }
  }
  std::string finish(double height, StringRef description) const {
    return llvm::formatv(
        R"(<svg viewBox="0 0 {0:f0} {1:f0}" role="img" aria-label="{2}">{3}</svg>)", width, height,
        description, body);
  }

  std::string body;
};

} // namespace

/// A row for each stage, or else for each position on the first axis. Its ranks are in groups along
/// the last other axis.
std::string drawMesh(const Facts &all) {
  constexpr int mostRows = 32, mostColumns = 128;
  Mesh mesh = Mesh::parse(all.getObject("strategy").getText("mesh"));
  std::optional<Axis> down = mesh.findAxis(AxisRole::Pipeline);
  if (!down && mesh.getNumAxes() > 1)
    down = mesh.getAxis(0);
  Axes across;
  for (int index = 0; index < mesh.getNumAxes(); ++index)
    if (!down || index != down->index)
      across.push_back(mesh.getAxis(index));
  int64_t rows = std::min<int64_t>(down ? down->size : 1, mostRows);
  int64_t columns = std::min<int64_t>(getGroupSize(across), mostColumns);
  int64_t group = across.size() > 1 ? across.back().size : columns;
  double cell = std::min(44.0, (width - margin) / (static_cast<double>(columns) *
                                                   (1 + 0.4 / static_cast<double>(group))));
  double height = std::clamp(cell, 14.0, 26.0);
  Canvas canvas;
  for (int64_t row = 0; row < rows; ++row) {
    double y = static_cast<double>(row) * height;
    if (down)
      canvas.addText(0, y + height / 2 + 3, mesh.str(*down) + " " + std::to_string(row));
    std::vector<int> ranks = mesh.getGroup(down ? mesh.withCoordinate(0, *down, row) : 0, across);
    for (int64_t column = 0; column < columns; ++column) {
      int64_t number = column / group;
      std::string tip = "rank " + std::to_string(ranks[column]);
      for (int index = 0; index < mesh.getNumAxes(); ++index)
        tip += llvm::formatv(", {0} {1}", mesh.getName(index),
                             mesh.getCoordinate(ranks[column], mesh.getAxis(index)));
      canvas.addBox(
          margin + cell * (static_cast<double>(column) + 0.4 * static_cast<double>(number)), y,
          cell - 1, height - 2, number % 2 == 0 ? blue : green, tip, std::to_string(ranks[column]));
    }
  }
  std::string caption =
      across.empty() ? "" : "Each run of ranks is a group along " + mesh.str(across.back()) + ".";
  if (rows * columns < mesh.getNumRanks())
    caption += llvm::formatv(" {0} of {1} ranks are shown.", rows * columns, mesh.getNumRanks());
  canvas.addText(margin, static_cast<double>(rows) * height + 14, caption);
  return canvas.finish(static_cast<double>(rows) * height + 20, "The ranks of the mesh");
}

static std::pair<StringRef, StringRef> classify(StringRef span) {
  if (span == "communication")
    return {span, red};
  if (span == "compute" || span == "micro-batches")
    return {span, span == "compute" ? grey : pink};
  if (span.starts_with("F"))
    return {"forward", blue};
  return span.starts_with("B") ? std::pair<StringRef, StringRef>{"backward", green}
                               : std::pair<StringRef, StringRef>{"weights' gradients", orange};
}

std::string drawTimeline(const Facts &all) {
  std::vector<Facts> stages = all.getList("timeline");
  double end = 1e-12, height = stages.size() > 8 ? 14 : 26, y = 0;
  for (const Facts &stage : stages)
    for (const Facts &span : stage.getList("spans"))
      end = std::max(end, span.getNumber("end"));
  double scale = (width - margin) / end;
  Canvas canvas;
  std::map<std::string, StringRef> kinds;
  for (auto [number, stage] : llvm::enumerate(stages)) {
    canvas.addText(0, y + height / 2 + 3, "stage " + std::to_string(number));
    for (const Facts &span : stage.getList("spans")) {
      std::string name = span.getText("name");
      auto [kind, colour] = classify(name);
      kinds[kind.str()] = colour;
      double begin = span.getNumber("begin"), seconds = span.getNumber("end") - begin;
      canvas.addBox(margin + begin * scale, y, seconds * scale - (seconds * scale > 4 ? 1 : 0),
                    height - 2, colour, name + ": " + printSeconds(seconds), name);
    }
    y += height;
  }
  canvas.addText(margin, y + 13, "0");
  canvas.addText(width, y + 13, printSeconds(end), "end");
  canvas.addLegend(y + 32,
                   SmallVector<std::pair<StringRef, StringRef>>(kinds.begin(), kinds.end()));
  return canvas.finish(y + 38, "What each stage does during a step");
}

std::string drawMemory(const Facts &program, double limit) {
  constexpr double top = 8, bottom = 150;
  struct Layer {
    StringRef name;
    const char *key;
    StringRef colour;
  };
  // The first two stay the same throughout.
  constexpr std::array<Layer, 6> layers = {{{"parameters", "parameter_bytes", grey},
                                            {"optimizer", "optimizer_bytes", pink},
                                            {"copies of weights", "weight_copies", yellow},
                                            {"gradients and backward", "backward", green},
                                            {"activations", "forward", blue},
                                            {"update", "update", orange}}};
  Facts memory = program.getObject("memory");
  size_t count = memory.getValues<double>("forward").size();
  double peak = std::max(program.getNumber("peak_bytes"), 1.0);
  double highest = limit > peak && limit < 1.5 * peak ? limit : peak;
  auto getY = [&](double bytes) { return bottom - bytes / highest * (bottom - top); };
  auto getX = [&](size_t time) {
    return margin + (width - margin) * static_cast<double>(time) / static_cast<double>(count);
  };
  std::vector<double> levels(count);
  Canvas canvas;
  SmallVector<std::pair<StringRef, StringRef>> legend;
  for (auto [name, key, colour] : layers) {
    std::vector<double> series = memory.getValues<double>(key);
    std::string upper, lower;
    double most = 0;
    for (size_t time = 0; time < count; ++time) {
      double bytes = series.empty() ? program.getNumber(key) : series[time];
      constexpr const char *edge = "{0:f1},{2:f1} {1:f1},{2:f1} ";
      lower.insert(0, llvm::formatv(edge, getX(time + 1), getX(time), getY(levels[time])).str());
      upper += llvm::formatv(edge, getX(time), getX(time + 1), getY(levels[time] += bytes));
      most = std::max(most, bytes);
    }
    if (most == 0)
      continue;
    canvas.body += llvm::formatv(
        R"(<polygon points="{0}{1}" fill="{2}"><title>{3}: up to {4}</title></polygon>)", upper,
        lower, colour, name, printBytes(most));
    legend.emplace_back(name, colour);
  }
  for (auto [bytes, name] : {std::pair{peak, "the arenas"}, {limit, "the limit"}}) {
    if (bytes > highest)
      continue;
    canvas.body += llvm::formatv(R"(<path d="M{0:f0} {1:f1}H{2:f0}" stroke="currentColor" )"
                                 R"(stroke-dasharray="4 4"/>)",
                                 margin, getY(bytes), width);
    canvas.addText(bytes == peak ? width : width - 190, getY(bytes) + 14,
                   name + (", " + printBytes(bytes)), "end");
  }
  canvas.addText(margin - 6, top + 4, printBytes(highest), "end");
  canvas.addText(margin - 6, bottom, "0", "end");
  canvas.addText(width, bottom + 18, "in the order of the instructions", "end");
  canvas.addLegend(bottom + 18, legend);
  return canvas.finish(bottom + 28, "A rank's memory during a step, by kind");
}

} // namespace autopar
