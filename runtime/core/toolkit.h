// The CUDA toolkit that the process uses: for NVRTC, cuBLAS, the headers of users' kernels
// and the nvcc of extensions. docs/installing.md gives the rule that finds it.
#pragma once
#include <limits.h>

#include "core/status.h"

enum { TOOLKIT_OLDEST = 12000, TOOLKIT_MOST_FOLDERS = 8 };

typedef struct {
  char *paths[TOOLKIT_MOST_FOLDERS];
  int count;
} Folders;

typedef struct {
  char root[PATH_MAX];
  const char *place;    // how it was found: "CUDA_HOME", say
  int version;          // its NVRTC's: 12040 for 12.4
  char nvrtc[PATH_MAX]; // the library
  char nvcc[PATH_MAX];  // or empty
  Folders libraries, headers;
} Toolkit;

// Searches once a process, and is safe from any thread. A failure says what was tried.
Status toolkit_find(const Toolkit **toolkit);
// After a search, the toolkits that came earlier by the rule, and what is wrong with each. Or "".
const char *toolkit_passed_over(void);
// What to give dlopen for a library of the toolkit's, such as libcublas.so.13.
void toolkit_locate(const Toolkit *toolkit, const char *soname, char path[PATH_MAX]);
// The nvcc for extensions: LUNAFUSE_NVCC, or else the toolkit's, or else the one on the PATH.
// `owner` gets the toolkit if it is the toolkit's, or else NULL.
const char *toolkit_nvcc(const Toolkit **owner);
