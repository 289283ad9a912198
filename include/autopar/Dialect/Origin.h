#ifndef AUTOPAR_DIALECT_ORIGIN_H
#define AUTOPAR_DIALECT_ORIGIN_H

#include "autopar/Dialect/Types.h"
#include "mlir/IR/Builders.h"

#include "autopar/Dialect/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "autopar/Dialect/ApAttrs.h.inc"

namespace autopar {

namespace ap {
constexpr llvm::StringLiteral originName = "ap.origin";
constexpr llvm::StringLiteral stateName = "ap.state";
} // namespace ap

using ap::Phase;

/// The op's origin. It is null in a serial program, and inside a kernel.
ap::OriginAttr getOrigin(Operation *op);

/// What a new op inherits from the op that it serves: the origin, which passes decide by, and the
/// location, which only messages show.
struct Site {
  explicit Site(Location location) : location(location) {}
  Site(Location location, ap::OriginAttr origin) : location(location), origin(origin) {}
  Site(Operation *op) : Site(op->getLoc(), getOrigin(op)) {}
  template <std::derived_from<OpState> Op>
  Site(Op op) : Site(op.getOperation()) {}

  Location location;
  ap::OriginAttr origin;
};

void setSite(Operation *op, const Site &site);

/// A builder whose listener gives each new op the origin of its site. A clone keeps its own.
class TensorBuilder : public ImplicitLocOpBuilder {
public:
  /// `place` is what an OpBuilder is made from.
  template <typename... Place>
  TensorBuilder(const Site &site, Place &&...place)
      : ImplicitLocOpBuilder(site.location, std::forward<Place>(place)...) {
    copier.origin = site.origin;
    copier.next = std::exchange(listener, &copier);
  }
  TensorBuilder(const TensorBuilder &) = delete;

  static TensorBuilder atBlockEnd(const Site &site, Block *block) {
    return {site, block, block->end()};
  }
  static TensorBuilder after(Operation *op) {
    return {op, op->getBlock(), std::next(op->getIterator())};
  }

  Site getSite() const { return {getLoc(), copier.origin}; }
  void setSite(const Site &site) {
    setLoc(site.location);
    copier.origin = site.origin;
  }

private:
  struct OriginCopier : Listener {
    void notifyOperationInserted(Operation *op, InsertPoint previous) override;
    ap::OriginAttr origin;
    Listener *next = nullptr;
  };
  OriginCopier copier;
};

/// Gives the op this origin, unless it has one or needs none.
void inheritOrigin(Operation *op, ap::OriginAttr origin);

Site inPhase(const Site &site, Phase phase);
Phase getPhase(const Site &site);

/// Gradient ops, recomputed copies and collectives inherit the pipeline chunk of their forward op.
Site inChunk(const Site &site, int chunk);
std::optional<int> getChunk(const Site &site);

/// "transformer.h.0.attn", or "". A serial program gives it as the name of the location.
StringRef getModulePath(const Site &site);

/// "transformer", "transformer.h", "transformer.h.0" and "transformer.h.0.attn".
SmallVector<StringRef> getEnclosingModules(const Site &site);

/// The repeated block around the op, "transformer.h.0", or "".
StringRef getBlock(const Site &site);
/// That block, or else the innermost module.
StringRef getBlockOrModule(const Site &site);

/// The pattern for a module and those that differ only in numbers: "transformer.h.*.attn".
std::string getModuleKind(StringRef path);

/// "model.py:41", or "" if the location names no line.
std::string getSourceLine(Location location);

/// "model.py:41 in 'transformer.h.0.attn'", or as much of it as is known.
std::string describe(const Site &site);

/// A name may be any bytes, but an executable's strings must be UTF-8.
bool isUtf8(StringRef text);
std::string toUtf8(StringRef text);

} // namespace autopar

#endif // AUTOPAR_DIALECT_ORIGIN_H
