#include "Replicas.h"
#include "SaveHistory.h"
#include "SaveThread.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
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

/// Has every rank write its file straight from its state, and gives all processes the manifest.
Manifest writeState(LocalRanks &ranks, const std::string &draft, const std::string &status) {
  const LoadedExecutable &executable = ranks.getExecutable();
  Training training(executable);
  Division division = divideState(executable, training, findDrift(ranks, training));
  std::vector<Receipt> receipts = collect(ranks, saving, [&](const Executor &executor) {
    requireSharedDraft(draft);
    const std::vector<Assignment> &own = division.assignments[executor.getRank()];
    return writeRankFile(division, executor.getRank(), draft, [&](size_t index, int64_t bytes) {
      return readPiece(executable, executor, own[index], bytes);
    });
  });
  return makeManifest(std::move(division), receipts, training.merge, status);
}

/// Checks all that can be checked before a file is written, and makes the draft.
SaveTarget beginSave(LocalRanks &ranks, SaveHistory &history, const std::string &folder,
                     const SaveOptions &options, bool isInBackground) {
  World &world = ranks.getWorld();
  history.finishBackgroundSave(world);
  history.divergence.require(ranks, StateScope::All, notSaved);
  SaveTarget target;
  bool areAlike = world.agree(saving, [&] {
    checkStatus(options.status);
    if (options.keepLast < 0)
      throw Error("cannot keep the last " + std::to_string(options.keepLast) + " checkpoints");
    checkCheckpointFolder(folder);
    // The working folder may change during a background save.
    target.folder = isInBackground ? std::filesystem::absolute(folder).string() : folder;
    if (world.getProcess() == 0)
      target.draft = std::make_unique<Draft>(target.folder);
    return isInBackground ? UINT64_MAX : 0;
  });
  if (!areAlike)
    throw Error("only some processes save in the background; all must make the same call");
  const Draft *draft = target.draft.get();
  target.draftPath =
      target.folder + "/" + world.gather(draft ? draft->getName() : "", saving).front();
  target.number =
      std::stoll(world.gather(draft ? std::to_string(draft->getNumber()) : "", saving).front());
  return target;
}

int64_t save(LocalRanks &ranks, SaveHistory &history, const std::string &folder,
             const SaveOptions &options) {
  SaveTarget target = beginSave(ranks, history, folder, options, /*isInBackground=*/false);
  Manifest manifest = writeState(ranks, target.draftPath, options.status);
  ranks.getWorld().together(saving, [&] {
    if (!target.draft)
      return;
    completeDraft(target.draftPath, manifest, ranks.getExecutable().getMessage().strategy());
    target.draft->publish(options.keepLast, history.claims);
  });
  return target.number;
}

SaveTask copyForSave(LocalRanks &ranks, SaveHistory &history, const std::string &folder,
                     const SaveOptions &options) {
  const LoadedExecutable &executable = ranks.getExecutable();
  World &world = ranks.getWorld();
  Training training(executable);
  SaveTask task{.target = beginSave(ranks, history, folder, options, /*isInBackground=*/true),
                .options = options,
                .division = divideState(executable, training, findDrift(ranks, training)),
                .merge = training.merge,
                .strategy = executable.getMessage().strategy(),
                .claims = &history.claims,
                .timeoutSeconds = world.getTimeoutSeconds()};
  world.together(saving, [&] {
    requireSharedDraft(task.target.draftPath);
    requireRoomForCopies(world, task.division);
    for (const std::unique_ptr<Executor> &executor : ranks.getExecutors())
      task.copies.try_emplace(executor->getRank());
  });
  collect(ranks, saving, [&](const Executor &executor) {
    task.copies.at(executor.getRank()) = StateCopy(executable, executor, task.division);
    return Numbers();
  });
  return task;
}

} // namespace

SaveHistory::~SaveHistory() {
  if (background)
    background->awaitOutcome();
}

std::optional<int64_t> SaveHistory::finishBackgroundSave(World &world) {
  if (!background)
    return std::nullopt;
  SaveThread::Outcome outcome = background->waitTogether(world);
  int64_t number = std::exchange(background, nullptr)->getNumber();
  if (outcome.failure.empty())
    return number;
  if (outcome.isNews)
    throw Error(outcome.failure);
  return std::nullopt;
}

int64_t saveCheckpoint(Trainer &trainer, const std::string &folder, const SaveOptions &options) {
  int64_t number = 0;
  trainer.withRanks(
      [&](LocalRanks &ranks) { number = save(ranks, trainer.getSaveHistory(), folder, options); });
  return number;
}

std::shared_ptr<BackgroundSave> saveCheckpointInBackground(Trainer &trainer,
                                                           const std::string &folder,
                                                           const SaveOptions &options) {
  std::shared_ptr<SaveThread> started;
  trainer.withRanks([&](LocalRanks &ranks) {
    SaveHistory &history = trainer.getSaveHistory();
    started = history.background = SaveThread::start(copyForSave(ranks, history, folder, options));
  });
  return started;
}

std::optional<int64_t> waitForSave(Trainer &trainer) {
  std::optional<int64_t> number;
  trainer.withRanks([&](LocalRanks &ranks) {
    number = trainer.getSaveHistory().finishBackgroundSave(ranks.getWorld());
  });
  return number;
}

void stageCheckpoint(Trainer &trainer, const std::string &stage, const std::string &status) {
  trainer.withRanks([&](LocalRanks &ranks) {
    World &world = ranks.getWorld();
    trainer.getSaveHistory().finishBackgroundSave(world);
    trainer.getSaveHistory().divergence.require(ranks, StateScope::All, notSaved);
    world.together(saving, [&] {
      checkStatus(status);
      if (std::error_code error;
          !std::filesystem::is_directory(stage, error) || !std::filesystem::is_empty(stage, error))
        throw Error(quote(stage) + " is not an empty folder");
    });
    Manifest manifest = writeState(ranks, stage, status);
    world.together(saving, [&] {
      if (world.getProcess() == 0)
        writeFile(stage + "/" + manifestName,
                  printManifest(manifest, ranks.getExecutable().getMessage().strategy()));
    });
  });
}

} // namespace autopar
