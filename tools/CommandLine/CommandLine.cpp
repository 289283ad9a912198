// CLI11 is slow to compile, so only this file includes it.

#include "CommandLine.h"

#include "autopar/Support/Error.h"
#include "autopar/Support/Text.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <iostream>

namespace autopar {

static void declare(const Command &command, const std::string &version, CLI::App &app) {
  app.allow_extras()->require_subcommand(0, 1)->footer(command.footer);
  app.set_help_flag("-h,--help", "Print this text");
  app.set_version_flag("--version", version, "Print the version");
  if (!command.operand.empty())
    app.add_option(command.operand)->required();
  for (const Flag &flag : command.flags) {
    CLI::Option *option = flag.value.empty() ? app.add_flag(flag.name)
                                             : app.add_option(flag.name)->type_name(flag.value);
    option->description(flag.help)->required(flag.use == Flag::Use::Required)->take_all();
  }
  for (const Command &child : command.commands)
    declare(child, version, *app.add_subcommand(child.name, child.description)->group("Commands"));
}

/// Throws CLI::Success for --help and --version.
static void parse(std::vector<std::string> words, CLI::App &app) {
  // CLI11 would take the next word for the value of `--x=`, and "=FILE" for that of `-o=FILE`.
  for (std::string &word : words) {
    if (word.starts_with('-') && word.find('=') == word.size() - 1)
      throw Error(word.substr(0, word.size() - 1) + " needs a value");
    if (word.starts_with("-o="))
      word.erase(2, 1);
  }
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ArgumentMismatch &) {
    throw Error(words.back() + " needs a value");
  } catch (const CLI::RequiredError &) {
    // A misspelled flag is the likelier cause, so `collect` reports this after those.
    return;
  }
}

static void refuseUnknown(const Command &command, const CLI::App &app) {
  std::vector<std::string> flags = {"--help", "--version"}, commands;
  for (const Flag &flag : command.flags)
    flags.push_back(flag.name);
  for (const Command &child : command.commands)
    commands.push_back(child.name);
  for (const std::string &word : app.remaining()) {
    if (word == "--")
      continue;
    if (std::string name = word.substr(0, word.find('=')); word.starts_with('-'))
      throw Error("unknown option " + quote(name) + suggest(name, flags));
    throw Error(commands.empty() ? "unexpected argument " + quote(word) + "; see --help"
                                 : "unknown command " + quote(word) + suggest(word, commands));
  }
}

static Arguments collect(const Command &command, const CLI::App &app) {
  Arguments::Values values;
  for (const Flag &flag : command.flags) {
    const std::vector<std::string> &given = app.get_option(flag.name)->results();
    for (const std::string &value : given) {
      if (flag.value.empty() && value != "true")
        throw Error(flag.name + " takes no value");
      if (value.empty() || value.starts_with("--"))
        throw Error(flag.name + " needs a value");
    }
    if (given.size() > 1 && flag.use != Flag::Use::Repeated)
      throw Error(flag.name + " is given twice");
    if (!given.empty())
      values[flag.name] = given;
  }
  refuseUnknown(command, app);
  if (!command.operand.empty() && (values[""] = app.get_option(command.operand)->results()).empty())
    throw Error("the " + toLower(command.operand) + " is missing; see --help");
  for (const Flag &flag : command.flags)
    if (flag.use == Flag::Use::Required && !values.contains(flag.name))
      throw Error(flag.name + " is missing; see --help");
  return Arguments(std::move(values));
}

static int dispatch(const Command &command, const CLI::App &app) {
  Arguments arguments = collect(command, app);
  for (const Command &child : command.commands)
    if (app.got_subcommand(child.name))
      return dispatch(child, *app.get_subcommand(child.name));
  if (command.run == nullptr)
    throw Error("name a command; '" + command.name + " --help' lists them");
  return command.run(arguments);
}

int runTool(const Command &tool, int argc, char **argv) {
  try {
    CLI::App app(tool.description, tool.name);
    app.get_formatter()->label("Usage", "usage");
    app.get_formatter()->label("SUBCOMMAND", "COMMAND");
    declare(tool, tool.name + " " AUTOPAR_VERSION, app);
    int status = 0;
    try {
      parse({argv + 1, argv + argc}, app);
      status = dispatch(tool, app);
    } catch (const CLI::Success &request) {
      app.exit(request);
    }
    if (status == 0 && !std::cout.flush())
      throw Error("cannot write to the standard output");
    return status;
  } catch (const std::exception &error) {
    // One write keeps the messages of several processes apart.
    std::cerr << tool.name + ": error: " + error.what() + "\n";
    return 1;
  }
}

} // namespace autopar
