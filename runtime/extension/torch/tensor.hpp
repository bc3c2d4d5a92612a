// at::Tensor: a reference to one of lunafuse's. Dimensions and indices count from 0.
#pragma once
#include "accessor.hpp"

namespace at {
using namespace c10;
class Tensor;
namespace indexing {
struct TensorIndex;
}
using TensorList = ArrayRef<Tensor>;
using ValuesAndIndices = std::tuple<Tensor, Tensor>;
} // namespace at

template <> struct lunafuse::Convert<at::Tensor> {
  static at::Tensor from(const Value &value);
  static void to(Value &value, const at::Tensor &tensor);
};

namespace at {
// A tensor or a number.
struct Operand : lunafuse::Value {
  Operand(const Tensor &tensor) : Value(tensor) {}
  template <class T, class = std::enable_if_t<std::is_convertible_v<T, Scalar>>>
  Operand(const T &number) : Value(Scalar(number)) {}
};
// The same, or nothing.
struct Bound : lunafuse::Value {
  Bound(std::nullopt_t = nullopt) {}
  template <class T, class = std::enable_if_t<std::is_convertible_v<T, Operand>>>
  Bound(const T &operand) : Value(Operand(operand)) {}
};

// What Tensor::type gives.
struct DeprecatedTypeProperties : TensorOptions {
  ScalarType scalarType() const { return dtype(); }
  bool is_cuda() const { return device().is_cuda(); }
  friend bool operator==(const DeprecatedTypeProperties &a, const DeprecatedTypeProperties &b) {
    return a.scalarType() == b.scalarType() && a.is_cuda() == b.is_cuda();
  }
};

#define LUNAFUSE_LIST(...) __VA_ARGS__

class Tensor {
public:
  Tensor() = default;
  explicit Tensor(const lunafuse::TensorReference &reference) : reference_(reference) {}
  const lunafuse::TensorReference &reference() const { return reference_; }

  bool defined() const { return reference_.get(); }
  int64_t dim() const { return held().rank; }
  int64_t ndimension() const { return dim(); }
  IntArrayRef sizes() const { return {held().shape, size_t(dim())}; }
  IntArrayRef strides() const { return {held().stride, size_t(dim())}; }
  int64_t size(int64_t d) const { return held().shape[wrapped(d)]; }
  int64_t stride(int64_t d) const { return held().stride[wrapped(d)]; }
  int64_t numel() const {
    int64_t count = defined();
    for (int d = 0; count && d < dim(); d++) count *= held().shape[d];
    return count;
  }
  bool is_contiguous(MemoryFormat = {}) const {
    for (int64_t d = dim(), step = 1; d-- && numel(); step *= size(d))
      if (size(d) != 1 && stride(d) != step) return false;
    return true;
  }
  bool is_same_size(const Tensor &other) const { return sizes() == other.sizes(); }

  ScalarType scalar_type() const { return scalar_type_named(held().dtype); }
  TypeMeta dtype() const { return {scalar_type()}; }
  int64_t element_size() const { return int64_t(elementSize(scalar_type())); }
  size_t itemsize() const { return size_t(element_size()); }
  size_t nbytes() const { return size_t(numel()) * itemsize(); }
  bool is_floating_point() const { return isFloatingType(scalar_type()); }
  int get_device() const { return held().device; }
  bool is_cuda() const { return defined() && get_device() >= 0; }
  bool is_cpu() const { return !is_cuda(); }
  Device device() const { return {is_cuda() ? kCUDA : kCPU, get_device()}; }
  TensorOptions options() const { return {scalar_type(), device()}; }
  DeprecatedTypeProperties type() const { return {options()}; }
  Layout layout() const { return kStrided; }
  bool is_sparse() const { return false; }
  bool requires_grad() const { return false; }

  void *data_ptr() const { return held().data; }
  void *mutable_data_ptr() const { return data_ptr(); }
  const void *const_data_ptr() const { return data_ptr(); }
  template <class T> T *data_ptr() const {
    ScalarType wanted = CppTypeToScalarType<std::remove_const_t<T>>::value;
    if (scalar_type() != wanted) AT_ERROR("expected scalar type ", wanted, " but found ", dtype());
    return static_cast<T *>(data_ptr());
  }
  template <class T> T *data() const { return data_ptr<T>(); }
  template <class T> T *mutable_data_ptr() const { return data_ptr<T>(); }
  template <class T> const T *const_data_ptr() const { return data_ptr<T>(); }

  template <class T, size_t N> TensorAccessor<T, N> accessor() const {
    TORCH_CHECK(dim() == N, "the accessor has ", N, " dimensions, but the tensor has ", dim());
    return {data_ptr<T>(), held().shape, held().stride};
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
            class Index = int64_t>
  GenericPackedTensorAccessor<T, N, Traits, Index> packed_accessor() const {
    TORCH_CHECK(numel() <= std::numeric_limits<Index>::max(), "the accessor's index is too narrow");
    return {accessor<T, N>().data(), held().shape, held().stride};
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  PackedTensorAccessor32<T, N, Traits> packed_accessor32() const {
    return packed_accessor<T, N, Traits, int32_t>();
  }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  PackedTensorAccessor64<T, N, Traits> packed_accessor64() const {
    return packed_accessor<T, N, Traits>();
  }

  Scalar item() const { return Scalar(lunafuse::apply("item", {*this})); }
  template <class T> T item() const { return item().to<T>(); }

  Tensor detach() const { return *this; }
  Tensor clone(MemoryFormat format = MemoryFormat::Preserve) const {
    return run("clone", {*this, format == MemoryFormat::Preserve});
  }
  Tensor contiguous(MemoryFormat = {}) const {
    return is_contiguous() ? *this : clone(MemoryFormat::Contiguous);
  }
  Tensor to(const TensorOptions &options, bool /* non_blocking */ = false) const {
    return run("to", {*this, options});
  }
  Tensor to(Device device, ScalarType type) const { return to(TensorOptions(type, device)); }
  Tensor to(const Tensor &other) const { return to(other.options()); }
  Tensor toType(ScalarType type) const { return to(type); }
  Tensor type_as(const Tensor &other) const { return to(other); }
  Tensor cuda() const { return is_cuda() ? *this : to(kCUDA); }
  Tensor cpu() const { return to(kCPU); }
  Tensor view_as(const Tensor &other) const { return view(other.sizes()); }
  Tensor reshape_as(const Tensor &other) const { return reshape(other.sizes()); }
  Tensor expand_as(const Tensor &other) const { return expand(other.sizes()); }
  Tensor operator[](int64_t index) const { return select(0, index); }
  Tensor index(std::initializer_list<indexing::TensorIndex> indices) const;
  Tensor &index_put_(std::initializer_list<indexing::TensorIndex> indices,
                     const Operand &value) const {
    return write("copy", {index(indices), value});
  }

  Tensor new_empty(IntArrayRef shape, const TensorOptions &options = {}) const {
    return run("empty", {shape, options, *this});
  }
  Tensor new_full(IntArrayRef shape, const Scalar &value, const TensorOptions &options = {}) const {
    return new_empty(shape, options).fill_(value);
  }
  Tensor new_zeros(IntArrayRef shape, const TensorOptions &options = {}) const {
    return new_full(shape, 0, options);
  }
  Tensor new_ones(IntArrayRef shape, const TensorOptions &options = {}) const {
    return new_full(shape, 1, options);
  }

  Tensor &copy_(const Tensor &source, bool /* non_blocking */ = false) const {
    return write("copy", {*this, source});
  }
  Tensor &fill_(const Operand &value) const { return write("copy", {*this, value}); }
  Tensor &zero_() const { return fill_(0); }
  Tensor &operator+=(const Operand &other) const { return add_(other); }
  Tensor &operator-=(const Operand &other) const { return sub_(other); }
  Tensor &operator*=(const Operand &other) const { return mul_(other); }
  Tensor &operator/=(const Operand &other) const { return div_(other); }

  // As in ATen, a[i] = b copies into a, whereas a = b makes a refer to b.
  Tensor(const Tensor &) = default;
  Tensor &operator=(const Tensor &) & = default;
  Tensor &operator=(const Tensor &source) && { return copy_(source); }
  Tensor &operator=(const Scalar &value) && { return fill_(value); }

#define UNARY(name)                                                                                \
  Tensor name() const { return run(#name, {*this}); }
#define OPERATION(Result, name, arguments, ...)                                                    \
  Result name(__VA_ARGS__) const {                                                                 \
    return lunafuse::apply(#name, {*this, LUNAFUSE_LIST arguments}).as<Result>();                  \
  }
#define MAP_UNARY(name)                                                                            \
  UNARY(name) Tensor &name##_() const { return write("in_place", {#name, *this}); }
#define MAP(name, arguments, ...)                                                                  \
  OPERATION(Tensor, name, arguments, __VA_ARGS__) Tensor &name##_(__VA_ARGS__) const {             \
    return write("in_place", {#name, *this, LUNAFUSE_LIST arguments});                             \
  }
#include "operations.def"

  static Tensor run(const char *name, std::initializer_list<lunafuse::Value> arguments) {
    return Tensor(lunafuse::apply(name, arguments).tensor);
  }

private:
  const lunafuse::HostTensor &held() const {
    if (!defined()) AT_ERROR("the tensor is undefined");
    return *reference_.get();
  }
  int64_t wrapped(int64_t d) const {
    if (d < -dim() || d >= dim())
      AT_ERROR("dimension ", d, " is out of range for a tensor of shape ", sizes());
    return d < 0 ? d + dim() : d;
  }
  Tensor &write(const char *name, std::initializer_list<lunafuse::Value> arguments) const {
    lunafuse::apply(name, arguments);
    return const_cast<Tensor &>(*this);
  }

  lunafuse::TensorReference reference_;
};
using TensorBase = Tensor;
} // namespace at

inline at::Tensor lunafuse::Convert<at::Tensor>::from(const Value &value) {
  return at::Tensor(value.expect(HOST_TENSOR).tensor);
}

inline void lunafuse::Convert<at::Tensor>::to(Value &value, const at::Tensor &tensor) {
  value.kind = tensor.defined() ? HOST_TENSOR : HOST_NIL;
  value.tensor = tensor.reference();
}
