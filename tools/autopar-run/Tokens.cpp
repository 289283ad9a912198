#include "DataFiles.h"
#include "TokenFile.h"
#include "autopar/Core/Executable.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <numeric>

namespace autopar::run {

static bool isInteger(DLDataType type) { return type.code == kDLInt || type.code == kDLUInt; }

/// Labels are never guessed: a model that gets them unshifted by mistake just learns to copy.
static std::map<std::string, Feed> completeFeeds(std::map<std::string, Feed> feeds,
                                                 std::span<const TensorSpec> inputs) {
  if (feeds.empty() && inputs.size() == 1)
    feeds[inputs[0].getName()] = Feed::Ids;
  for (const auto &feed : feeds)
    withContext("--feed", [&] { findInput(inputs, feed.first); });
  for (const TensorSpec &spec : inputs)
    if (!feeds.contains(spec.getName()))
      throw Error("--feed does not say what input " + quote(spec.getName()) +
                  " gets: ids, next, positions, ones or zeros. Labels are 'ids' if the model "
                  "shifts them itself, as those of transformers do, and otherwise 'next'");
  if (std::ranges::none_of(feeds, [](const auto &feed) { return feed.second <= Feed::Next; }))
    throw Error("--feed gives no input the tokens; set one to 'ids'");
  return feeds;
}

/// A column whose one row serves every window.
static Column makeFixedColumn(const TensorSpec &spec, Feed feed, int64_t length) {
  Column column{spec.getName(), getHostType(spec.dtype), spec.shape, nullptr, 0, nullptr};
  if (feed == Feed::Positions) {
    auto row = std::make_shared<std::vector<int64_t>>(length);
    std::iota(row->begin(), row->end(), 0);
    column.type = getHostType(proto::I64);
    column.data = reinterpret_cast<const std::byte *>(row->data());
    column.owner = row;
    return column;
  }
  // Masks come in every type.
  int64_t width = getByteWidth(spec.dtype);
  auto row = std::make_shared<std::vector<std::byte>>(length * width);
  const double one = 1;
  for (int64_t i = 0; i < length && feed == Feed::Ones; ++i) {
    if (isInteger(column.type) || spec.dtype == proto::BOOL)
      (*row)[i * width] = std::byte{1};
    else
      extractShard(makeTensor(&one, getHostType(proto::F64), {}), Shard(), spec.dtype,
                   &(*row)[i * width]);
  }
  column.data = row->data();
  column.owner = row;
  return column;
}

Dataset openTokens(const DataOptions &options, std::span<const TensorSpec> inputs) {
  int64_t batchSize = getBatchSize(inputs);
  std::map<std::string, Feed> feeds = completeFeeds(options.feeds, inputs);
  const Shape &shape = inputs[0].shape;
  for (const TensorSpec &spec : inputs)
    if (spec.shape.size() != 2 || spec.shape != shape || shape[1] == 0)
      throw Error("input " + quote(spec.getName()) + " has shape " + printShape(spec.shape) +
                  ", but --tokens needs all inputs in one shape [rows, window length]");
  int64_t length = shape[1];

  auto file = std::make_shared<TokenFile>(options.tokens, options.tokenType);
  const Array &tokens = file->tokens;
  int64_t extra =
      std::ranges::any_of(feeds, [](const auto &feed) { return feed.second == Feed::Next; });
  int64_t numWindows = (tokens.shape[0] - extra) / length;
  if (numWindows < (options.isHeldOut ? 1 : batchSize))
    throw Error(options.tokens + ": it has " + std::to_string(tokens.shape[0]) +
                " tokens, but one " + (options.isHeldOut ? "window" : "batch") + " takes " +
                std::to_string((options.isHeldOut ? 1 : batchSize) * length + extra));

  int64_t width = tokens.type.bits / 8;
  std::vector<Column> columns;
  for (const TensorSpec &spec : inputs) {
    Feed feed = feeds.at(spec.getName());
    if (feed > Feed::Next)
      columns.push_back(makeFixedColumn(spec, feed, length));
    else
      columns.push_back({spec.getName(), tokens.type, shape,
                         tokens.data.data() + (feed == Feed::Next ? width : 0), length * width,
                         file});
  }
  return {std::move(columns), numWindows, batchSize};
}

} // namespace autopar::run
