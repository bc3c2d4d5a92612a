// TORCH_CHECK and its relatives.
#pragma once
#include "../bridge.hpp"

namespace c10 {
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class T, class = void> constexpr bool HAS_TEXT = false;
template <class T> constexpr bool HAS_TEXT<T, decltype(void(text_of(std::declval<T>())))> = true;

// The streams are slow to compile, so only types that we do not know need them. `Char` keeps them
// from being looked at before that.
template <class T, class Char = char> std::string message_part(const T &part) {
  if constexpr (std::is_convertible_v<T, std::string> || std::is_same_v<T, char>) {
    return std::string() += part;
  } else if constexpr (HAS_TEXT<T>) {
    return text_of(part);
  } else if constexpr (std::is_convertible_v<T, double>) {
    char digits[32];
    snprintf(digits, sizeof digits, std::is_integral_v<T> ? "%.0Lf" : "%Lg", (long double)part);
    return digits;
  } else {
    std::basic_ostringstream<Char> stream;
    stream << part;
    return stream.str();
  }
}

template <class... Parts> std::string str(const Parts &...parts) {
  std::string text;
  ((text += message_part(parts)), ...);
  return text;
}

template <class Char, class T, class = std::enable_if_t<HAS_TEXT<T>>>
std::basic_ostream<Char> &operator<<(std::basic_ostream<Char> &stream, const T &value) {
  return stream << text_of(value);
}

[[noreturn]] inline void fail_check(const char *condition, const std::string &message) {
  std::string failure = std::string("expected ") + condition;
  throw Error(message.empty() ? failure : message + " (" + failure + ")");
}
} // namespace c10

#define TORCH_CHECK(condition, ...)                                                                \
  if (!(condition)) {                                                                              \
    ::c10::fail_check(#condition, ::c10::str(__VA_ARGS__));                                        \
  }
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK((a) == (b), a, " and ", b)
#define TORCH_CHECK_NE(a, b) TORCH_CHECK((a) != (b), a, " and ", b)
#define TORCH_CHECK_LE(a, b) TORCH_CHECK((a) <= (b), a, " and ", b)
#define TORCH_CHECK_LT(a, b) TORCH_CHECK((a) < (b), a, " and ", b)
#define TORCH_CHECK_GE(a, b) TORCH_CHECK((a) >= (b), a, " and ", b)
#define TORCH_CHECK_GT(a, b) TORCH_CHECK((a) > (b), a, " and ", b)
#define AT_ERROR(...) throw ::c10::Error(::c10::str(__VA_ARGS__))
#define TORCH_WARN(...) fprintf(stderr, "Warning: %s\n", ::c10::str(__VA_ARGS__).c_str())

#define C10_CUDA_CHECK(...)                                                                        \
  do {                                                                                             \
    if (cudaError_t lunafuse_error = (__VA_ARGS__))                                                \
      AT_ERROR("CUDA error: ", cudaGetErrorString(lunafuse_error));                                \
  } while (0)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define CUDA_KERNEL_ASSERT assert
