// Tensor::index with integers, slices, None and Ellipsis, which gives a view.
#pragma once
#include "tensor.hpp"

namespace at::indexing {
constexpr std::nullopt_t None = nullopt;
constexpr struct EllipsisIndexType {
} Ellipsis;

struct Slice {
  Slice(optional<int64_t> first = None, optional<int64_t> end = None) : start(first), stop(end) {}
  optional<int64_t> start, stop;
};

struct TensorIndex {
  enum { INTEGER, SLICE, NONE, ELLIPSIS } kind;
  Slice range;
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  TensorIndex(T index) : kind(INTEGER), range(index) {}
  TensorIndex(Slice slice) : kind(SLICE), range(slice) {}
  TensorIndex(std::nullopt_t) : kind(NONE) {}
  TensorIndex(EllipsisIndexType) : kind(ELLIPSIS) {}
};
} // namespace at::indexing

inline at::Tensor at::Tensor::index(std::initializer_list<indexing::TensorIndex> indices) const {
  using Index = indexing::TensorIndex;
  int64_t unnamed = dim(), d = 0;
  for (const auto &index : indices)
    unnamed -= index.kind == Index::INTEGER || index.kind == Index::SLICE;
  Tensor view = *this;
  for (const auto &index : indices) {
    switch (index.kind) {
    case Index::INTEGER: view = view.select(d, *index.range.start); break;
    case Index::SLICE: view = view.slice(d++, index.range.start, index.range.stop); break;
    case Index::NONE: view = view.unsqueeze(d++); break;
    case Index::ELLIPSIS: d += unnamed; break;
    }
  }
  return view;
}
