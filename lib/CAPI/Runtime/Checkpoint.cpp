#include "autopar-c/Checkpoint.h"
#include "Support.h"
#include "autopar/Core/File.h"
#include "autopar/Runtime/Checkpoint.h"

using namespace autopar;
using namespace autopar::capi;

struct AutoparCheckpoint : LoadedCheckpoint {};

struct AutoparSave {
  std::shared_ptr<BackgroundSave> save;
};

AutoparStatus autoparTrainerSave(AutoparTrainer *trainer, const char *folder, const char *status,
                                 int keepLast, int64_t *number) {
  return guard([&] {
    int64_t saved = saveCheckpoint(*require(trainer, "trainer")->trainer, require(folder, "folder"),
                                   {status != nullptr ? status : "", keepLast});
    if (number != nullptr)
      *number = saved;
  });
}

AutoparStatus autoparTrainerSaveInBackground(AutoparTrainer *trainer, const char *folder,
                                             const char *status, int keepLast, AutoparSave **save) {
  return guard([&] {
    if (save != nullptr)
      *save = nullptr;
    std::shared_ptr<BackgroundSave> started =
        saveCheckpointInBackground(*require(trainer, "trainer")->trainer, require(folder, "folder"),
                                   {status != nullptr ? status : "", keepLast});
    if (save != nullptr)
      *save = new AutoparSave{std::move(started)};
  });
}

AutoparStatus autoparTrainerWaitForSave(AutoparTrainer *trainer, int64_t *number) {
  return guard([&] {
    std::optional<int64_t> saved = waitForSave(*require(trainer, "trainer")->trainer);
    if (number != nullptr)
      *number = saved.value_or(-1);
  });
}

int64_t autoparSaveNumber(const AutoparSave *save) {
  return save != nullptr ? save->save->getNumber() : -1;
}

int autoparSaveIsDone(const AutoparSave *save) {
  return save == nullptr || save->save->isDone() ? 1 : 0;
}

AutoparStatus autoparSaveWait(AutoparSave *save) {
  return guard([&] { require(save, "save")->save->wait(); });
}

void autoparSaveDestroy(AutoparSave *save) { delete save; }

AutoparStatus autoparTrainerLoad(AutoparTrainer *trainer, const char *folder, const int64_t *number,
                                 int flags, AutoparCheckpoint **loaded) {
  return guard([&] {
    if (loaded != nullptr)
      *loaded = nullptr;
    if ((flags & ~(AUTOPAR_LOAD_IGNORE_EMPTY | AUTOPAR_LOAD_PARTIAL)) != 0)
      throw Error("flags is " + std::to_string(flags) + ", which has an unknown bit");
    LoadOptions options{.ignoreEmpty = (flags & AUTOPAR_LOAD_IGNORE_EMPTY) != 0,
                        .partial = (flags & AUTOPAR_LOAD_PARTIAL) != 0};
    if (number != nullptr)
      options.number = *number;
    std::optional<LoadedCheckpoint> result =
        loadCheckpoint(*require(trainer, "trainer")->trainer, require(folder, "folder"), options);
    if (result && loaded != nullptr)
      *loaded = new AutoparCheckpoint{std::move(*result)};
  });
}

int64_t autoparCheckpointNumber(const AutoparCheckpoint *checkpoint) {
  return checkpoint != nullptr ? checkpoint->number : -1;
}

const char *autoparCheckpointStatus(const AutoparCheckpoint *checkpoint) {
  return checkpoint != nullptr ? checkpoint->status.c_str() : "";
}

void autoparCheckpointDestroy(AutoparCheckpoint *checkpoint) { delete checkpoint; }

AutoparStatus autoparTrainerSaveWeights(AutoparTrainer *trainer, const char *path) {
  return guard([&] { require(trainer, "trainer")->trainer->saveWeights(require(path, "path")); });
}

const char *autoparTrainerWeightsWarning(const AutoparTrainer *trainer) {
  return trainer != nullptr ? trainer->trainer->getWeightsWarning().c_str() : "";
}

AutoparStatus autoparWriteFile(const char *path, const void *bytes, size_t size) {
  return guard([&] {
    writeFile(require(path, "path"), {static_cast<const char *>(require(bytes, "bytes")), size});
  });
}

AutoparStatus autoparTrainerStage(AutoparTrainer *trainer, const char *stage, const char *status) {
  return guard([&] {
    stageCheckpoint(*require(trainer, "trainer")->trainer, require(stage, "stage"),
                    status != nullptr ? status : "");
  });
}

static void lend(std::vector<std::string> given, const char *const **result, size_t *count) {
  thread_local std::vector<std::string> texts;
  thread_local std::vector<const char *> pointers;
  texts = std::move(given);
  pointers.clear();
  for (const std::string &text : texts)
    pointers.push_back(text.c_str());
  *require(count, "count") = pointers.size();
  *require(result, "the result") = pointers.data();
}

AutoparStatus autoparTrainerNeededFiles(AutoparTrainer *trainer, const char *checkpoint,
                                        const char *const **names, size_t *count) {
  return guard([&] {
    lend(listNeededFiles(*require(trainer, "trainer")->trainer, require(checkpoint, "checkpoint")),
         names, count);
  });
}

AutoparStatus autoparTrainerGather(AutoparTrainer *trainer, const char *purpose, const char *text,
                                   const char *const **texts, size_t *count) {
  return guard([&] {
    require(trainer, "trainer")->trainer->withRanks([&](LocalRanks &ranks) {
      lend(ranks.getWorld().gather(require(text, "text"), require(purpose, "purpose")), texts,
           count);
    });
  });
}
