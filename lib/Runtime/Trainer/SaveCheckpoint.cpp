#include "Replicas.h"
#include "Runtime/Checkpoint/Division.h"
#include "Runtime/Checkpoint/Folder.h"
#include "SaveHistory.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/IO/Safetensors.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <filesystem>

namespace autopar {
namespace {

using namespace checkpoint;

constexpr std::string_view saving = "saving a checkpoint";
constexpr std::string_view notSaved = "no checkpoint is saved, and the earlier ones stay";

/// For each state tensor, whether local SGD has let its replicas drift apart.
std::vector<bool> findDrift(LocalRanks &ranks, const Training &training) {
  const LoadedExecutable &executable = ranks.getExecutable();
  std::vector<bool> differs(executable.getState().size());
  if (getGroupSize(training.localAxes) == 1)
    return differs;
  std::vector<Numbers> hashes = hashState(ranks, saving, [&](const TensorSpec &spec) {
    return !overlap(spec.layout.getSplitAxes(), training.localAxes);
  });
  for (int rank = 0; rank < std::ssize(hashes); ++rank) {
    int first = executable.getMesh().getGroup(rank, training.localAxes).front();
    for (size_t i = 0; i < differs.size(); ++i)
      if (hashes[rank].at(i) != hashes[first].at(i))
        differs[i] = true;
  }
  return differs;
}

/// Writes a rank's file straight from its state. Returns its pieces' checksums and then its size,
/// or nothing if it has no pieces.
Numbers writePieces(const Executor &executor, const proto::Program &program,
                    const Division &division, const std::string &draft) {
  const std::vector<Assignment> &own = division.assignments[executor.getRank()];
  if (own.empty())
    return {};
  std::vector<Shape> shapes(own.size());
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < own.size(); ++i) {
    const StoredTensor &tensor = division.tensors[own[i].tensor];
    const Piece &piece = tensor.pieces[own[i].piece];
    shapes[i] = piece.box.getShape();
    tensors.push_back(
        {piece.key.c_str(), makeTensor(nullptr, getHostType(tensor.dtype), shapes[i])});
  }
  Numbers numbers(own.size());
  std::string path = draft + "/" + getFileName(executor.getRank());
  int64_t size = streamSafetensors(path, tensors, [&](size_t i, int64_t bytes) {
    proto::Buffer part = program.state(own[i].tensor);
    part.set_offset(part.offset() + own[i].offset);
    part.set_bytes(bytes);
    const std::byte *data = executor.read(part);
    numbers[i] = hashBytes(data, bytes);
    return data;
  });
  numbers.push_back(size);
  return numbers;
}

/// Has every rank write its file into `draft`, and gives all processes the manifest.
Manifest writeState(LocalRanks &ranks, const Training &training, const std::string &draft,
                    const std::string &status) {
  const LoadedExecutable &executable = ranks.getExecutable();
  Division division = divideState(executable, training, findDrift(ranks, training));
  std::vector<Numbers> reports = collect(ranks, saving, [&](const Executor &executor) {
    if (std::error_code error; !std::filesystem::is_directory(draft, error))
      throw Error("cannot see " + quote(draft) + "; all ranks must share the checkpoint folder");
    return writePieces(executor, executable.getProgram(executor.getRank()), division, draft);
  });
  Manifest manifest{status, training.merge, {}, std::move(division.tensors)};
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    const std::vector<Assignment> &own = division.assignments[rank];
    for (size_t i = 0; i < own.size(); ++i)
      manifest.tensors[own[i].tensor].pieces[own[i].piece].checksum = reports[rank].at(i);
    if (!own.empty())
      manifest.fileSizes[getFileName(rank)] = static_cast<int64_t>(reports[rank].at(own.size()));
  }
  return manifest;
}

void requireArrival(const Manifest &manifest, const std::filesystem::path &draft) {
  for (const auto &[name, size] : manifest.fileSizes)
    if (std::error_code error; std::cmp_not_equal(file_size(draft / name, error), size))
      throw Error("cannot see " + quote((draft / name).string()) +
                  " as its rank wrote it; all ranks must share the checkpoint folder");
}

int64_t save(LocalRanks &ranks, SaveHistory &history, const std::string &folder,
             const SaveOptions &options) {
  history.divergence.require(ranks, StateScope::All, notSaved);
  World &world = ranks.getWorld();
  Training training(ranks.getExecutable());
  std::optional<Draft> draft;
  world.together(saving, [&] {
    checkStatus(options.status);
    if (options.keepLast < 0)
      throw Error("cannot keep the last " + std::to_string(options.keepLast) + " checkpoints");
    checkCheckpointFolder(folder);
    if (world.getProcess() == 0)
      draft.emplace(folder);
  });
  std::string path = folder + "/" + world.gather(draft ? draft->getName() : "", saving).front();
  int64_t number =
      std::stoll(world.gather(draft ? std::to_string(draft->getNumber()) : "", saving).front());

  Manifest manifest = writeState(ranks, training, path, options.status);
  world.together(saving, [&] {
    if (!draft)
      return;
    requireArrival(manifest, path);
    writeFile(path + "/" + manifestName,
              printManifest(manifest, ranks.getExecutable().getMessage().strategy()));
    draft->publish(options.keepLast, history.claims);
  });
  return number;
}

} // namespace

int64_t saveCheckpoint(Trainer &trainer, const std::string &folder, const SaveOptions &options) {
  int64_t number = 0;
  trainer.withRanks(
      [&](LocalRanks &ranks) { number = save(ranks, trainer.getSaveHistory(), folder, options); });
  return number;
}

void stageCheckpoint(Trainer &trainer, const std::string &stage, const std::string &status) {
  trainer.withRanks([&](LocalRanks &ranks) {
    trainer.getSaveHistory().divergence.require(ranks, StateScope::All, notSaved);
    World &world = ranks.getWorld();
    Training training(ranks.getExecutable());
    world.together(saving, [&] {
      checkStatus(status);
      if (std::error_code error;
          !std::filesystem::is_directory(stage, error) || !std::filesystem::is_empty(stage, error))
        throw Error(quote(stage) + " is not an empty folder");
    });
    Manifest manifest = writeState(ranks, training, stage, status);
    world.together(saving, [&] {
      if (world.getProcess() == 0)
        writeFile(stage + "/" + manifestName,
                  printManifest(manifest, ranks.getExecutable().getMessage().strategy()));
    });
  });
}

} // namespace autopar
