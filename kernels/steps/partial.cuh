// Partial results of each kind of reduction. Merging two gives the same in either order.
#pragma once
#include "program.cuh"
#include "shuffles.cuh"
#include "steps/contract.h"

// Shuffles and messages move whole words.
template <class T> using WholeWords = typename Choose<sizeof(T) < 4, i32, T>::Type;

template <class T, bool GREATEST> DEVICE T worst() {
  if constexpr (is_float<T>)
    return __uint_as_float(GREATEST ? 0xff800000 : 0x7f800000);
  else
    return (T)((1ull << (8 * sizeof(T) - 1)) - !GREATEST);
}

template <class T> struct Sum {
  WholeWords<T> value;

  static DEVICE Sum identity() { return {0}; }
  DEVICE T result() const { return value; }
  DEVICE void merge(Sum other) { value = OP_ADD::of(value, other.value); }
};

template <class T, bool IS_FLOAT = is_float<T>> struct RowProduct {
  T value;

  static DEVICE RowProduct identity() { return {1}; }
  DEVICE T result() const { return value; }
  DEVICE void merge(RowProduct other) { value = OP_MUL::of(value, other.value); }
};

// Some of a row's factors may overflow together where all of them do not, as in 0 * 1e30 * 1e30.
template <class T> struct RowProduct<T, true> {
  T fraction; // as frexp gives it
  i32 exponent;

  RowProduct() = default;
  DEVICE RowProduct(T value) { fraction = frexp(value, &exponent); }
  static DEVICE RowProduct identity() { return T(1); }
  DEVICE T result() const {
    if constexpr (is_same<T, f64>) return ldexp(fraction, exponent);
    i32 near = min(max(exponent, -252), 252), half = near >> 1;
    return fraction * __int_as_float(127 + half << 23) * __int_as_float(127 + near - half << 23);
  }
  DEVICE void merge(RowProduct other) {
    constexpr i32 FAR = (1 << 30) - 1;
    fraction *= other.fraction;
    bool is_low = fabs(fraction) < T(0.5);
    if (is_low) fraction *= 2;
    exponent = min(max(exponent + other.exponent - is_low, -FAR), FAR);
  }
};

// A product that takes one instruction for each factor, and whose exponent is carried out only now
// and then. It is right if it ends as a normal number, as any other on the way leaves zero, Inf or
// NaN.
struct PlainProduct {
  f32 value;

  static DEVICE PlainProduct identity() { return {1}; }
  DEVICE void merge(PlainProduct other) {
    asm("mul.rn.ftz.f32 %0, %0, %1;" : "+f"(value) : "f"(other.value));
  }
  DEVICE bool is_normal() const { return value != 0 && OP_ISFINITE::of(value); }
  DEVICE void carry_to(i32 &exponent) {
    u32 bits = __float_as_uint(value);
    exponent += (i32)(bits >> 23 & 0xff) - 126;
    if (is_normal()) value = __uint_as_float(bits & 0x807fffff | 0x3f000000);
  }
};

template <class T, bool GREATEST> struct Extreme {
  WholeWords<T> value;

  static DEVICE Extreme identity() { return {worst<WholeWords<T>, GREATEST>()}; }
  DEVICE T result() const { return value; }
  DEVICE void merge(Extreme other) {
    value = GREATEST ? OP_MAXIMUM::of(value, other.value) : OP_MINIMUM::of(value, other.value);
  }
};

template <class T, class Position, bool GREATEST> struct PlaceOfExtreme {
  WholeWords<T> value;
  Position position;

  static DEVICE PlaceOfExtreme identity() {
    return {worst<WholeWords<T>, GREATEST>(), worst<Position, false>()};
  }
  DEVICE Position result() const { return position; }
  DEVICE void merge(PlaceOfExtreme other) {
    bool wins =
        beats(other.value, value) | (!beats(value, other.value) & (other.position < position));
    value = wins ? other.value : value;
    position = wins ? other.position : position;
  }

private:
  static DEVICE bool beats(WholeWords<T> a, WholeWords<T> b) {
    return !(GREATEST ? a <= b : a >= b) & (b == b);
  }
};

template <int SLOT> struct Reduction;
template <class Kind, int TIER_, class Input, class Result> struct ReductionBy {
  static constexpr int TIER = TIER_;
  using Partial = typename Choose<
      is_same<Kind, OP_SUM> || is_same<Kind, OP_PROD>,
      typename Choose<is_same<Kind, OP_SUM>, Sum<Input>, RowProduct<Input>>::Type,
      typename Choose<is_same<Kind, OP_MAX> || is_same<Kind, OP_MIN>,
                      Extreme<Input, is_same<Kind, OP_MAX>>,
                      PlaceOfExtreme<Input, Result, is_same<Kind, OP_ARGMAX>>>::Type>::Type;
};

template <class T> union Words {
  static constexpr int COUNT = sizeof(T) / 4;
  T whole;
  u32 words[COUNT];
};

// Room for the partial results of each reduction in ROWS rows, whose types only the program knows.
template <int ROWS> struct BoxPartials {
  static constexpr int SLOTS = 8;
  u32 words[SLOTS][ROWS][MOST_PARTIAL_BYTES / 4];

  template <class T> DEVICE T get(int slot, int row) const {
    T value;
    memcpy(&value, words[slot][row], sizeof value);
    return value;
  }
  template <class T> DEVICE void set(int slot, int row, T value) {
    memcpy(words[slot][row], &value, sizeof value);
  }
};

// Merges term(first) to term(first + COUNT - 1), in a tree.
template <int COUNT, class Term> DEVICE auto merge_pairwise(int first, Term term) {
  if constexpr (COUNT == 1) {
    return term(first);
  } else {
    auto total = merge_pairwise<COUNT / 2>(first, term);
    total.merge(merge_pairwise<COUNT - COUNT / 2>(first + COUNT / 2, term));
    return total;
  }
}

// Merges any number of partial results, one after another.
template <class Partial, class = void> struct Running {
  Partial total = Partial::identity();
  DEVICE void add(Partial next) { total.merge(next); }
};

// Kahan's compensation keeps a float sum's error from growing with their number.
template <class T> struct Running<Sum<T>, typename Choose<is_float<T>, void, int>::Type> {
  Sum<T> total = {0};
  T excess = 0;

  DEVICE void add(Sum<T> next) {
    T term = next.value - excess, sum = total.value + term;
    excess = (sum - total.value) - term;
    if (!OP_ISFINITE::of(excess)) excess = 0; // an infinite sum must not turn into NaN
    total.value = sum;
  }
};
