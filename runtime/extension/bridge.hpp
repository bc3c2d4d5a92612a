// Comes before an extension's source, and makes its C++ functions callable from Lua.
#pragma once
#include "user/signature.cuh"
#include "value.hpp"

namespace lunafuse {
template <class T, class = void> constexpr bool IS_PLAIN = false;
template <class T> constexpr bool IS_PLAIN<T, std::enable_if_t<Convert<T>::is_plain>> = true;
template <class T, class = void> constexpr bool IS_TUPLE = false;
template <class T> constexpr bool IS_TUPLE<T, std::enable_if_t<Convert<T>::is_tuple>> = true;

// The runtime has checked a plain argument and packed its bytes, unless it is a default.
template <class T> auto take_argument(const Value &value, size_t index) try {
  if constexpr (IS_PLAIN<T>) {
    static_assert(std::is_trivially_copyable_v<T>, "no Lua value converts to this parameter");
    if constexpr (std::is_arithmetic_v<T>)
      if (value.kind != HOST_STRING) return value.as<T>();
    alignas(T) char bytes[sizeof(T)];
    std::memcpy(bytes, value.expect(HOST_STRING).string.data(), sizeof bytes);
    return *reinterpret_cast<T *>(bytes);
  } else {
    return Convert<T>::from(value);
  }
} catch (...) {
  blame_argument(index);
}

template <class T, bool = IS_PLAIN<T>> struct Describe : lunafuse_user::Describe<T> {};
template <class T> struct Describe<T, false> {
  using type = lunafuse_user::Numbers<lunafuse_user::PARAMETER_VALUE, 0, 0, 0, 0, 0>;
};

template <unsigned... N> const unsigned *spell(lunafuse_user::Numbers<N...>) {
  static const unsigned numbers[] = {N..., 0};
  return numbers;
}

template <class F> struct Binder : Binder<decltype(&F::operator())> {};
template <class C, class R, class... P>
struct Binder<R (C::*)(P...) const> : Binder<R (*)(P...)> {};
template <class R, class... P> struct Binder<R (*)(P...) noexcept> : Binder<R (*)(P...)> {};
template <class R, class... P> struct Binder<R (*)(P...)> {
  template <class F, class... A> static Value run(F &f, A &&...arguments) {
    if constexpr (std::is_void_v<R>) {
      f(arguments...);
      return Value::list({});
    } else {
      static_assert(std::is_convertible_v<R, Value>, "this result converts to no Lua value");
      Value result = f(arguments...);
      return IS_TUPLE<std::decay_t<R>> ? result : Value::list({result});
    }
  }
  template <class F, size_t... I>
  static void bind(const char *name, F f, std::index_sequence<I...>) {
    struct Bound : Callable {
      explicit Bound(F given) : function(given) {}
      Value invoke(const Value *arguments) override {
        return run(function, take_argument<std::decay_t<P>>(arguments[I], I)...);
      }
      F function;
    };
    using Signature =
        typename lunafuse_user::Join<lunafuse_user::Numbers<>,
                                     typename Describe<std::decay_t<P>>::type...>::type;
    add_function(name, sizeof...(P), std::is_void_v<R>, spell(Signature()), new Bound(f));
  }
  using Indices = std::index_sequence_for<P...>;
};

template <class F> bool define(const char *name, F f) {
  Binder<F>::bind(name, f, typename Binder<F>::Indices());
  return true;
}
} // namespace lunafuse
