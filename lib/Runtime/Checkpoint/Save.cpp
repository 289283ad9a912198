#include "Division.h"
#include "Folder.h"
#include "autopar/Core/Error.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Core/Text.h"
#include "autopar/Runtime/Checkpoint.h"
#include "autopar/Runtime/Safetensors.h"

#include <cstring>
#include <filesystem>

namespace autopar {
namespace {

using namespace checkpoint;
using Numbers = std::vector<uint64_t>;

constexpr std::string_view purpose = "saving a checkpoint";

/// Runs `job` on every rank's thread, and gives all processes the results, by rank. A failure is an
/// Error in all of them, which leaves the trainer healthy.
std::vector<Numbers> collect(LocalRanks &ranks, FunctionRef<Numbers(const Executor &)> job) {
  std::vector<Numbers> own(ranks.getExecutors().size());
  ranks.getWorld().together(purpose, [&] {
    std::vector<std::exception_ptr> failures(own.size());
    ranks.run([&](int index, Executor &executor) {
      try {
        own[index] = job(executor);
      } catch (const std::exception &) {
        failures[index] = std::current_exception();
      }
    });
    for (const std::exception_ptr &failure : failures)
      if (failure)
        std::rethrow_exception(failure);
  });
  if (ranks.getWorld().getNumProcesses() == 1)
    return own;
  // Several processes have one rank each.
  std::string_view bytes(reinterpret_cast<const char *>(own.front().data()),
                         own.front().size() * sizeof(uint64_t));
  std::vector<Numbers> all;
  for (const std::string &part : ranks.getWorld().gather(bytes, purpose))
    if (Numbers &numbers = all.emplace_back(part.size() / sizeof(uint64_t)); !numbers.empty())
      std::memcpy(numbers.data(), part.data(), numbers.size() * sizeof(uint64_t));
  return all;
}

/// For each state tensor, whether local SGD has let its replicas drift apart.
std::vector<bool> findDrift(LocalRanks &ranks, const Training &training) {
  const LoadedExecutable &executable = ranks.getExecutable();
  std::vector<bool> differs(executable.getState().size());
  if (getGroupSize(training.localAxes) == 1)
    return differs;
  std::vector<Numbers> hashes = collect(ranks, [&](const Executor &executor) {
    Numbers own;
    for (const proto::Buffer &buffer : executable.getProgram(executor.getRank()).state())
      own.push_back(hashBytes(executor.read(buffer), buffer.bytes()));
    return own;
  });
  for (int rank = 0; rank < std::ssize(hashes); ++rank) {
    int first = executable.getMesh().getGroup(rank, training.localAxes).front();
    for (size_t i = 0; i < differs.size(); ++i)
      if (hashes[rank].at(i) != hashes[first].at(i) &&
          !overlap(executable.getState()[i].layout.getSplitAxes(), training.localAxes))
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

/// Adds what the ranks reported, and checks that their files have arrived where this process looks.
void addFiles(Manifest &manifest, const Division &division, std::span<const Numbers> reports,
              const std::string &draft) {
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    const std::vector<Assignment> &own = division.assignments[rank];
    if (own.empty())
      continue;
    for (size_t i = 0; i < own.size(); ++i)
      manifest.tensors[own[i].tensor].pieces[own[i].piece].checksum = reports[rank].at(i);
    uint64_t size = reports[rank].at(own.size());
    std::string path = draft + "/" + getFileName(rank);
    if (std::error_code error; std::filesystem::file_size(path, error) != size)
      throw Error("cannot see " + quote(path) + " as rank " + std::to_string(rank) +
                  " wrote it; all ranks must share the checkpoint folder");
    manifest.fileSizes[getFileName(rank)] = static_cast<int64_t>(size);
  }
}

int64_t save(LocalRanks &ranks, const std::string &folder, const SaveOptions &options) {
  World &world = ranks.getWorld();
  const LoadedExecutable &executable = ranks.getExecutable();
  Training training(executable);
  std::optional<Draft> draft;
  world.together(purpose, [&] {
    checkStatus(options.status);
    if (options.keepLast < 0)
      throw Error("cannot keep the last " + std::to_string(options.keepLast) + " checkpoints");
    if (folder.empty())
      throw Error("the checkpoint folder's path is empty");
    if (world.getProcess() == 0)
      draft.emplace(folder);
  });
  std::string path = folder + "/" + world.gather(draft ? draft->getName() : "", purpose).front();
  int64_t number =
      std::stoll(world.gather(draft ? std::to_string(draft->getNumber()) : "", purpose).front());

  Division division = divideState(executable, training, findDrift(ranks, training));
  std::vector<Numbers> reports = collect(ranks, [&](const Executor &executor) {
    if (std::error_code error; !std::filesystem::is_directory(path, error))
      throw Error("cannot see " + quote(path) + "; all ranks must share the checkpoint folder");
    return writePieces(executor, executable.getProgram(executor.getRank()), division, path);
  });
  world.together(purpose, [&] {
    if (!draft)
      return;
    Manifest manifest{options.status, training.merge, {}, division.tensors};
    addFiles(manifest, division, reports, path);
    writeFile(path + "/" + manifestName, printManifest(manifest, training.strategy));
    draft->publish(options.keepLast);
  });
  return number;
}

} // namespace

int64_t saveCheckpoint(Trainer &trainer, const std::string &folder, const SaveOptions &options) {
  int64_t number = 0;
  trainer.withRanks([&](LocalRanks &ranks) { number = save(ranks, folder, options); });
  return number;
}

} // namespace autopar
