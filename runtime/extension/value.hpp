// Lua's values as an extension's C++ sees them. Every build parses this, so whatever need not be a
// template is in support/.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

namespace lunafuse {
#include "abi.h"

// Keeps a tensor's memory from being used again. It may be empty.
class TensorReference {
public:
  TensorReference() = default;
  explicit TensorReference(HostTensor *tensor);
  TensorReference(const TensorReference &other) : TensorReference(other.tensor_) {}
  TensorReference &operator=(TensorReference other) {
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~TensorReference();
  HostTensor *get() const { return tensor_; }

private:
  HostTensor *tensor_ = nullptr;
};

// Specialised for each type that is not one of lf.kernel's, with `T from(const Value &)` and
// `void to(Value &, const T &)`.
template <class T, class = void> struct Convert { static constexpr bool is_plain = true; };

// A Lua value. Numbers, tensors and lists of them convert to one.
struct Value {
  HostKind kind = HOST_NIL;
  int64_t integer = 0;
  double number = 0;
  std::string string;
  TensorReference tensor;
  std::vector<Value> items;

  Value();
  Value(const Value &);
  Value &operator=(const Value &);
  ~Value();
  Value(const char *text);
  template <class T, class = decltype(Convert<T>::to)> Value(const T &value) : Value() {
    Convert<T>::to(*this, value);
  }
  static Value list(std::initializer_list<Value> items);
  void append(const Value &item);
  // Throws unless it is of that kind. Integers and numbers stand for each other where exact.
  const Value &expect(HostKind wanted) const;
  template <class T> T as() const { return Convert<T>::from(*this); }
};

// Runs a function of lua/extension/aten.lua, or throws.
Value apply(const char *name, std::initializer_list<Value> arguments);
// The number of the GPU that the running call uses, or -1.
int current_gpu();
[[noreturn]] void refuse_integer(int64_t value);

template <class T> struct Convert<T, std::enable_if_t<std::is_arithmetic_v<T>>> {
  static constexpr bool is_plain = true;
  static constexpr HostKind KIND = std::is_same_v<T, bool> ? HOST_BOOLEAN
                                   : std::is_integral_v<T> ? HOST_INTEGER
                                                           : HOST_NUMBER;
  static T from(const Value &value) {
    value.expect(KIND);
    if (KIND == HOST_NUMBER) return T(value.number);
    if (int64_t(T(value.integer)) != value.integer) refuse_integer(value.integer);
    return T(value.integer);
  }
  static void to(Value &value, const T &number) {
    value.kind = KIND;
    value.number = double(number);
    if (KIND != HOST_NUMBER) value.integer = int64_t(number);
  }
};

template <> struct Convert<Value> {
  static Value from(const Value &value) { return value; }
};

template <> struct Convert<std::string> {
  static std::string from(const Value &value) { return value.expect(HOST_STRING).string; }
  static void to(Value &value, const std::string &text) {
    value.kind = HOST_STRING;
    value.string = text;
  }
};

template <> struct Convert<std::nullopt_t> {
  static void to(Value &, const std::nullopt_t &) {}
};

template <class T> struct Convert<std::optional<T>> {
  static std::optional<T> from(const Value &value) {
    return value.kind == HOST_NIL ? std::nullopt : std::optional<T>(value.as<T>());
  }
  static void to(Value &value, const std::optional<T> &given) {
    if (given) value = *given;
  }
};

template <class T> struct Convert<std::vector<T>> {
  static std::vector<T> from(const Value &value) {
    std::vector<T> items;
    for (const Value &item : value.expect(HOST_LIST).items) items.push_back(item.as<T>());
    return items;
  }
  static void to(Value &value, const std::vector<T> &items) {
    value.kind = HOST_LIST;
    for (const T &item : items) value.append(item);
  }
};

template <class Tuple> struct ConvertTuple {
  static constexpr bool is_tuple = true;
  template <size_t... I> static Tuple take(const Value &value, std::index_sequence<I...>) {
    if (value.expect(HOST_LIST).items.size() != sizeof...(I))
      throw std::invalid_argument("must be a list of " + std::to_string(sizeof...(I)));
    return {value.items[I].as<std::tuple_element_t<I, Tuple>>()...};
  }
  static Tuple from(const Value &value) {
    return take(value, std::make_index_sequence<std::tuple_size_v<Tuple>>());
  }
  static void to(Value &value, const Tuple &tuple) {
    value = std::apply([](const auto &...items) { return Value::list({items...}); }, tuple);
  }
};
template <class... T> struct Convert<std::tuple<T...>> : ConvertTuple<std::tuple<T...>> {};
template <class A, class B> struct Convert<std::pair<A, B>> : ConvertTuple<std::pair<A, B>> {};

// Rethrows the exception that is being handled as one about that argument.
[[noreturn]] void blame_argument(size_t index);

struct Callable {
  virtual ~Callable() = default;
  // Returns the list of its results.
  virtual Value invoke(const Value *arguments) = 0;
};
// Takes the callable over.
void add_function(const char *name, int parameter_count, bool is_void, const unsigned *signature,
                  Callable *callable);
// Gives the next parameter of the function that was added last its default, or none.
void add_default(const Value *value);
} // namespace lunafuse
