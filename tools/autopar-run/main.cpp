#include "autopar/Core/Error.h"
#include "autopar/Core/Executable.h"
#include "autopar/Core/File.h"
#include "autopar/Core/Text.h"
#include "autopar/Runtime/BatchFile.h"
#include "autopar/Runtime/Trainer.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <iostream>
#include <map>
#include <unistd.h>

using namespace autopar;

namespace {

constexpr std::string_view usage =
    R"(usage: autopar-run EXECUTABLE --weights FILE --batches FILE [options]

Trains or evaluates a compiled program, and prints each step's scalar outputs.

  --weights FILE  the initial weights, as safetensors
  --batches FILE  safetensors that hold every input by name; batches follow each other
                  along dimension 0, or along an extra leading dimension
  --steps N       run N steps, wrapping around (default: once over the batches)
  --lr X          the learning rate (default: the strategy's)
  --evaluate      run forward only
  --output FILE   write the trained weights, as safetensors
  --help          print this text
  --version       print the version

AUTOPAR_THREADS sets the number of threads that the ranks divide (default: one per core).
AUTOPAR_POISON=1 and AUTOPAR_EAGER_WAIT=1 help to find a buffer that is reused too early.
)";

/// Each option's value by its name. The executable has the empty name.
using Arguments = std::map<std::string, std::string>;

Arguments parseArguments(std::span<char *const> words) {
  const std::vector<std::string> names = {"--weights", "--batches",  "--steps", "--lr",
                                          "--output",  "--evaluate", "--help",  "--version"};
  constexpr int numWithValues = 5;
  Arguments arguments;
  for (size_t i = 0; i < words.size(); ++i) {
    std::string word = words[i];
    if (!word.starts_with('-')) {
      if (!arguments.emplace("", word).second)
        throw Error("unexpected argument '" + word + "'; see --help");
      continue;
    }
    size_t equals = word.find('=');
    std::string name = word == "-h" ? "--help" : word.substr(0, equals);
    auto known = std::ranges::find(names, name);
    if (known == names.end())
      throw Error("unknown option '" + name + "'" + suggest(name, names));
    std::string value;
    bool takesValue = known - names.begin() < numWithValues;
    if (equals != std::string::npos)
      value = word.substr(equals + 1);
    else if (takesValue && i + 1 < words.size() &&
             !std::string_view(words[i + 1]).starts_with("--"))
      value = words[++i];
    if (value.empty() == takesValue)
      throw Error(name + (takesValue ? " needs a value" : " takes no value"));
    if (!arguments.emplace(name, value).second)
      throw Error(name + " is given twice");
  }
  return arguments;
}

const std::string &getRequired(const Arguments &arguments, const std::string &name) {
  if (!arguments.contains(name))
    throw Error((name.empty() ? "the executable" : name) + " is missing; see --help");
  return arguments.at(name);
}

template <typename T>
std::optional<T> getNumber(const Arguments &arguments, const std::string &name, T lowest,
                           const std::string &expected) {
  if (!arguments.contains(name))
    return std::nullopt;
  const std::string &text = arguments.at(name);
  T value{};
  auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || *end != '\0' ||
      !(value >= lowest && value <= std::numeric_limits<T>::max()))
    throw Error(name + " is '" + text + "'; it must be " + expected);
  return value;
}

/// Finds the usual mistakes before training, not after it.
void checkWritable(const std::filesystem::path &path) {
  std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code ignored;
  if (is_directory(path, ignored))
    throw Error("cannot write '" + path.string() + "': it is a folder");
  if (!is_directory(folder, ignored) || access(folder.c_str(), W_OK) != 0)
    throw Error("cannot write '" + path.string() + "': its folder is missing or read-only");
}

template <typename T>
T readScalar(const DLTensor &tensor, proto::DType dtype) {
  T value{};
  extractShard(tensor, Shard(), dtype, reinterpret_cast<std::byte *>(&value));
  return value;
}

void printScalars(int64_t step, const Outputs &outputs) {
  std::cout << "step " << step;
  for (const auto &[name, tensor] : outputs.getTensors()) {
    if (tensor.ndim != 0)
      continue;
    std::cout << "  " << name << ' ';
    if (tensor.dtype.code == boolTypeCode)
      std::cout << std::boolalpha << readScalar<bool>(tensor, proto::BOOL);
    else if (tensor.dtype.code == kDLInt || tensor.dtype.code == kDLUInt)
      std::cout << readScalar<int64_t>(tensor, proto::I64);
    else
      std::cout << readScalar<double>(tensor, proto::F64);
  }
  std::cout << '\n' << std::flush;
}

void run(const Arguments &arguments) {
  const std::string &path = getRequired(arguments, "");
  const std::string &weightsPath = getRequired(arguments, "--weights");
  const std::string &batchesPath = getRequired(arguments, "--batches");
  auto steps = getNumber<int64_t>(arguments, "--steps", 1, "a positive whole number");
  auto learningRate = getNumber<double>(arguments, "--lr", 0, "a finite number, 0 or more");
  bool evaluates = arguments.contains("--evaluate");
  for (const char *name : {"--lr", "--output"})
    if (evaluates && arguments.contains(name))
      throw Error(std::string(name) + " has no meaning with --evaluate");
  if (arguments.contains("--output"))
    checkWritable(arguments.at("--output"));

  auto executable = std::make_shared<LoadedExecutable>(parseExecutable(readFile(path), path), path);
  BatchFile batches(batchesPath, executable->getInputs());
  std::unique_ptr<Trainer> trainer = Trainer::fromFile(executable, TrainerOptions(), weightsPath);
  Outputs outputs;
  for (int64_t step = 0; step < steps.value_or(batches.getNumBatches()); ++step) {
    std::span<const NamedTensor> batch = batches.getBatch(step % batches.getNumBatches());
    withContext("step " + std::to_string(step + 1), [&] {
      if (evaluates)
        trainer->evaluate(batch, outputs);
      else
        trainer->step(batch, learningRate, outputs);
    });
    printScalars(step + 1, outputs);
  }
  if (arguments.contains("--output"))
    trainer->saveWeights(arguments.at("--output"));
}

} // namespace

int main(int argc, char **argv) {
  try {
    Arguments arguments = parseArguments({argv + 1, argv + argc});
    if (arguments.contains("--help"))
      std::cout << usage;
    else if (arguments.contains("--version"))
      std::cout << "autopar-run " AUTOPAR_RUN_VERSION "\n";
    else
      run(arguments);
    if (std::cout.flush())
      return 0;
    std::cerr << "autopar-run: error: cannot write to the standard output\n";
  } catch (const std::exception &error) {
    std::cerr << "autopar-run: error: " << error.what() << '\n';
  }
  return 1;
}
