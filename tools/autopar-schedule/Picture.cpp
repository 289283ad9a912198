#include "Picture.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace autopar {

Picture::Picture(const PipelineShape &shape, int microBatches, const ChunkCost &stageCost)
    : shape(shape), microBatches(microBatches), stageCost(stageCost) {
  double share = 1.0 / shape.chunksPerStage;
  std::vector costs(
      shape.getNumChunks(),
      ChunkCost{stageCost.forward * share, stageCost.backward * share, stageCost.weights * share});
  schedule = makeSchedule(shape, microBatches, costs);
  run = simulate(schedule, costs);
}

/// The peak counts micro-batches on all of a stage's chunks, so that schedules are comparable.
std::string Picture::getSummary() const {
  std::ostringstream text;
  text << getName(shape.kind) << ": time " << run.totalTime << ", bubble "
       << std::round(run.bubbleFraction * 1000) / 10 << "%, peak "
       << static_cast<double>(std::ranges::max(run.peakInFlight)) / shape.chunksPerStage << " of "
       << microBatches << " micro-batches";
  return text.str();
}

void Picture::printText(std::ostream &out) const {
  out << getSummary() << "\n";
  for (int stage = 0; stage < shape.stages; ++stage) {
    out << "stage " << stage << ":";
    for (const Task &task : schedule[stage])
      out << " " << task.str();
    out << "\n";
  }
}

// The page may be light or dark, so tasks are opaque, and all else is a grey that shows on both.
// A task's class is its kind, in capitals on every other chunk of a stage.
static constexpr std::string_view style =
    "<style>text{font:12px sans-serif;fill:#7a828c}g text{fill:#14181d;text-anchor:middle}"
    ".idle{fill:#7a828c;opacity:.18}.f{fill:#b3d7fa}.F{fill:#5ea6ec}.b{fill:#fbd2a0}"
    ".B{fill:#ef9a3c}.w{fill:#c3e8bd}.W{fill:#6fc06b}</style>\n";
static constexpr int left = 56, top = 24, rowHeight = 26, boxHeight = 22;

static void drawBox(std::ostream &out, std::string_view kind, long x, int y, long width,
                    int height = boxHeight) {
  out << "<rect class='" << kind << "' x='" << x << "' y='" << y << "' width='" << width
      << "' height='" << height << "'/>";
}

static void drawText(std::ostream &out, long x, int y, const std::string &text) {
  out << "<text x='" << x << "' y='" << y << "'>" << text << "</text>";
}

static void drawLegend(std::ostream &out, const PipelineShape &shape, int y) {
  std::vector<std::pair<std::string, std::string>> keys = {{"fF", "forward"}, {"bB", "backward"}};
  if (shape.hasWeightsTasks()) {
    keys.back().second = "input gradients";
    keys.emplace_back("wW", "weight gradients");
  }
  int x = left, shades = std::min(shape.chunksPerStage, 2);
  for (const auto &[classes, name] : keys) {
    for (int shade = 0; shade < shades; ++shade, x += 13)
      drawBox(out, classes.substr(shade, 1), x, y, 12, 12);
    drawText(out, x + 4, y + 10, name);
    x += 20 + 7 * static_cast<int>(name.size());
  }
  if (shades > 1)
    drawText(out, x, y + 10, "darker: the stage's next chunk");
}

void Picture::printSvg(std::ostream &out) const {
  // GPipe's time sets the width, so the schedules of one pipeline appear at one scale.
  double passTime = stageCost.forward + stageCost.backward + stageCost.weights;
  double scale = passTime == 0 ? 0 : 36 * std::max(shape.chunksPerStage, 2) / passTime;
  auto getX = [&](double time) { return left + std::lround(time * scale); };
  long width =
      std::max(getX(std::max((microBatches + shape.stages - 1) * passTime, run.totalTime)), 720L);
  int bottom = top + shape.stages * rowHeight;
  out << "<svg xmlns='http://www.w3.org/2000/svg' width='" << width << "' height='" << bottom + 20
      << "' viewBox='0 0 " << width << " " << bottom + 20 << "'>\n"
      << style;
  drawText(out, left, 14, getSummary());
  for (int stage = 0; stage < shape.stages; ++stage) {
    int y = top + stage * rowHeight;
    out << "\n";
    drawText(out, 2, y + 15, "stage " + std::to_string(stage));
    drawBox(out, "idle", left, y, std::max(getX(run.totalTime) - left - 1, 0L));
    out << "<g>";
    for (size_t i = 0; i < schedule[stage].size(); ++i) {
      const Task &task = schedule[stage][i];
      long begin = getX(run.spans[stage][i].begin), end = getX(run.spans[stage][i].end) - 1;
      if (end <= begin)
        continue;
      std::string_view classes = task.chunk / shape.stages % 2 == 0 ? "fbw" : "FBW";
      drawBox(out, classes.substr(int(task.kind), 1), begin, y, end - begin);
      if (std::string label = std::to_string(task.microBatch); 7 * std::ssize(label) <= end - begin)
        drawText(out, (begin + end) / 2, y + 15, label);
    }
    out << "</g>";
  }
  out << "\n";
  drawLegend(out, shape, bottom + 4);
  out << "\n</svg>\n";
}

} // namespace autopar
