// Elements as they lie in memory, several to an access.
#pragma once
#include "values.cuh"

DEVICE constexpr int least(int a, int b) { return a < b ? a : b; }
DEVICE constexpr int greatest(int a, int b) { return a > b ? a : b; }

// Narrow elements stay packed in whole words: an array of them would take a register each.
template <class T, int N> struct alignas(least(sizeof(T) * N, 16)) Vector {
  static constexpr int WIDTH = N, BITS = 8 * sizeof(T);
  static constexpr int PER_WORD = BITS >= 32 ? 1 : least(N, 32 / BITS);
  using Word = typename Choose<PER_WORD == 1, T,
                               typename Choose<PER_WORD * BITS == 16, u16, u32>::Type>::Type;
  Word words[N / PER_WORD];

  DEVICE T get(int lane) const {
    if constexpr (PER_WORD == 1) {
      return words[lane];
    } else {
      u32 bits = words[lane / PER_WORD] >> (lane % PER_WORD * BITS);
      if constexpr (is_narrow<T>)
        return {(decltype(T::bits))bits};
      else
        return (T)(bits & (1u << BITS) - 1);
    }
  }

  // The lanes must be set in rising order.
  DEVICE void set(int lane, T element) {
    if constexpr (PER_WORD == 1) {
      words[lane] = element;
    } else {
      u32 bits;
      if constexpr (is_narrow<T>)
        bits = element.bits;
      else
        bits = element & (1u << BITS) - 1;
      Word &word = words[lane / PER_WORD];
      word = lane % PER_WORD == 0 ? bits : word | bits << (lane % PER_WORD * BITS);
    }
  }

  // Makes the compiler have the words ready here, and forget what it knows of them.
  DEVICE void pin() {
#pragma unroll
    for (Word &word : words) {
      if constexpr (is_same<Word, u32>) asm volatile("" : "+r"(word));
      if constexpr (is_same<Word, f32>) asm volatile("" : "+f"(word));
      if constexpr (is_same<Word, f64>) asm volatile("" : "+d"(word));
      if constexpr (is_half<Word>) asm volatile("" : "+h"(word.bits));
    }
  }

  DEVICE Pack<Value<T>, N> values() const {
    Pack<Value<T>, N> pack;
#pragma unroll
    for (int lane = 0; lane < N; lane++) pack[lane] = widen(get(lane));
    return pack;
  }

  // The same, in a form that is quicker to cast if there is one.
  DEVICE auto loaded() const {
    if constexpr ((is_same<T, i8> || is_same<T, u8>)&&PER_WORD == 4) {
      BytePack<T, N> pack{values()};
#pragma unroll
      for (int i = 0; i < N / 4; i++) pack.words[i] = words[i];
      return pack;
    } else {
      return values();
    }
  }

  template <int M> DEVICE void assign(const Pack<Value<T>, M> &pack) {
    if constexpr (is_half<T> && N > 1 && __CUDA_ARCH__ >= 800) {
#pragma unroll
      for (int i = 0; i < N / 2; i++) words[i] = round_pair<T>(pack[2 * i], pack[2 * i + 1]);
    } else {
#pragma unroll
      for (int lane = 0; lane < N; lane++) set(lane, narrow<T>(pack[lane]));
    }
  }
};
