#include "autopar-c/Compiler.h"

#include "Support/JsonText.h"
#include "autopar/Compiler/Explain.h"
#include "autopar/Compiler/Import.h"
#include "autopar/Compiler/Verify.h"
#include "autopar/Core/Executable.h"
#include "autopar/Executable/Report.h"
#include "autopar/Strategy/Strategy.h"
#include "autopar/Strategy/StrategyFile.h"

struct AutoparCompilation {
  std::optional<std::string> error;
  std::string output, report;
  autopar::ImportedModel imported;
};

template <typename Work>
static AutoparCompilation *attempt(Work work) {
  auto *compilation = new AutoparCompilation;
  try {
    work(*compilation);
  } catch (const std::exception &error) {
    compilation->error = error.what();
  }
  return compilation;
}

AutoparCompilation *autoparParseProgram(const char *program, size_t size, const char *origin) {
  return attempt([&](AutoparCompilation &result) {
    result.output = autopar::printProgram({{program, size}, origin});
  });
}

static AutoparCompilation *importModel(autopar::ModelFormat format, const char *path,
                                       const char *options, const char *weightsPath) {
  return attempt([&](AutoparCompilation &result) {
    auto *read = format == autopar::ModelFormat::Onnx ? autopar::importOnnx : autopar::importPaddle;
    autopar::ImportedModel &model = result.imported;
    model = read(path, autopar::parseImportOptions(options, format));
    if (weightsPath != nullptr)
      autopar::saveWeights(model, weightsPath);
    result.output = std::move(model.program);
    nlohmann::json report = {{"warnings", model.warnings}, {"sources", model.sources}};
    if (!model.whyNoWeights.empty())
      report["no_weights"] = model.whyNoWeights;
    result.report = autopar::dumpJson(report);
  });
}

AutoparCompilation *autoparImportOnnx(const char *path, const char *options,
                                      const char *weightsPath) {
  return importModel(autopar::ModelFormat::Onnx, path, options, weightsPath);
}

AutoparCompilation *autoparImportPaddle(const char *path, const char *options,
                                        const char *weightsPath) {
  return importModel(autopar::ModelFormat::Paddle, path, options, weightsPath);
}

AutoparCompilation *autoparExportPaddle(const char *path, const AutoparNamedTensor *weights,
                                        size_t numWeights, const char *target) {
  return attempt(
      [&](AutoparCompilation &) { autopar::exportPaddle(path, {weights, numWeights}, target); });
}

AutoparCompilation *autoparPruneProgram(const char *program, size_t size, const char *origin,
                                        const char *const *outputs, size_t numOutputs,
                                        const char *const *inputs, size_t numInputs) {
  return attempt([&](AutoparCompilation &result) {
    result.output = autopar::prune({{program, size}, origin}, {outputs, outputs + numOutputs},
                                   {inputs, inputs + numInputs});
  });
}

static void outputStrategy(AutoparCompilation &result, const autopar::StrategyFile &file) {
  result.output = file.text;
  result.report = autopar::dumpJson({{"warnings", file.warnings}});
}

AutoparCompilation *autoparReadStrategy(const char *path) {
  return attempt(
      [&](AutoparCompilation &result) { outputStrategy(result, autopar::readStrategyFile(path)); });
}

AutoparCompilation *autoparReadFleetStrategy(const char *path, int64_t numRanks) {
  return attempt([&](AutoparCompilation &result) {
    outputStrategy(result, autopar::readFleetStrategy(
                               path, numRanks == 0 ? std::nullopt : std::optional(numRanks)));
  });
}

AutoparCompilation *autoparStrategyToJson(const char *strategy, const char *origin) {
  return attempt([&](AutoparCompilation &result) {
    result.output = autopar::printStrategy(autopar::parsePartialStrategy(strategy, origin));
  });
}

AutoparCompilation *autoparCompile(const char *program, size_t size, const char *origin,
                                   const char *strategy, const char *strategyOrigin) {
  return attempt([&](AutoparCompilation &result) {
    autopar::proto::Executable executable = autopar::compile(
        {{program, size}, origin}, autopar::parseStrategy(strategy, strategyOrigin));
    result.output = autopar::serializeExecutable(executable);
    result.report = autopar::printReport(executable);
  });
}

AutoparCompilation *autoparPlan(const char *program, size_t size, const char *origin,
                                const char *strategy, const char *strategyOrigin) {
  return attempt([&](AutoparCompilation &result) {
    auto given = autopar::parseStrategy(strategy, strategyOrigin,
                                        [](autopar::proto::Strategy &own) { own.mutable_auto_(); });
    result.output = autopar::printStrategy(
        autopar::plan({{program, size}, origin}, given, /*maps=*/false).strategy);
  });
}

AutoparCompilation *autoparExplain(const char *program, size_t size, const char *origin,
                                   const char *strategy, const char *strategyOrigin) {
  return attempt([&](AutoparCompilation &result) {
    auto [json, text, html] = autopar::explain({{program, size}, origin},
                                               autopar::parseStrategy(strategy, strategyOrigin));
    result.output = autopar::dumpJson({{"json", json}, {"text", text}, {"html", html}});
  });
}

AutoparCompilation *autoparVerify(const char *program, size_t size, const char *origin,
                                  const char *strategy, const char *strategyOrigin,
                                  const char *weightsPath, const AutoparNamedTensor *weights,
                                  size_t numWeights, const AutoparNamedTensor *batch,
                                  size_t numInputs) {
  return attempt([&](AutoparCompilation &result) {
    autopar::VerifyOptions options{.weightsPath = weightsPath != nullptr ? weightsPath : ""};
    if (weights != nullptr)
      options.weights = {weights, numWeights};
    if (batch != nullptr)
      options.batch = {batch, numInputs};
    result.output = autopar::verify({{program, size}, origin},
                                    autopar::parseStrategy(strategy, strategyOrigin), options)
                        .toJson();
  });
}

const char *autoparCompilationError(const AutoparCompilation *compilation) {
  return compilation->error ? compilation->error->c_str() : nullptr;
}

const char *autoparCompilationOutput(const AutoparCompilation *compilation, size_t *size) {
  *size = compilation->output.size();
  return compilation->output.data();
}

const char *autoparCompilationReport(const AutoparCompilation *compilation) {
  return compilation->report.c_str();
}

const AutoparNamedTensor *autoparCompilationWeights(const AutoparCompilation *compilation,
                                                    size_t *count) {
  *count = compilation->imported.weights.size();
  return compilation->imported.weights.data();
}

void autoparCompilationDestroy(AutoparCompilation *compilation) { delete compilation; }
