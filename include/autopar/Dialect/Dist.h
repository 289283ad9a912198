#ifndef AUTOPAR_DIALECT_DIST_H
#define AUTOPAR_DIALECT_DIST_H

#include "autopar/Dialect/Ops.h"
#include "autopar/Dialect/Parsed.h"
#include "autopar/Sharding/Redistribution.h"

#include "autopar/Dialect/DistDialect.h.inc"
#include "autopar/Dialect/DistEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "autopar/Dialect/DistAttrs.h.inc"

#include "autopar/Dialect/DistInterfaces.h.inc"

#define GET_OP_CLASSES
#include "autopar/Dialect/Dist.h.inc"

namespace autopar::dist {

constexpr llvm::StringLiteral strategyName = "dist.strategy";
constexpr llvm::StringLiteral meshName = "dist.mesh";
constexpr llvm::StringLiteral axesName = "dist.axes";
constexpr llvm::StringLiteral layoutName = "dist.layout";
constexpr llvm::StringLiteral shardingName = "dist.sharding";
constexpr llvm::StringLiteral gradientLayoutName = "dist.gradient_layout";
constexpr llvm::StringLiteral updateLayoutName = "dist.update_layout";
constexpr llvm::StringLiteral communicatorName = "dist.communicator";
constexpr llvm::StringLiteral chunksName = "dist.chunks";
constexpr llvm::StringLiteral shiftName = "dist.shift";
constexpr llvm::StringLiteral tapsName = "dist.taps";
constexpr llvm::StringLiteral scheduleName = "dist.schedule";
constexpr llvm::StringLiteral bubbleName = "dist.bubble";

/// The attribute that `text` spells. Throws Error.
template <typename Attr>
Attr parseAttr(MLIRContext *context, StringRef text) {
  return Attr::get(context, Parsed<typename Attr::Value>::parse(text));
}

/// The attribute itself, or the one that a serial program's string spells. Throws Error.
template <typename Attr>
Attr getTyped(Attribute attribute) {
  if (auto text = dyn_cast_if_present<StringAttr>(attribute))
    return parseAttr<Attr>(text.getContext(), text);
  return dyn_cast_if_present<Attr>(attribute);
}

/// A layout in an op's syntax is a plain string.
ParseResult parseLayout(AsmParser &parser, Attribute &layout);
void printLayout(AsmPrinter &printer, Operation *, Attribute layout);

/// The module's strategy, or the default one. It lives as long as the context. Throws Error.
const proto::Strategy &getStrategy(ModuleOp module);
void setStrategy(ModuleOp module, const proto::Strategy &strategy);
void setMesh(ModuleOp module, const Mesh &mesh);
/// The target of the program that is or holds `op`. Outside of one, that of the whole module.
Target getTarget(Operation *op);

/// The value of an integer attribute, such as `dist.communicator`.
std::optional<int64_t> getNumber(Operation *op, StringRef name);
void setNumber(Operation *op, StringRef name, int64_t number);

/// The value that `value` stands for, seen through loops, tasks and buckets.
Value getSource(Value value);
inline Operation *getProducer(Value value) { return getSource(value).getDefiningOp(); }
/// The ops of a block in order, with those of its loops, tasks and buckets in their places.
SmallVector<Operation *> getLeafOps(Block &block);

/// Both move the ops from `first` through `last` into a new op, which yields those of their values
/// that are used after it.
LoopOp formLoop(Operation *first, Operation *last);
TaskOp formTask(Operation *first, Operation *last, const Task &task);
/// Replaces a loop or a task by the ops in it.
void ungroup(Operation *op);
/// Moves collectives into the empty region of `holder`, whose operands are theirs, and yields their
/// results. Their users are left to the caller.
void moveCollectives(ArrayRef<Operation *> collectives, Operation *holder);
/// Replaces collectives by a bucket, which stands where the last one did.
BucketOp formBucket(ArrayRef<Operation *> collectives);
/// Fails unless the op's region is as moveCollectives leaves it, with collectives of one kind.
LogicalResult verifyCollectives(Operation *holder);

/// The task that an op of a pipeline belongs to, in every micro-batch.
std::optional<Task> getTask(Operation *op);
/// The exchanges between the chunks of an entry's pipeline. A link's number is its place here.
SmallVector<ExchangeOp> getLinks(ap::EntryOp entry);

/// The mesh's axes that have one of the roles and more than one position, in order.
Axes getAxes(const Mesh &mesh, std::initializer_list<AxisRole> roles);
/// The axes along which ranks are data-parallel replicas.
inline Axes getReplicaAxes(const Mesh &mesh) {
  return getAxes(mesh, {AxisRole::Data, AxisRole::Sharding});
}
/// The axes along which the ranks split the samples. Those along `ep` share their tokens and their
/// experts, and so are one replica.
inline Axes getSampleAxes(const Mesh &mesh) {
  return getAxes(mesh, {AxisRole::Data, AxisRole::Sharding, AxisRole::Expert});
}
/// The axes along which the samples or their tokens are split, time included.
inline Axes getBatchAxes(const Mesh &mesh) {
  return getAxes(mesh, {AxisRole::Data, AxisRole::Sharding, AxisRole::Expert, AxisRole::Context,
                        AxisRole::Time});
}
inline Axes getExpertAxes(const Mesh &mesh) { return getAxes(mesh, {AxisRole::Expert}); }
inline Axes getTimeAxes(const Mesh &mesh) { return getAxes(mesh, {AxisRole::Time}); }
inline Axes getPipelineAxes(const Mesh &mesh) { return getAxes(mesh, {AxisRole::Pipeline}); }
/// The type of a rank's shard, which has no elements on a stage that does not hold the tensor.
RankedTensorType getLocalType(Type element, const Layout &layout, const Mesh &mesh, int rank);
/// Whether the layout is split or partial over any of the axes.
bool uses(const Layout &layout, const Axes &axes);

/// Reads a `dist.axes` such as "_,dp+tp": the axes that split each dimension. Throws Error.
std::vector<Axes> parseDimAxes(StringRef text, const Mesh &mesh);
std::string printDimAxes(ArrayRef<Axes> dims, const Mesh &mesh);
void setDimAxes(ap::GlobalOp global, ArrayRef<Axes> dims, const Mesh &mesh);

/// The dimension of the inputs that an axis with this role splits.
std::optional<int64_t> getInputDim(AxisRole role);

inline bool communicates(StepKind kind) {
  return kind != StepKind::Slice && kind != StepKind::Unreduce;
}

/// What a rank computes for a step that does not communicate.
Tensor localizeStep(StepKind kind, const Localizer &local);

/// Builds the op of a step whose layouts `sharding` holds.
Value createStep(TensorBuilder &builder, StepKind kind, Value input, ShardingAttr sharding,
                 StringRef reason);

/// Reads and writes the layouts of a module, and resolves each distinct one once. What the verifier
/// has not seen may throw Error.
class Layouts {
public:
  /// With the mesh of the module that is or holds `op`; one rank if it has none.
  explicit Layouts(Operation *op);

  const Mesh &getMesh() const { return mesh; }
  /// Takes a LayoutAttr, or a serial program's string.
  const Layout &resolve(Attribute attribute);
  LayoutAttr getAttr(const Layout &layout);

  /// Null if the global has none yet.
  const Layout *get(ap::GlobalOp global);
  /// Its gradient or update layout, which is its own unless ZeRO has set another.
  const Layout *get(ap::GlobalOp global, StringRef name);
  void set(ap::GlobalOp global, const Layout &layout, StringRef name = layoutName);

  /// Nothing if the op has none yet.
  std::optional<Sharding> getSharding(Operation *op);
  ShardingAttr getAttr(ArrayRef<Layout> operands, ArrayRef<Layout> results);
  /// The op may also be a step or a reinterpretation.
  void setSharding(Operation *op, const Sharding &sharding);

  /// The layout in which a value is given, or taken; null if its op has no sharding yet.
  const Layout *getGiven(Value value);
  const Layout *getTaken(OpOperand &operand);

  Step getStep(RedistributionOp op);
  /// The axes that the op's step works along.
  Axes getAxes(RedistributionOp op);
  /// Whether the op sums, or otherwise combines, its operand over the micro-batches.
  bool isAccumulation(Operation *op);

  Tensor constrain(const Tensor &x, const Layout &layout, bool keepsPartial = false);
  Tensor reinterpret(const Tensor &x, const Layout &source, const Layout &target);

private:
  MLIRContext *context;
  const Mesh &mesh;
  DenseMap<Attribute, std::unique_ptr<Layout>> resolved;
  std::map<Layout, LayoutAttr> attributes;
};

} // namespace autopar::dist

#endif // AUTOPAR_DIALECT_DIST_H
