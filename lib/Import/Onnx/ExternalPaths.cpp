#include "ExternalPaths.h"

#include "Import/Support.h"

#include <filesystem>

namespace autopar::onnx {

using namespace importer;
namespace fs = std::filesystem;

static bool leadsDown(const fs::path &relative) {
  return !relative.empty() && relative.is_relative() && *relative.begin() != "..";
}

static bool liesIn(const fs::path &path, const fs::path &folder) {
  return leadsDown(path.lexically_relative(folder));
}

/// Follows all links but the last. Returns an empty path if that fails.
static fs::path resolveFolder(const fs::path &path) {
  std::error_code code;
  fs::path folder = fs::canonical(path.parent_path(), code);
  return code ? fs::path() : folder / path.filename();
}

/// If `link` is REPOSITORY/snapshots/... and points to REPOSITORY/blobs/HASH, returns the latter.
static fs::path findBlob(const fs::path &link) {
  std::error_code code;
  fs::path target = fs::read_symlink(link, code);
  if (code)
    return {};
  fs::path blob = resolveFolder(link.parent_path() / target), blobs = blob.parent_path();
  bool fits = blobs.filename() == "blobs" && liesIn(link, blobs.parent_path() / "snapshots");
  return fits ? blob : fs::path();
}

/// A blob is a file, or a link into the store CACHE/blobs that the cache's repositories share.
static bool isCachedWith(const fs::path &model, const fs::path &link, const fs::path &file) {
  fs::path blobs = findBlob(model).parent_path(), blob = findBlob(link);
  if (blobs.empty() || blob.parent_path() != blobs || !liesIn(link, model.parent_path()))
    return false;
  fs::path store = blobs.parent_path().parent_path() / "blobs";
  std::error_code code;
  return file == blob ||
         (liesIn(file, store) && fs::exists(store / ".huggingface-shared-blobs", code));
}

std::string findExternalData(const std::string &modelPath, const std::string &location) {
  std::string outside = "its external data " + cite(location) + " lies outside the model's folder";
  require(leadsDown(fs::path(location).lexically_normal()), outside);
  fs::path model = resolveFolder(fs::absolute(modelPath)), folder = model.parent_path();
  std::error_code code;
  fs::path file = fs::canonical(folder / location, code);
  require(!code, "cannot read its external data " + cite(location) + ": " + code.message());
  require(liesIn(file, folder) || isCachedWith(model, resolveFolder(folder / location), file),
          outside);
  return file;
}

} // namespace autopar::onnx
