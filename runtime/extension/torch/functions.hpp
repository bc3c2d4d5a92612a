// ATen's free functions and operators.
#pragma once
#include "tensor.hpp"

namespace at {
inline Tensor empty(IntArrayRef shape, const TensorOptions &options = {}, MemoryFormat = {}) {
  return Tensor::run("empty", {shape, options});
}
inline Tensor full(IntArrayRef shape, const Scalar &value, const TensorOptions &options = {}) {
  return Tensor::run("full", {shape, value, options});
}
inline Tensor zeros(IntArrayRef shape, const TensorOptions &options = {}) {
  return full(shape, 0.0, options);
}
inline Tensor ones(IntArrayRef shape, const TensorOptions &options = {}) {
  return full(shape, 1.0, options);
}
inline Tensor rand(IntArrayRef shape, const TensorOptions &options = {}) {
  return Tensor::run("rand", {shape, options});
}
inline Tensor randn(IntArrayRef shape, const TensorOptions &options = {}) {
  return Tensor::run("randn", {shape, options});
}
inline Tensor eye(int64_t size, const TensorOptions &options = {}) {
  return Tensor::run("eye", {size, options});
}
inline Tensor arange(const Scalar &start, const Scalar &end, const Scalar &step,
                     const TensorOptions &options = {}) {
  return Tensor::run("arange", {start, end, step, options});
}
inline Tensor arange(const Scalar &start, const Scalar &end, const TensorOptions &options = {}) {
  return arange(start, end, 1, options);
}
inline Tensor arange(const Scalar &end, const TensorOptions &options = {}) {
  return arange(0, end, options);
}
inline Tensor tensor(const Scalar &value, const TensorOptions &options = {}) {
  return full({}, value, options);
}
template <class T> Tensor tensor(const std::vector<T> &values, const TensorOptions &options = {}) {
  return Tensor::run("tensor", {values, options});
}
template <class T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions &options = {}) {
  return tensor(std::vector<T>(values), options);
}

inline Tensor empty_like(const Tensor &like, const TensorOptions &options = {},
                         MemoryFormat format = MemoryFormat::Preserve) {
  bool keeps_order = format == MemoryFormat::Preserve && options.keeps_order;
  return Tensor::run("empty_like", {like, options, keeps_order});
}
inline Tensor full_like(const Tensor &like, const Scalar &value, const TensorOptions &options = {},
                        MemoryFormat format = MemoryFormat::Preserve) {
  return empty_like(like, options, format).fill_(value);
}
inline Tensor zeros_like(const Tensor &like, const TensorOptions &options = {},
                         MemoryFormat format = MemoryFormat::Preserve) {
  return full_like(like, 0, options, format);
}
inline Tensor ones_like(const Tensor &like, const TensorOptions &options = {},
                        MemoryFormat format = MemoryFormat::Preserve) {
  return full_like(like, 1, options, format);
}
inline Tensor rand_like(const Tensor &like) { return rand(like.sizes(), like.options()); }
inline Tensor randn_like(const Tensor &like) { return randn(like.sizes(), like.options()); }

inline Tensor clone(const Tensor &self) { return self.clone(); }
inline Tensor cat(TensorList parts, int64_t dim = 0) { return Tensor::run("cat", {parts, dim}); }
inline Tensor stack(TensorList parts, int64_t dim = 0) {
  return Tensor::run("stack", {parts, dim});
}
inline Tensor where(const Tensor &condition, const Operand &yes, const Operand &no) {
  return Tensor::run("where", {condition, yes, no});
}

#define UNARY(name)                                                                                \
  inline Tensor name(const Tensor &self) { return self.name(); }
#define OPERATION(Result, name, arguments, ...)                                                    \
  inline Result name(const Tensor &self, __VA_ARGS__) { return self.name arguments; }
#define MAP_UNARY(name)                                                                            \
  UNARY(name) inline Tensor &name##_(const Tensor &self) { return self.name##_(); }
#define MAP(name, arguments, ...) OPERATION(Tensor, name, arguments, __VA_ARGS__)
#include "operations.def"

#define LUNAFUSE_TENSOR_OPERATOR(op, name)                                                         \
  inline Tensor operator op(const Tensor &a, const Operand &b) { return a.name(b); }               \
  inline Tensor operator op(const Scalar &a, const Tensor &b) { return Tensor::run(#name, {a, b}); }
// clang-format off
LUNAFUSE_TENSOR_OPERATOR(+, add) LUNAFUSE_TENSOR_OPERATOR(-, sub) LUNAFUSE_TENSOR_OPERATOR(*, mul)
LUNAFUSE_TENSOR_OPERATOR(/, div) LUNAFUSE_TENSOR_OPERATOR(==, eq) LUNAFUSE_TENSOR_OPERATOR(!=, ne)
LUNAFUSE_TENSOR_OPERATOR(<, lt) LUNAFUSE_TENSOR_OPERATOR(<=, le) LUNAFUSE_TENSOR_OPERATOR(>, gt)
LUNAFUSE_TENSOR_OPERATOR(>=, ge)
inline Tensor operator-(const Tensor &a) { return a.neg(); }
// clang-format on
} // namespace at
