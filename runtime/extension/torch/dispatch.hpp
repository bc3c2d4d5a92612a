// AT_DISPATCH_*: calls a lambda with scalar_t set to a tensor's element type.
#pragma once
#include "tensor.hpp"

namespace at {
inline ScalarType dispatched_type(ScalarType type) { return type; }
inline ScalarType dispatched_type(const DeprecatedTypeProperties &type) {
  return type.scalarType();
}

template <class T> struct OpMathType { using type = T; };
template <class Native> struct OpMathType<Float16<Native>> { using type = float; };
template <class T> using opmath_type = typename OpMathType<T>::type;
template <class T, bool ON_GPU>
using acc_type = std::conditional_t<
    std::is_integral_v<T>, int64_t,
    std::conditional_t<std::is_same_v<T, float> && !ON_GPU, double, opmath_type<T>>>;
} // namespace at

#define AT_DISPATCH_SWITCH(type, name, ...)                                                        \
  [&] {                                                                                            \
    switch (::at::ScalarType lunafuse_type = ::at::dispatched_type(type)) {                        \
      __VA_ARGS__                                                                                  \
    default: AT_ERROR(name, " is not implemented for ", lunafuse_type);                            \
    }                                                                                              \
  }()
#define AT_DISPATCH_CASE(which, ...)                                                               \
  case which: {                                                                                    \
    using scalar_t [[maybe_unused]] = typename ::c10::ScalarTypeToCppType<which>::type;            \
    return __VA_ARGS__();                                                                          \
  }
#define AT_DISPATCH_CASE_FLOATING_TYPES(...)                                                       \
  AT_DISPATCH_CASE(::at::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(::at::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...)                                                       \
  AT_DISPATCH_CASE(::at::kByte, __VA_ARGS__)                                                       \
  AT_DISPATCH_CASE(::at::kChar, __VA_ARGS__)                                                       \
  AT_DISPATCH_CASE(::at::kInt, __VA_ARGS__) AT_DISPATCH_CASE(::at::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...)                                                            \
  AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)

#define LUNAFUSE_DISPATCH(cases, type, name, ...) AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__))
#define LUNAFUSE_DISPATCH_AND(cases, a, type, name, ...)                                           \
  AT_DISPATCH_SWITCH(type, name, cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__))
#define LUNAFUSE_DISPATCH_AND2(cases, a, b, type, name, ...)                                       \
  AT_DISPATCH_SWITCH(type, name,                                                                   \
                     cases(__VA_ARGS__) AT_DISPATCH_CASE(a, __VA_ARGS__)                           \
                         AT_DISPATCH_CASE(b, __VA_ARGS__))

// clang-format off
#define AT_DISPATCH_FLOATING_TYPES(...) LUNAFUSE_DISPATCH(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND(...) LUNAFUSE_DISPATCH_AND(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND2(...) LUNAFUSE_DISPATCH_AND2(AT_DISPATCH_CASE_FLOATING_TYPES, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(::at::kHalf, __VA_ARGS__)
#define AT_DISPATCH_INTEGRAL_TYPES(...) LUNAFUSE_DISPATCH(AT_DISPATCH_CASE_INTEGRAL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES(...) LUNAFUSE_DISPATCH(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND(...) LUNAFUSE_DISPATCH_AND(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
#define AT_DISPATCH_ALL_TYPES_AND2(...) LUNAFUSE_DISPATCH_AND2(AT_DISPATCH_CASE_ALL_TYPES, __VA_ARGS__)
// clang-format on
