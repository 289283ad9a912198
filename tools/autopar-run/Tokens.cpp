#include "Corpus.h"
#include "DataFiles.h"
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
  Column column{spec.getName(), getHostType(spec.dtype), spec.shape, nullptr, 0};
  if (feed == Feed::Positions) {
    auto row = std::make_shared<std::vector<int64_t>>(length);
    std::iota(row->begin(), row->end(), 0);
    column.type = getHostType(proto::I64);
    column.read = viewBytes(reinterpret_cast<const std::byte *>(row->data()), row);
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
  column.read = viewBytes(row->data(), row);
  return column;
}

static std::string printFeeds(const std::map<std::string, Feed> &feeds) {
  return joinWith(feeds, ",", [](const auto &feed) {
    return feed.first + "=" + feedNames[static_cast<size_t>(feed.second)];
  });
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

  auto corpus = std::make_shared<Corpus>(options.tokens, options.tokenType);
  int64_t extra =
      std::ranges::any_of(feeds, [](const auto &feed) { return feed.second == Feed::Next; });
  int64_t numTokens = corpus->getNumTokens() - extra, numWindows = numTokens / length;
  if (numWindows < (options.isHeldOut ? 1 : batchSize))
    throw Error(corpus->getName() + ": it has " + std::to_string(corpus->getNumTokens()) +
                " tokens, but one " + (options.isHeldOut ? "window" : "batch") + " takes " +
                std::to_string((options.isHeldOut ? 1 : batchSize) * length + extra));

  int64_t width = corpus->getType().bits / 8;
  std::vector<Column> columns;
  for (const TensorSpec &spec : inputs) {
    Feed feed = feeds.at(spec.getName());
    auto read = [corpus, first = feed == Feed::Next ? width : 0](int64_t begin,
                                                                 std::span<std::byte> target) {
      corpus->read(first + begin, target);
    };
    columns.push_back(feed > Feed::Next
                          ? makeFixedColumn(spec, feed, length)
                          : Column{spec.getName(), corpus->getType(), shape, read, length * width});
  }
  auto describe = [corpus, feeds] {
    return corpus->describe() + " for --feed " + printFeeds(feeds);
  };
  return {std::move(columns), numWindows, batchSize, Windows{length, numTokens, describe}};
}

} // namespace autopar::run
