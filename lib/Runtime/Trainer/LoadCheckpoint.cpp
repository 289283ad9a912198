#include "Runtime/Checkpoint/Folder.h"
#include "Runtime/Checkpoint/Match.h"
#include "SaveHistory.h"
#include "autopar/Core/Executable.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Text.h"

#include <cstring>
#include <set>

namespace autopar {
namespace {

using namespace checkpoint;

constexpr std::string_view loading = "loading a checkpoint";

/// The boxes of a stored tensor whose sum, or for copies whose mean, is a rank's shard.
std::vector<Shard> getBoxes(const StoredTensor &tensor, const TensorSpec &spec, Shard shard,
                            const Training &training, int rank) {
  if (shard.getNumElements() == 0)
    return {};
  if (tensor.rows == Rows::None)
    return {shard};
  int64_t count = tensor.shape.front(), first = 0, stride = 1;
  if (tensor.rows == Rows::PartialSums) {
    // The saved rows are dealt out in turn, which keeps their total.
    first = shard.dims.front().front().begin;
    stride = spec.shape.front();
  } else {
    shard.dims.emplace(shard.dims.begin());
    if (count == getGroupSize(training.localAxes)) {
      first = training.getReplica(rank);
      stride = count;
    }
  }
  std::vector<Shard> boxes;
  for (int64_t row = first; row < count; row += stride)
    boxes.emplace_back(shard).dims.front() = {{row, row + 1}};
  return boxes;
}

/// `dtype` is at least as wide as the stored one.
void combine(const Reader &reader, const StoredTensor &tensor, std::span<const Shard> boxes,
             proto::DType dtype, std::byte *target) {
  Shape shape = {boxes.front().getNumElements()};
  Shard full = Shard::full(shape);
  std::vector<double> total(shape.front()), term(shape.front());
  for (const Shard &box : boxes) {
    reader.read(tensor, box, target);
    extractShard(makeTensor(target, getHostType(tensor.dtype), shape), full, proto::F64,
                 reinterpret_cast<std::byte *>(term.data()));
    std::ranges::transform(total, term, total.begin(), std::plus());
  }
  if (tensor.rows == Rows::Copies)
    for (double &value : total)
      value /= static_cast<double>(boxes.size());
  extractShard(makeTensor(total.data(), getHostType(proto::F64), shape), full, dtype, target);
}

/// One process's part in a load. Making it checks everything and changes nothing.
class Loader {
public:
  Loader(LocalRanks &ranks, const std::string &path, bool isPartial)
      : ranks(ranks), training(ranks.getExecutable()), reader(path),
        sources(matchState(ranks.getExecutable(), training, reader, isPartial)) {
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
      for (int index = 0; index < std::ssize(sources); ++index)
        for (const Shard &box : getOwnBoxes(*executor, index))
          reader.verify(*sources[index].tensor, box);
  }

  const Reader &getReader() const { return reader; }

  std::vector<std::string> getKeptWeights() const {
    std::vector<std::string> names;
    for (size_t index = 0; index < sources.size(); ++index)
      if (sources[index].kind == Source::Keep)
        names.push_back(ranks.getExecutable().getState()[index].getName());
    return names;
  }

  void apply() const {
    ranks.run([&](int, Executor &executor) {
      for (int index = 0; index < std::ssize(sources); ++index)
        if (sources[index].kind != Source::Keep &&
            executor.getStateShard(index).getNumElements() > 0)
          executor.fillState(index, [&](std::byte *target) { fill(executor, index, target); });
    });
  }

private:
  std::vector<Shard> getOwnBoxes(const Executor &executor, int index) const {
    if (sources[index].kind != Source::Stored)
      return {};
    const TensorSpec &spec = ranks.getExecutable().getState()[index];
    std::vector<Shard> boxes = getBoxes(*sources[index].tensor, spec, executor.getStateShard(index),
                                        training, executor.getRank());
    if (uint8_t code = getHostType(spec.dtype).code;
        boxes.size() > 1 && code != kDLFloat && code != kDLBfloat)
      throw Error("the replicas' values of " + quote(spec.getName()) +
                  " are not floats, so they load only on as many replicas as saved them");
    return boxes;
  }

  void fill(const Executor &executor, int index, std::byte *target) const {
    const Source &source = sources[index];
    std::vector<Shard> boxes = getOwnBoxes(executor, index);
    proto::DType dtype = ranks.getExecutable().getState()[index].dtype;
    if (source.kind == Source::Count)
      std::memcpy(target, &source.count, sizeof(source.count));
    else if (boxes.empty())
      std::memset(target, 0,
                  ranks.getExecutable().getProgram(executor.getRank()).state(index).bytes());
    else if (boxes.size() == 1 && source.tensor->dtype == dtype)
      reader.read(*source.tensor, boxes.front(), target);
    else
      combine(reader, *source.tensor, boxes, dtype, target);
  }

  LocalRanks &ranks;
  Training training;
  Reader reader;
  std::vector<Source> sources;
};

/// The number to load among the folder's, or -1 for none.
int64_t choose(std::span<const int64_t> numbers, const std::string &folder,
               const LoadOptions &options) {
  if (numbers.empty() && options.ignoreEmpty)
    return -1;
  if (numbers.empty())
    throw Error(quote(folder) + " holds no checkpoint");
  if (options.number && !std::ranges::binary_search(numbers, *options.number))
    throw Error(quote(folder) + " has no checkpoint " + std::to_string(*options.number) +
                "; its oldest is " + std::to_string(numbers.front()) + " and its newest " +
                std::to_string(numbers.back()));
  return options.number.value_or(numbers.back());
}

std::string describeWayBack(std::span<const int64_t> numbers, int64_t number) {
  auto place = std::ranges::lower_bound(numbers, number);
  if (place == numbers.begin())
    return "; there is no earlier checkpoint";
  return "; to use the checkpoint before it, load number " + std::to_string(*(place - 1)) +
         ", or move the folder " + quote(std::to_string(number)) + " away";
}

/// Throws Error unless all processes pass the same.
void requireAgreement(World &world, const std::string &view, const std::string &folder) {
  std::vector<std::string> views = world.gather(view, loading);
  if (std::ranges::count(views, view) != std::ssize(views))
    throw Error("the ranks see different checkpoints in " + quote(folder) +
                "; all must share the folder and ask for the same one");
}

std::optional<LoadedCheckpoint> load(LocalRanks &ranks, const std::string &folder,
                                     const LoadOptions &options, DivergenceCheck &divergence) {
  World &world = ranks.getWorld();
  int64_t number = -1;
  std::optional<Loader> loader;
  world.together(loading, [&] {
    checkCheckpointFolder(folder);
    std::vector<int64_t> numbers = listCheckpoints(folder);
    number = choose(numbers, folder, options);
    if (number < 0)
      return;
    try {
      loader.emplace(ranks, getPath(folder, number), options.partial);
    } catch (const Damage &damage) {
      throw Error(damage.what() + describeWayBack(numbers, number));
    } catch (const Error &error) {
      throw Error("cannot load " + quote(getPath(folder, number)) + ": " + error.what());
    }
  });
  uint64_t hash = loader ? loader->getReader().getHash() : 0;
  requireAgreement(world, std::to_string(number) + " " + std::to_string(hash), folder);
  if (!loader)
    return std::nullopt;
  try {
    world.together(loading, [&] { loader->apply(); });
  } catch (const Error &error) {
    // Some of the state is replaced by now.
    ranks.fail(error.what());
  }
  const Manifest &manifest = loader->getReader().getManifest();
  divergence.accept(ranks, /*isTrusted=*/manifest.version > 1);
  return LoadedCheckpoint{number, manifest.status, loader->getKeptWeights()};
}

std::set<std::string> findFiles(const LocalRanks &ranks, const Manifest &manifest) {
  const LoadedExecutable &executable = ranks.getExecutable();
  Training training(executable);
  std::set<std::string> files;
  // Some are read to match the rest, even if the program has no place for them.
  bool hasOneCount =
      std::ranges::count(executable.getState(), updatesName, &TensorSpec::getName) > 0;
  for (const StoredTensor &tensor : manifest.tensors)
    if (tensor.role == proto::Tensor::COUNTER &&
        (hasOneCount || tensor.slot != proto::Tensor::STEP))
      for (const Piece &piece : tensor.pieces)
        files.insert(piece.file);
  std::vector<const StoredTensor *> candidates = findCandidates(executable, manifest);
  for (int index = 0; index < std::ssize(candidates); ++index) {
    if (candidates[index] == nullptr)
      continue;
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
      for (const Shard &box :
           getBoxes(*candidates[index], executable.getState()[index],
                    executor->getStateShard(index), training, executor->getRank()))
        for (const Piece &piece : candidates[index]->pieces)
          if (intersect(piece.box, box).getNumElements() > 0)
            files.insert(piece.file);
  }
  return files;
}

} // namespace

std::optional<LoadedCheckpoint> loadCheckpoint(Trainer &trainer, const std::string &folder,
                                               const LoadOptions &options) {
  std::optional<LoadedCheckpoint> loaded;
  trainer.withRanks([&](LocalRanks &ranks) {
    SaveHistory &history = trainer.getSaveHistory();
    history.finishBackgroundSave(ranks.getWorld());
    loaded = load(ranks, folder, options, history.divergence);
    if (ranks.getWorld().getProcess() == 0)
      history.claims.noteLoad(folder);
  });
  return loaded;
}

std::vector<std::string> listNeededFiles(Trainer &trainer, const std::string &checkpoint) {
  std::set<std::string> files;
  try {
    Reader reader(checkpoint);
    trainer.withRanks([&](LocalRanks &ranks) { files = findFiles(ranks, reader.getManifest()); });
  } catch (const Damage &) {
    return {};
  }
  return {files.begin(), files.end()};
}

} // namespace autopar
