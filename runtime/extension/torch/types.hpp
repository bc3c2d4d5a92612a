// The small types that describe a tensor: sizes, dtype, device and options.
#pragma once
#include "checks.hpp"
#include "half.hpp"

namespace c10 {
using std::make_optional, std::nullopt, std::optional;

template <class T> class ArrayRef {
public:
  using value_type = T;
  ArrayRef() = default;
  ArrayRef(const T *data, size_t size) : data_(data), size_(size) {}
  ArrayRef(const T *begin, const T *end) : ArrayRef(begin, size_t(end - begin)) {}
  ArrayRef(const T &one) : ArrayRef(&one, 1) {}
  ArrayRef(const std::initializer_list<T> &list) : ArrayRef(list.begin(), list.size()) {}
  ArrayRef(const std::vector<T> &items) : ArrayRef(items.data(), items.size()) {}
  template <size_t N> ArrayRef(const std::array<T, N> &items) : ArrayRef(items.data(), N) {}
  template <size_t N> ArrayRef(const T (&items)[N]) : ArrayRef(items, N) {}

  const T *data() const { return data_; }
  const T *begin() const { return data_; }
  const T *end() const { return data_ + size_; }
  size_t size() const { return size_; }
  bool empty() const { return !size_; }
  const T &operator[](size_t i) const { return data_[i]; }
  const T &at(size_t i) const {
    TORCH_CHECK(i < size(), "index ", i, " is past a list of ", size_);
    return data_[i];
  }
  const T &front() const { return at(0); }
  const T &back() const { return at(size_ - 1); }
  ArrayRef slice(size_t first, size_t count) const {
    TORCH_CHECK(first + count <= size(), "the slice is past a list of ", size_);
    return {data_ + first, count};
  }
  ArrayRef slice(size_t first) const { return slice(first, size_ - first); }
  std::vector<T> vec() const { return {begin(), end()}; }
  bool equals(ArrayRef other) const {
    return size_ == other.size_ && std::equal(begin(), end(), other.begin());
  }
  friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
  friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }
  friend std::string text_of(ArrayRef list) {
    std::string text;
    for (const T &item : list) text += str(text.empty() ? "" : ", ", item);
    return "[" + text + "]";
  }

private:
  const T *data_ = nullptr;
  size_t size_ = 0;
};
using IntArrayRef = ArrayRef<int64_t>;
using IntList = IntArrayRef;

struct Float8_e4m3fn {
  unsigned char x;
};
struct Float8_e5m2 {
  unsigned char x;
};

// ATen's name, the C++ type and lunafuse's name.
#define LUNAFUSE_SCALAR_TYPES(X)                                                                   \
  X(Byte, uint8_t, "u8")                                                                           \
  X(Char, int8_t, "i8")                                                                            \
  X(Short, int16_t, "i16")                                                                         \
  X(Int, int32_t, "i32")                                                                           \
  X(Long, int64_t, "i64")                                                                          \
  X(Half, Half, "f16")                                                                             \
  X(Float, float, "f32")                                                                           \
  X(Double, double, "f64")                                                                         \
  X(Bool, bool, "bool")                                                                            \
  X(BFloat16, BFloat16, "bf16")                                                                    \
  X(Float8_e4m3fn, Float8_e4m3fn, "f8_e4m3")                                                       \
  X(Float8_e5m2, Float8_e5m2, "f8_e5m2")

#define LUNAFUSE_ROW(name, T, dtype) name,
enum class ScalarType : int8_t { LUNAFUSE_SCALAR_TYPES(LUNAFUSE_ROW) };
#undef LUNAFUSE_ROW

template <class T> struct CppTypeToScalarType;
template <ScalarType> struct ScalarTypeToCppType;
#define LUNAFUSE_ROW(name, T, dtype)                                                               \
  constexpr ScalarType k##name = ScalarType::name;                                                 \
  template <> struct CppTypeToScalarType<T> : std::integral_constant<ScalarType, k##name> {};      \
  template <> struct ScalarTypeToCppType<k##name> { using type = T; };
LUNAFUSE_SCALAR_TYPES(LUNAFUSE_ROW)
#undef LUNAFUSE_ROW

constexpr struct {
  const char *name, *dtype;
  size_t size;
} SCALAR_TYPES[] = {
#define LUNAFUSE_ROW(name, T, dtype) {#name, dtype, sizeof(T)},
    LUNAFUSE_SCALAR_TYPES(LUNAFUSE_ROW)
#undef LUNAFUSE_ROW
};

inline const char *toString(ScalarType type) { return SCALAR_TYPES[int(type)].name; }
inline std::string text_of(ScalarType type) { return toString(type); }
inline size_t elementSize(ScalarType type) { return SCALAR_TYPES[int(type)].size; }
inline bool isFloatingType(ScalarType type) { return strchr(SCALAR_TYPES[int(type)].dtype, 'f'); }
inline ScalarType scalar_type_named(const char *dtype) {
  for (const auto &row : SCALAR_TYPES)
    if (strcmp(row.dtype, dtype) == 0) return ScalarType(&row - SCALAR_TYPES);
  throw std::invalid_argument(str("must be a dtype, not ", dtype));
}

// What Tensor::dtype gives.
struct TypeMeta {
  ScalarType type;
  operator ScalarType() const { return type; }
  ScalarType toScalarType() const { return type; }
  size_t itemsize() const { return elementSize(type); }
  std::string name() const { return toString(type); }
  friend std::string text_of(TypeMeta meta) { return meta.name(); }
};
inline ScalarType typeMetaToScalarType(TypeMeta meta) { return meta; }

enum class DeviceType : int8_t { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
using DeviceIndex = int8_t;
inline std::string text_of(DeviceType type) { return type == kCUDA ? "cuda" : "cpu"; }

class Device {
public:
  Device(DeviceType type, int index = -1) : type_(type), index_(type == kCUDA ? index : -1) {}
  Device(const char *name) : Device(strcmp(name, "cpu") == 0 ? kCPU : kCUDA) {
    sscanf(name, "cuda:%d", &index_);
    TORCH_CHECK(str() == name, "unknown device ", name);
  }
  Device(const std::string &name) : Device(name.c_str()) {}
  DeviceType type() const { return type_; }
  int index() const { return index_; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  std::string str() const { return index_ < 0 ? text_of(type_) : c10::str(type_, ':', index_); }
  friend std::string text_of(Device device) { return device.str(); }
  friend bool operator==(Device a, Device b) { return a.type_ == b.type_ && a.index_ == b.index_; }
  friend bool operator!=(Device a, Device b) { return !(a == b); }

private:
  DeviceType type_;
  int index_;
};

enum class Layout : int8_t { Strided };
constexpr Layout kStrided = Layout::Strided;
enum class MemoryFormat : int8_t { Contiguous, Preserve };

// What is not set is f32 and the CPU, or in a function such as zeros_like, as its tensor has it.
struct TensorOptions {
  optional<ScalarType> given_dtype;
  optional<Device> given_device;
  bool keeps_order = true; // of the dimensions in memory

  TensorOptions() = default;
  TensorOptions(ScalarType type) : given_dtype(type) {}
  TensorOptions(TypeMeta meta) : given_dtype(meta.type) {}
  TensorOptions(Device device) : given_device(device) {}
  TensorOptions(DeviceType type) : given_device(type) {}
  TensorOptions(MemoryFormat format) : keeps_order(format == MemoryFormat::Preserve) {}
  TensorOptions(optional<ScalarType> type, optional<Device> device, bool keeps = true)
      : given_dtype(type), given_device(device), keeps_order(keeps) {}

  TypeMeta dtype() const { return {given_dtype.value_or(kFloat)}; }
  Device device() const { return given_device.value_or(kCPU); }
  TensorOptions dtype(ScalarType type) const { return {type, given_device, keeps_order}; }
  template <class T> TensorOptions dtype() const { return dtype(CppTypeToScalarType<T>::value); }
  TensorOptions device(Device device) const { return {given_dtype, device, keeps_order}; }
  TensorOptions device(DeviceType type, int index) const { return device(Device(type, index)); }
  TensorOptions layout(Layout) const { return *this; }
  TensorOptions memory_format(MemoryFormat format) const {
    return {given_dtype, given_device, format == MemoryFormat::Preserve};
  }
  TensorOptions requires_grad(bool) const { return *this; }
};
inline TensorOptions dtype(ScalarType type) { return type; }
template <class T> TensorOptions dtype() { return CppTypeToScalarType<T>::value; }
inline TensorOptions device(Device device) { return device; }

class Scalar {
public:
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Scalar(T number) : value(number) {}
  template <class Native> Scalar(Float16<Native> number) : value(float(number)) {}
  explicit Scalar(const lunafuse::Value &number) : value(number) {
    if (!isBoolean()) value.expect(lunafuse::HOST_NUMBER);
  }
  bool isFloatingPoint() const { return value.kind == lunafuse::HOST_NUMBER; }
  bool isBoolean() const { return value.kind == lunafuse::HOST_BOOLEAN; }
  template <class T> T to() const { return isFloatingPoint() ? T(value.number) : T(value.integer); }
  double toDouble() const { return to<double>(); }
  float toFloat() const { return to<float>(); }
  int toInt() const { return to<int>(); }
  int64_t toLong() const { return to<int64_t>(); }
  bool toBool() const { return to<bool>(); }

  lunafuse::Value value;
};
} // namespace c10

namespace lunafuse_user {
template <> struct LanesOf<c10::Float8_e4m3fn, false> : LanesOf<__nv_fp8_e4m3> {};
template <> struct LanesOf<c10::Float8_e5m2, false> : LanesOf<__nv_fp8_e5m2> {};
} // namespace lunafuse_user

namespace lunafuse {
// A parameter refers to the vector, which lasts as long as the call.
template <class T> struct Convert<c10::ArrayRef<T>> {
  static std::vector<T> from(const Value &value) { return value.as<std::vector<T>>(); }
  static void to(Value &value, const c10::ArrayRef<T> &list) { value = list.vec(); }
};

template <> struct Convert<c10::Scalar> {
  static c10::Scalar from(const Value &value) { return c10::Scalar(value); }
  static void to(Value &value, const c10::Scalar &scalar) { value = scalar.value; }
};

template <> struct Convert<c10::ScalarType> {
  static c10::ScalarType from(const Value &value) {
    return c10::scalar_type_named(value.as<std::string>().c_str());
  }
  static void to(Value &value, const c10::ScalarType &type) {
    value = c10::SCALAR_TYPES[int(type)].dtype;
  }
};

template <> struct Convert<c10::Device> {
  static c10::Device from(const Value &value) { return value.as<std::string>(); }
  static void to(Value &value, const c10::Device &device) {
    value = (device.index() < 0 ? c10::Device(device.type(), current_gpu()) : device).str();
  }
};

template <> struct Convert<c10::TensorOptions> {
  static void to(Value &value, const c10::TensorOptions &options) {
    value = Value::list({options.given_dtype, options.given_device});
  }
};
} // namespace lunafuse
