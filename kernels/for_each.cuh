// A loop whose index is a constant expression.
#pragma once
#include "values.cuh"

template <int N> struct Constant { static constexpr int VALUE = N; };

// Calls body(Constant<0>()) and so on, up to COUNT - 1.
template <int COUNT, class Body> DEVICE void for_each(Body body) {
  if constexpr (COUNT > 0) {
    for_each<COUNT - 1>(body);
    body(Constant<COUNT - 1>());
  }
}
