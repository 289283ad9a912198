// The activations stay where they are, channels last. Only the weight goes through the blocked
// order that oneDNN chooses.

#include "Convolver.h"
#include "OneDnn.h"

#include <memory>

namespace autopar {

#if DNNL_VERSION_MAJOR == 2
namespace {

using Dims = std::vector<dnnl_dim_t>;

void check(dnnl_status_t status) { onednn::check(status, "a convolution"); }

/// Calls a function whose first parameter receives a new object.
template <typename Object, typename... Parameters, typename... Arguments>
std::shared_ptr<Object> make(dnnl_status_t (*destroy)(Object *),
                             dnnl_status_t (*create)(Object **, Parameters...),
                             Arguments... arguments) {
  Object *object = nullptr;
  check(create(&object, arguments...));
  return {object, destroy};
}

/// Never destroyed: a cached primitive may outlive everything else.
dnnl_engine_t getEngine() {
  static dnnl_engine *const engine = [] {
    dnnl_engine_t made = nullptr;
    check(AUTOPAR_DNNL(dnnl_engine_create)(&made, dnnl_cpu, 0));
    return made;
  }();
  return engine;
}

dnnl_memory_desc_t describe(const Dims &dims, proto::DType dtype, dnnl_format_tag_t order) {
  dnnl_memory_desc_t description;
  check(AUTOPAR_DNNL(dnnl_memory_desc_init_by_tag)(
      &description, static_cast<int>(dims.size()), dims.data(),
      dtype == proto::BF16 ? dnnl_bf16 : dnnl_f32, order));
  return description;
}

size_t getBytes(const dnnl_memory_desc_t &description) {
  return (AUTOPAR_DNNL(dnnl_memory_desc_get_size)(&description) + 63) / 64 * 64;
}

/// A primitive, with a memory object for each of its arguments.
class Primitive {
public:
  Primitive(const_dnnl_primitive_desc_t plan, std::vector<int> names)
      : primitive(
            make(AUTOPAR_DNNL(dnnl_primitive_destroy), AUTOPAR_DNNL(dnnl_primitive_create), plan)),
        stream(make(AUTOPAR_DNNL(dnnl_stream_destroy), AUTOPAR_DNNL(dnnl_stream_create),
                    getEngine(), dnnl_stream_in_order)) {
    names.push_back(DNNL_ARG_SCRATCHPAD);
    for (int name : names) {
      descriptions.push_back(
          *AUTOPAR_DNNL(dnnl_primitive_desc_query_md)(plan, dnnl_query_exec_arg_md, name));
      memories.push_back(make(AUTOPAR_DNNL(dnnl_memory_destroy), AUTOPAR_DNNL(dnnl_memory_create),
                              &descriptions.back(), getEngine(), nullptr));
      arguments.push_back({name, memories.back().get()});
    }
  }

  /// In the order of the names, and then the scratchpad.
  void run(std::initializer_list<std::byte *> addresses) const {
    for (size_t i = 0; std::byte *address : addresses)
      check(AUTOPAR_DNNL(dnnl_memory_set_data_handle)(memories[i++].get(), address));
    check(AUTOPAR_DNNL(dnnl_primitive_execute)(
        primitive.get(), stream.get(), static_cast<int>(arguments.size()), arguments.data()));
  }

  std::vector<dnnl_memory_desc_t> descriptions;

private:
  std::shared_ptr<dnnl_primitive> primitive;
  std::shared_ptr<dnnl_stream> stream;
  std::vector<std::shared_ptr<dnnl_memory>> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

/// The convolution in oneDNN's terms.
struct Geometry {
  explicit Geometry(const Convolution &op) : result(op.result) {
    Dims x{op.batch, op.groups * op.channels}, y{op.batch, op.groups * op.filters};
    Dims w{op.filters, op.channels};
    for (const Convolution::Dimension &dim : op.dimensions) {
      x.push_back(dim.input);
      w.push_back(dim.window);
      y.push_back(dim.output);
      strides.push_back(dim.stride);
      gaps.push_back(dim.dilation - 1);
      padding.push_back(dim.padding);
    }
    int64_t rank = std::ssize(op.dimensions) - 1;
    dnnl_format_tag_t order = std::array{dnnl_nwc, dnnl_nhwc, dnnl_ndhwc}[rank];
    input = describe(x, op.dtype, order);
    output = describe(y, op.dtype, order);
    if (op.groups > 1) {
      w.insert(w.begin(), op.groups);
      order = std::array{dnnl_abdc, dnnl_abdec, dnnl_abdefc}[rank];
    }
    proto::DType weightType = op.result == Convolution::Weight ? proto::F32 : op.dtype;
    weight = describe(w, weightType, order);
    anyWeight = describe(w, weightType, dnnl_format_tag_any);
  }

  dnnl_convolution_desc_t get() const {
    dnnl_convolution_desc_t op;
    auto slide = [&](auto initialize, auto... arguments) {
      check(initialize(&op, arguments..., &output, strides.data(), gaps.data(), padding.data(),
                       padding.data()));
    };
    if (result == Convolution::Output)
      slide(AUTOPAR_DNNL(dnnl_dilated_convolution_forward_desc_init), dnnl_forward_training,
            dnnl_convolution_direct, &input, &anyWeight, nullptr);
    else if (result == Convolution::Input)
      slide(AUTOPAR_DNNL(dnnl_dilated_convolution_backward_data_desc_init), dnnl_convolution_direct,
            &input, &anyWeight);
    else
      slide(AUTOPAR_DNNL(dnnl_dilated_convolution_backward_weights_desc_init),
            dnnl_convolution_direct, &input, &anyWeight, nullptr);
    return op;
  }

  Convolution::Part result;
  dnnl_memory_desc_t input, weight, anyWeight, output;
  Dims strides, gaps, padding;
};

} // namespace

Convolver makeLibraryConvolver(const Convolution &op) {
  // oneDNN has no f64, and its kernels assume that every window reaches the input.
  if (op.dtype == proto::F64 || std::ranges::any_of(op.dimensions, [](const auto &dim) {
        return dim.padding > (dim.window - 1) * dim.dilation || dim.dilation > dim.input;
      }))
    return {};
  // For the weight of a strided window of one element, it writes past its scratchpad unless the
  // channels fill its vectors.
  auto isSingle = [](const auto &dim) { return dim.window == 1; };
  auto isStrided = [](const auto &dim) { return dim.stride > 1; };
  if (op.result == Convolution::Weight && op.channels % 16 != 0 &&
      std::ranges::all_of(op.dimensions, isSingle) && std::ranges::any_of(op.dimensions, isStrided))
    return {};
  onednn::SingleThreaded scope;
  auto options =
      make(AUTOPAR_DNNL(dnnl_primitive_attr_destroy), AUTOPAR_DNNL(dnnl_primitive_attr_create));
  check(AUTOPAR_DNNL(dnnl_primitive_attr_set_scratchpad_mode)(options.get(),
                                                              dnnl_scratchpad_mode_user));
  auto plan = [&](Convolution::Part result, const_dnnl_primitive_desc_t forward) {
    Convolution own = op;
    own.result = result;
    dnnl_convolution_desc_t description = Geometry(own).get();
    return make(AUTOPAR_DNNL(dnnl_primitive_desc_destroy), AUTOPAR_DNNL(dnnl_primitive_desc_create),
                &description, options.get(), getEngine(), forward);
  };
  bool isForward = op.result == Convolution::Output;
  bool writesWeight = op.result == Convolution::Weight;
  auto forward = plan(Convolution::Output, nullptr);
  auto chosen = isForward ? forward : plan(op.result, forward.get());
  // In bf16, some geometries have only oneDNN's reference code, which is far slower than f32.
  const char *method = nullptr;
  check(AUTOPAR_DNNL(dnnl_primitive_desc_query)(chosen.get(), dnnl_query_impl_info_str, 0,
                                                static_cast<void *>(&method)));
  if (op.dtype == proto::BF16 && std::string_view(method).starts_with("ref"))
    return {};
  Geometry geometry(op);
  Primitive convolution(chosen.get(), {isForward || writesWeight ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC,
                                       writesWeight ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                                       isForward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST});

  const dnnl_memory_desc_t *from = &geometry.weight, *to = &convolution.descriptions[1];
  size_t blockedBytes = getBytes(*to);
  if (writesWeight)
    std::swap(from, to);
  Primitive reorder(make(AUTOPAR_DNNL(dnnl_primitive_desc_destroy),
                         AUTOPAR_DNNL(dnnl_reorder_primitive_desc_create), from, getEngine(), to,
                         getEngine(), options.get())
                        .get(),
                    {DNNL_ARG_FROM, DNNL_ARG_TO});

  auto run = [=](const Convolver::Parts &parts, std::byte *blocked) {
    onednn::SingleThreaded scope;
    std::byte *scratchpad = blocked + blockedBytes;
    if (!writesWeight)
      reorder.run({parts[1], blocked, scratchpad});
    convolution.run({parts[0], blocked, parts[2], scratchpad});
    if (writesWeight)
      reorder.run({blocked, parts[1], scratchpad});
  };
  return {run, blockedBytes + std::max(getBytes(convolution.descriptions.back()),
                                       getBytes(reorder.descriptions.back()))};
}
#else
/// Other releases describe a convolution through other functions.
Convolver makeLibraryConvolver(const Convolution &) { return {}; }
#endif

} // namespace autopar
