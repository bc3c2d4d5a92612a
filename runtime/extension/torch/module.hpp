// PYBIND11_MODULE and TORCH_LIBRARY, which name the functions that Lua gets.
#pragma once
#include "../bridge.hpp"

namespace pybind11 {
// Any argument. Published code takes one for a tensor that may be None.
struct object {
  lunafuse::Value value;
  bool is_none() const { return value.kind == lunafuse::HOST_NIL; }
  template <class T> T cast() const { return value.as<T>(); }
};
struct none : object {};

// Lua has no keyword arguments, so only a default matters.
struct arg {
  explicit arg(const char *) {}
  arg &operator=(const lunafuse::Value &value) { return fallback = value, *this; }
  arg &operator=(none) { return *this = lunafuse::Value(); }
  std::optional<lunafuse::Value> fallback;
};

struct gil_scoped_release {};
template <class...> struct call_guard {};

class module_ {
public:
  template <class F, class... Extras>
  module_ &def(const char *name, F function, const Extras &...extras) {
    lunafuse::define(name, function);
    (note(extras), ...);
    return *this;
  }
  // TORCH_LIBRARY declares a schema with `def`, and gives its function there or with `impl`.
  module_ &def(const char *) { return *this; }
  template <class F> module_ &impl(const char *name, F function) { return def(name, function); }
  template <class Key, class F> module_ &impl(const char *name, Key, F function) {
    return def(name, function);
  }
  std::string &doc() { return doc_; }

private:
  static void note(const arg &given) {
    lunafuse::add_default(given.fallback ? &*given.fallback : nullptr);
  }
  template <class Other> static void note(const Other &) {}
  std::string doc_;
};
using module = module_;
} // namespace pybind11
namespace py = pybind11;

template <> struct lunafuse::Convert<pybind11::object> {
  static pybind11::object from(const Value &value) { return {value}; }
};

#define LUNAFUSE_MODULE_AS(fill, variable)                                                         \
  static void fill(::pybind11::module_ &);                                                         \
  static ::pybind11::module_ fill##_module;                                                        \
  static const bool fill##_done = (fill(fill##_module), true);                                     \
  static void fill(::pybind11::module_ &variable)
#define LUNAFUSE_MODULE_AT(number, variable) LUNAFUSE_MODULE_AS(lunafuse_fill_##number, variable)
#define LUNAFUSE_MODULE(number, variable) LUNAFUSE_MODULE_AT(number, variable)

#define PYBIND11_MODULE(name, variable) LUNAFUSE_MODULE(__COUNTER__, variable)
#define TORCH_LIBRARY PYBIND11_MODULE
#define TORCH_LIBRARY_FRAGMENT PYBIND11_MODULE
#define TORCH_LIBRARY_IMPL(name, key, variable) PYBIND11_MODULE(name, variable)
#define TORCH_FN(function) function
