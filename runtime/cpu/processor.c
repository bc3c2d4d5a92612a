#include "cpu/processor.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "cpu/loops.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

int processor_loops(const Loops *loops[MAX_INSTRUCTION_SETS]) {
  int count = 0;
#ifdef __x86_64__
  // Every processor with these two also has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
      loops[count++] = &LOOPS_AVX512;
    loops[count++] = &LOOPS_AVX2;
  }
#endif
  loops[count++] = &LOOPS_BASELINE;
  return count;
}

void processor_model(char *model, size_t size) {
#ifdef __x86_64__
  unsigned words[13] = {0};
  for (unsigned leaf = 0x80000002, *at = words; leaf <= 0x80000004; leaf++, at += 4)
    __cpuid(leaf, at[0], at[1], at[2], at[3]);
  const char *brand = (const char *)words;
  brand += strspn(brand, " ");
  int length = (int)strlen(brand);
  while (length && brand[length - 1] == ' ') length--;
  snprintf(model, size, "%.*s", length, brand);
#else
  struct utsname system;
  snprintf(model, size, "%s", uname(&system) == 0 ? system.machine : "unknown");
#endif
}
